import pytest

from pulsegate.errors import Conflict
from pulsegate.registry.instance import Phase
from pulsegate.registry.lease import Schedule
from pulsegate.registry.spec import Override
from tests.core.world import key

OUT_OF_SERVICE = Override(out_of_service=True)


def test_a_declared_instance_goes_through_every_phase_and_comes_back(world):
    world.declare("a")
    world.run(1000)
    assert world.phase("a") is Phase.PENDING
    assert not world.listed("a")

    world.beat("a")
    world.run(15.9)
    assert world.listed("a")
    world.run(0.2)
    assert world.phase("a") is Phase.UNHEALTHY
    assert not world.listed("a")
    world.run(13.8)
    assert world.phase("a") is Phase.UNHEALTHY
    world.run(0.2)
    assert world.phase("a") is Phase.EVICTED

    world.run(5000)
    assert world.beat("a").ready
    assert world.get("a").eviction_time is None


def test_eviction_removes_an_ephemeral_instance_and_its_next_beat_is_not_found(world):
    world.register("a")
    world.run(30.1)
    assert [change.after.phase for _, change in world.changes] == [
        "Healthy",
        "Unhealthy",
        "Evicted",
    ]
    assert world.changes[-1][1].removed
    assert world.beat("a") is None


def test_eviction_may_be_due_with_the_timeout(world):
    world.register("a", lease={"timeoutSeconds": 10, "evictAfterSeconds": 10})
    world.run(10.9)
    assert world.listed("a")
    world.run(0.3)
    assert world.get("a") is None


def test_beats_and_repeated_registrations_make_no_change(world):
    world.join("a")
    world.run(100)
    world.register("a")
    assert len(world.changes) == 1


def test_a_persistent_instance_never_expires(world):
    world.register("a", lifecycle="Persistent")
    world.run(1000)
    assert world.listed("a")
    assert world.registry.deregister(key("a"))
    assert world.get("a") is None


def test_a_lifecycle_cannot_change(world):
    world.register("a")
    with pytest.raises(Conflict, match="deregister it first"):
        world.register("a", lifecycle="Persistent")


def test_a_stall_of_ours_is_given_back_to_every_lease(world):
    world.register("alive")
    world.register("dead")
    world.run(10)
    world.time += 3600
    world.run(5)
    assert world.listed("alive")
    world.beat("alive")
    world.run(1.1)
    assert world.listed("alive")
    assert not world.listed("dead")


@pytest.mark.parametrize("jump", [3600, -3600])
def test_the_wall_clock_moves_no_deadline(world, jump):
    world.register("a")
    world.wall_offset += jump
    world.run(15.9)
    assert world.listed("a")
    world.run(0.2)
    assert not world.listed("a")


def test_a_shorter_interval_waits_for_the_beat_that_tells_the_client(world):
    world.declare("a", interval=60)
    world.beat("a")
    world.declare("a", interval=1)
    world.run(60)
    assert world.listed("a")
    assert world.beat("a").terms.interval == 1
    world.run(3.3)
    assert not world.listed("a")


def test_a_shorter_timeout_applies_at_once(world):
    world.declare("a", lease={"timeoutSeconds": 600})
    world.beat("a")
    world.run(20)
    world.declare("a")
    world.run(0.1)
    assert world.phase("a") is Phase.UNHEALTHY


def test_a_registration_renews_a_declared_instance_and_gives_only_its_state(world):
    world.declare("a", address="203.0.113.1")
    instance = world.register("a", address="203.0.113.2", state="Starting")
    assert (instance.phase, instance.address) == (Phase.HEALTHY, "203.0.113.1")
    assert instance.readiness.cause.reason == "ReportedStarting"
    assert world.register("a").ready


def test_an_older_report_does_not_replace_a_declared_instances_newer_one(world):
    world.declare("a")
    world.register("a", state="Down", revision=2)
    assert not world.register("a", revision=1).ready
    assert world.registry.beat(key("a"), revision=3) is None


def test_what_a_declared_instance_reported_outlasts_silence_but_not_a_deregistration(world):
    world.declare("a")
    world.register("a", state="Down")
    world.run(60)
    assert not world.beat("a").ready
    world.registry.deregister(key("a"))
    assert world.get("a").cause.reason == "Deregistered"
    assert world.beat("a").ready


def test_an_override_outlasts_registration_and_an_hour_of_absence(world):
    world.register("a", weight=2, metadata={"zone": "a", "v": "1"})
    world.registry.amend(key("a"), override=Override(weight=0, metadata={"zone": "b"}))
    world.run(3600)
    assert world.phase("a") is Phase.EVICTED
    assert world.beat("a") is None

    instance = world.register("a", weight=3, metadata={"zone": "a", "v": "2"})
    assert (instance.ready, instance.weight) == (True, 0)
    assert instance.metadata == {"zone": "b", "v": "2"}
    world.run(3631)
    assert world.get("a") is None


def test_a_deregistration_drops_the_override(world):
    world.register("a")
    world.registry.amend(key("a"), override=OUT_OF_SERVICE)
    assert world.get("a").readiness.cause.reason == "Overridden"
    world.registry.deregister(key("a"))
    assert world.register("a").ready


def test_an_evicted_instance_goes_with_the_override_that_kept_it(world):
    world.register("a")
    world.registry.amend(key("a"), override=OUT_OF_SERVICE)
    world.run(60)
    world.registry.amend(key("a"), override=None)
    assert world.get("a") is None


def test_renewals_are_sampled_longest_waiting_first(world):
    for name in "abc":
        world.register(name)
    del world.registry.renewed[key("a")]
    for name in "acb":
        world.beat(name)
    assert [name for _, name in world.registry.renewed] == ["b", "c", "a"]


def test_cancelled_deadlines_do_not_pile_up():
    schedule = Schedule()
    schedule.no_later_than(key("stays"), 5)
    for number in range(10_000):
        schedule.no_later_than(key(str(number)), 86400)
        schedule.cancel(key(str(number)))
    assert len(schedule._heap) < 1100
    assert schedule.pop_due(86400) == [key("stays")]
