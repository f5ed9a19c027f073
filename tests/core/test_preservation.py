import math
import random

import pytest

from pulsegate.registry.instance import POD_TERMINATING, RENEWING, Instance, Phase, Pod
from pulsegate.registry.lease import Lease
from pulsegate.registry.preservation import Census, kept_for
from pulsegate.registry.spec import RegistrySpec, SelfPreservation
from tests.core.world import key, spec


def cut(world, names):
    world.run(10)
    world.cut_off.update(names)


@pytest.mark.parametrize("size", [1, 2, 3, 40, 1000])
def test_a_lone_crash_is_evicted_in_a_fleet_of_any_size(world, size):
    cut(world, world.fleet(size)[:1])
    world.run(30.1)
    assert world.get("i0") is None
    assert list(world.unlisted()) == ["i0"]
    assert not world.ever_preserved()


def test_half_cut_off_and_back_leaves_everyone_listed(world):
    cut(world, world.fleet(40)[:20])
    world.run(120)
    assert world.registry.headcount("shop") == (40, 20, 20)
    assert "20 of 40 instances were renewing (50%)" in world.get("i0").cause.message
    assert "threshold of 85%" in world.get("i0").cause.message
    world.cut_off.clear()
    world.run(60)
    assert world.registry.headcount("shop") == (40, 40, 0)
    assert not world.unlisted()
    assert sum(change.began_preservation for _, change in world.changes) == 1
    assert sum(change.ended_preservation for _, change in world.changes) == 1


@pytest.mark.parametrize("asked_after", [30, 905])
def test_it_foretells_when_a_kept_one_goes(world, asked_after):
    cut(world, world.fleet(40)[:20])
    world.run(asked_after)
    lease, now = world.registry.lease(key("i0")), world.registry.clock.now()
    foretold = world.time + kept_for(lease, SelfPreservation(), now)
    world.run(950 - asked_after)
    assert world.unlisted()["i0"] == pytest.approx(foretold, abs=2)


def test_it_foretells_no_end_while_none_renews(world):
    cut(world, world.fleet(5))
    world.run(30)
    lease, now = world.registry.lease(key("i0")), world.registry.clock.now()
    assert kept_for(lease, SelfPreservation(), now) == math.inf


@pytest.mark.parametrize(("silent", "kept"), [(15, False), (16, True)])
def test_exactly_the_threshold_is_not_below_it(world, silent, kept):
    cut(world, world.fleet(100)[:silent])
    world.run(60)
    assert world.listed("i0") is kept


def test_who_stays_silent_when_the_crowd_returns_goes_after_a_full_timeout(world):
    cut(world, world.fleet(40)[:20])
    world.run(60)
    for number in range(1, 20):
        world.beat(f"i{number}")
    world.cut_off = {"i0"}
    world.run(15)
    assert world.phase("i0") is Phase.PRESERVED
    world.run(2.1)
    assert world.get("i0") is None


def test_a_crash_long_after_a_partition_began_is_not_part_of_it(world):
    cut(world, world.fleet(40)[:20])
    world.run(130)
    world.cut_off.add("i39")
    world.run(17)
    assert list(world.unlisted()) == ["i39"]


def test_slow_clients_do_not_hide_a_partition_of_fast_ones(world):
    world.fleet(100, "slow", interval=30)
    cut(world, world.fleet(5, "fast"))
    world.run(80)
    assert not world.unlisted()


def test_pending_and_persistent_instances_are_in_no_count(world):
    for number in range(10):
        world.declare(f"pending{number}")
        world.register(f"persistent{number}", lifecycle="Persistent")
    cut(world, world.fleet(2)[:1])
    world.run(17)
    assert list(world.unlisted()) == ["i0"]


def test_last_words_of_down_from_a_whole_rollout_are_no_crowd(world):
    world.fleet(3)
    for number in range(20):
        world.register(f"late{number}", state="Down")
    world.cut_off.add("i0")
    world.run(31)
    assert not world.ever_preserved()
    assert world.registry.headcount("shop").instances == 2


def test_a_partition_of_one_namespace_shields_nobody_in_another(world):
    cut(world, [*world.fleet(10, "a/i"), world.fleet(2, "b/j")[0]])
    world.run(60)
    assert list(world.unlisted()) == ["j0"]


def test_silence_in_every_namespace_is_our_fault(world):
    cut(world, [world.join(f"{namespace}/only") for namespace in "abc"])
    world.run(2000)
    assert not world.unlisted()
    assert "across all namespaces" in world.get("a/only").cause.message


def test_switching_preservation_off_ends_it(world):
    cut(world, world.fleet(10))
    world.run(60)
    world.registry.policies.set(
        "shop", RegistrySpec(self_preservation=SelfPreservation(enabled=False))
    )
    world.run(17)
    assert not world.registry.namespaces


@pytest.mark.parametrize(
    "policy", [{"minSilent": 6}, {"thresholdPercent": 50}, {"maxDurationSeconds": 20}]
)
def test_each_setting_of_the_policy_counts(world, policy):
    world.registry.policies.set(
        "shop", RegistrySpec(self_preservation=SelfPreservation.model_validate(policy))
    )
    cut(world, world.fleet(10)[:5])
    world.run(60)
    assert len(world.unlisted()) == 5


def test_preservation_excuses_neither_a_dying_pod_nor_a_lost_node(world):
    for number in range(10):
        world.registry.set_pod(key(f"pod{number}"), Pod(str(number), containers_ready=True))
        world.join(f"i{number}", podRef={"name": f"pod{number}"})
    world.registry.set_pod(key("pod1"), Pod("1", containers_ready=True, node_lost=True))
    cut(world, [f"i{number}" for number in range(10)])
    world.run(20)
    assert list(world.unlisted()) == ["i1"]
    world.registry.set_pod(key("pod0"), Pod("0", containers_ready=True, ended=POD_TERMINATING))
    assert list(world.unlisted()) == ["i1", "i0"]


@pytest.mark.parametrize("life", [1, 4, 20])
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("same", {}),
        ("life{}", {"podRef": {"name": "pod"}}),
        ("life{}", {"address": "203.0.113.1", "ports": [{"port": 80}]}),
        ("life{}", {"hostName": "worker.example"}),
    ],
)
def test_one_client_that_keeps_crashing_is_never_a_crowd(world, life, name, fields):
    world.registry.set_pod(key("pod"), Pod("uid", containers_ready=True))
    world.join("bystander")
    for number in range(30):
        world.register(name.format(number), **fields)
        world.run(life)
    world.run(31)
    assert not world.ever_preserved()
    assert world.registry.headcount("shop").instances == 1


@pytest.mark.parametrize("seed", range(20))
def test_the_census_agrees_with_the_rule_read_literally(seed):
    rng = random.Random(seed)
    leases = []
    for number in range(200):
        fields = spec(interval=rng.choice([1, 5, 30, 100]))
        instance = Instance(key(str(number)), fields, fields.lease.terms, Phase.HEALTHY, RENEWING)
        leases.append(Lease(instance, last_beat=-rng.randrange(400)))

    census = Census(leases, now=0)
    for unheard in range(400):
        shown = [(-x.last_beat, x.instance.terms.timeout) for x in leases]
        shown = [(age, timeout) for age, timeout in shown if timeout <= unheard]
        silent = [age for age, timeout in shown if age >= timeout / 2]
        crowd = sum(abs(age - unheard) <= 120 for age in silent)
        assert census.tally(unheard) == (len(shown) - len(silent), crowd)
