"""The table in docs/concepts.md: 50 instances, with 2% of all beats lost."""

from statistics import mean

import pytest

from tests.core.world import World

FAST, SLOW = 5, 30
SEEDS = range(10)


def settled(seed, interval, size=50):
    world = World(seed, loss=0.02)
    names = world.fleet(size, interval=interval)
    world.run(2 * interval)
    return world, names


def kill(world, name):
    """Returns the time of its last beat."""
    world.beat(name)
    world.cut_off.add(name)
    return world.time


def live_ones_removed(seed, interval, percent):
    world, names = settled(seed, interval)
    world.cut_off.update(names[: percent // 2])
    world.run(120)
    world.cut_off.clear()
    world.run(120)
    return len(world.unlisted())


@pytest.mark.parametrize(("size", "interval", "listed_for"), [(3, SLOW, 96), (50, FAST, 16)])
@pytest.mark.parametrize("seed", SEEDS)
def test_one_crash(seed, size, interval, listed_for):
    world, names = settled(seed, interval, size)
    died = kill(world, names[0])
    world.run(listed_for + 1)
    assert world.unlisted()[names[0]] - died == pytest.approx(listed_for, abs=0.11)


@pytest.mark.parametrize("percent", [20, 50, 100])
def test_a_two_minute_partition_of_fast_clients(percent):
    assert mean(live_ones_removed(seed, FAST, percent) for seed in range(30)) <= 0.1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cut_of_a_tenth_looks_like_crashes(seed):
    assert live_ones_removed(seed, SLOW, 10) == 5


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fifth_of_slow_clients_really_die(seed):
    world, names = settled(seed, SLOW)
    died = [kill(world, name) for name in names[:10]]
    world.run(1000)
    assert [world.unlisted()[name] - died[0] for name in names[:10]] == [
        pytest.approx(990, abs=2)
    ] * 10


@pytest.mark.parametrize("seed", SEEDS)
def test_one_dies_and_is_replaced_every_five_seconds(seed):
    world, names = settled(seed, FAST)
    died = {}
    for name in names:
        died[name] = kill(world, name)
        world.join(f"new-{name}")
        world.run(5)
    world.run(60)
    unlisted = world.unlisted()
    assert max(unlisted[name] - died[name] for name in names) <= 32


@pytest.mark.parametrize("seed", SEEDS)
def test_everything_dies_and_is_kept_until_one_renews(seed):
    world, names = settled(seed, FAST)
    world.cut_off.update(names)
    world.run(1200)
    assert not world.unlisted()
    world.join("newcomer")
    world.run(30)
    assert set(world.unlisted()) == set(names)
