import pytest

from pulsegate.errors import Conflict
from pulsegate.registry.instance import POD_FINISHED, POD_TERMINATING, Phase, Pod, pod_readiness
from pulsegate.registry.spec import Override
from tests.core.world import key

POD = Pod("uid-1", "203.0.113.7", containers_ready=True)
IN_POD = {"podRef": {"name": "pod"}}
ENDINGS = {
    "PodGone": None,
    "PodTerminating": POD._replace(ended=POD_TERMINATING),
    "PodFinished": POD._replace(ended=POD_FINISHED),
}


@pytest.fixture(autouse=True)
def pod(world):
    world.registry.set_pod(key("pod"), POD)


def verdict(world):
    ready, cause = pod_readiness(world.registry.of_pod(key("pod")))
    return ready, cause.reason


def test_an_instance_takes_its_pods_address_and_uid(world):
    instance = world.register("a", **IN_POD)
    assert (instance.address, instance.spec.pod_ref.uid) == (POD.ip, POD.uid)


def test_an_instance_waits_for_its_pod_and_then_for_the_containers(world):
    assert world.register("a", podRef={"name": "new"}).readiness.cause.reason == "PodNotFound"
    world.registry.set_pod(key("new"), Pod("uid-2"))
    assert world.get("a").readiness.cause.reason == "ContainersNotReady"
    world.registry.set_pod(key("new"), Pod("uid-2", containers_ready=True))
    assert world.listed("a")


@pytest.mark.parametrize("reason", ENDINGS)
def test_the_end_of_a_pod_evicts_at_once_and_no_beat_undoes_it(world, reason):
    world.declare("declared", **IN_POD)
    world.beat("declared")
    world.register("registered", **IN_POD)
    world.registry.amend(key("registered"), override=Override(weight=5))

    world.registry.set_pod(key("pod"), ENDINGS[reason])

    assert world.beat("registered") is None
    assert world.get("registered") is None
    declared = world.beat("declared")
    assert (declared.phase, declared.cause.reason) == (Phase.EVICTED, reason)


def test_registering_again_does_not_revive_a_dying_pod(world):
    world.registry.set_pod(key("pod"), ENDINGS["PodTerminating"])
    with pytest.raises(Conflict, match="terminating"):
        world.register("a", **IN_POD)
    world.registry.set_pod(key("pod"), None)
    assert not world.register("a", **IN_POD).ready


def test_a_new_pod_of_the_same_name_must_beat_for_itself(world):
    world.declare("any", **IN_POD)
    world.declare("pinned", podRef={"name": "pod", "uid": POD.uid})
    for name in ("any", "pinned"):
        world.beat(name)
    world.registry.set_pod(key("pod"), POD._replace(uid="uid-2"))
    assert not world.listed("any")
    assert world.beat("any").ready
    assert not world.beat("pinned").ready
    assert verdict(world) == (True, "InstancesReady")


def test_an_override_never_passes_to_another_pod(world):
    world.register("a", **IN_POD)
    world.registry.amend(key("a"), override=Override(out_of_service=True))
    world.registry.set_pod(key("next"), POD._replace(uid="uid-2"))
    assert world.register("a", podRef={"name": "next"}).ready


def test_a_pods_registration_replaces_its_earlier_one_for_that_service_and_port(world):
    world.register("old", ports=[{"port": 80}], **IN_POD)
    world.register("other-port", ports=[{"port": 81}], **IN_POD)
    world.register("other-service", service="pay", ports=[{"port": 80}], **IN_POD)
    world.register("new", ports=[{"port": 80}], **IN_POD)
    names = {instance.key.name for instance in world.registry.of_pod(key("pod"))}
    assert names == {"new", "other-port", "other-service"}


def test_a_pod_is_ready_when_it_has_instances_and_all_are(world):
    assert verdict(world) == (False, "NoInstance")
    world.register("a", **IN_POD)
    assert verdict(world) == (True, "InstancesReady")
    world.declare("b", **IN_POD)
    assert verdict(world) == (False, "AwaitingHeartbeat")


def test_a_pod_that_vanished_while_we_were_away_is_dead_on_load(world):
    stored = world.register("a", **IN_POD)
    world.registry.set_pod(key("pod"), None)
    world.registry.restore(stored, None)
    assert world.get("a") is None
