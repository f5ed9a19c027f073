"""The life of an instance, as kubectl shows it."""

import asyncio
import signal

import pytest

from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import Process, until
from sandbox.server import Pulsegate, install_chart
from tests.support import (
    BRISK,
    HEALTHY,
    LASTING,
    OPEN,
    PENDING,
    becomes,
    field,
    gate,
    standing,
    stays,
    writes,
)


@pytest.fixture
def kubectl_watch(ns, tmp_path, supervise):
    command = ["kubectl", "-n", ns.name, "get", "serviceinstances", "-w", "-o", "wide"]
    return supervise(Process([*command, "--output-watch-events"], tmp_path / "out", ns.cluster.env))


def phases_shown(watch):
    phases = ["Pending", "Healthy", "Unhealthy", "Preserved", "Evicted", "DELETED"]
    seen = []
    for line in watch.log.splitlines():
        phase = next((word for word in line.split() if word in phases), None)
        if phase and seen[-1:] != [phase]:
            seen.append(phase)
    return seen


async def test_an_applied_instance_and_its_pod(ns, fleet, kubectl_watch):
    await ns.add_pod("pod", "203.0.113.9")
    await becomes(gate(ns, "pod"), ("False", "NoInstance"))
    await ns.declare("a", podRef={"name": "pod"}, lease=BRISK)
    await until(lambda: phases_shown(kubectl_watch) == ["Pending"])
    assert await fleet.discover() == set()

    assert await fleet.beat("a") == (200, {"intervalSeconds": 0.5})
    assert await fleet.discover() == {"a"}
    await becomes(gate(ns, "pod"), OPEN)
    await until(lambda: "Evicted" in phases_shown(kubectl_watch))
    assert phases_shown(kubectl_watch) == ["Pending", "Healthy", "Unhealthy", "Evicted"]
    await becomes(gate(ns, "pod"), ("False", "Evicted"))

    header, *_, row = (" ".join(line.split()) for line in kubectl_watch.log.splitlines())
    assert header == "EVENT NAME SERVICE ADDRESS PHASE READY LAST HEARTBEAT AGE POD REASON PEER"
    assert row.startswith("MODIFIED a orders 203.0.113.9 Evicted False")
    assert row.endswith("pod Evicted")
    described = await ns.kubectl("describe", "si", "a")
    assert "No heartbeat arrived within the lease's timeout" in described

    fleet.keep_beating("a", 0.5)
    await becomes(standing(ns, "a"), HEALTHY)
    await becomes(gate(ns, "pod"), OPEN)
    assert (await ns.instance("a"))["metadata"]["generation"] == 1


async def test_a_registered_instance(ns, fleet, kubectl_watch):
    await fleet.join("a", 0.5, address="203.0.113.9", ports=[{"port": 80}], lease=BRISK)
    await until(lambda: phases_shown(kubectl_watch) == ["Healthy"])
    stored = await ns.instance("a")
    assert stored["spec"] == {
        "service": "orders",
        "address": "203.0.113.9",
        "ports": [{"port": 80}],
        "lease": BRISK,
        "lifecycle": "Ephemeral",
    }
    assert "finalizers" not in stored["metadata"]
    assert list(stored["metadata"]["annotations"]) == ["pulsegate.dev/stamp"]

    fleet.silence("a")
    await until(lambda: "DELETED" in phases_shown(kubectl_watch))
    assert phases_shown(kubectl_watch) == ["Healthy", "Unhealthy", "DELETED"]
    assert (await fleet.beat("a")).status == 404

    async def events_say_why():
        return "Evicted" in await ns.kubectl("get", "events")

    await until(events_say_why)


async def test_a_small_fleet_shows_its_beats(ns, fleet):
    await fleet.register("a", lease=LASTING)
    renewal = field(ns, "a", "status", "lease", "lastRenewalTime")
    first = await until(renewal)
    await fleet.beat("a")

    async def moved():
        return await renewal() != first

    await until(moved)


async def test_an_uneventful_life_costs_three_writes(ns, fleet):
    await fleet.register("a", lease=LASTING)
    await becomes(standing(ns, "a"), HEALTHY)
    await fleet.register("a", lease=LASTING, state="up")
    await fleet.deregister("a")
    await becomes(ns.phases, {})
    await asyncio.sleep(1)
    verbs = [write["verb"] for write in writes(ns, "serviceinstances", "events")]
    assert verbs == ["create", "patch", "delete"]


async def test_a_declared_spec_is_never_written(ns, fleet):
    await ns.declare("a", lease=LASTING, address="203.0.113.1")
    await becomes(standing(ns, "a"), PENDING)
    await fleet.register("a", address="203.0.113.2", state="Down")
    await becomes(standing(ns, "a"), ("Healthy", "False", "ReportedDown"))
    await fleet.deregister("a")
    await becomes(standing(ns, "a"), ("Evicted", "False", "Deregistered"))
    await ns.edit("a", weight=2)
    await becomes(field(ns, "a", "status", "observedGeneration"), 2)
    assert {w["objectRef"].get("subresource") for w in writes(ns, "serviceinstances")} == {"status"}

    await ns.kubectl("delete", "si", "a")

    async def forgotten():
        return (await fleet.beat("a")).status == 404

    await until(forgotten)


async def test_an_override_outlasts_registration_and_restart_but_not_leaving(ns, operator, fleet):
    await fleet.register("a", lease=LASTING)
    await becomes(standing(ns, "a"), HEALTHY)
    await ns.edit("a", override={"outOfService": True})
    await becomes(fleet.discover, set())

    await fleet.register("a", lease=LASTING, weight=2)
    await becomes(field(ns, "a", "spec", "weight"), 2)
    assert operator.stop(signal.SIGTERM) == 0
    operator.start()
    await operator.ready()
    assert (await fleet.register("a", lease=LASTING)).body["reason"] == "Overridden"

    await fleet.deregister("a")
    await fleet.register("a", lease=LASTING)
    await stays(fleet.discover, {"a"}, 1)
    await becomes(standing(ns, "a"), HEALTHY)
    assert "override" not in (await ns.instance("a"))["spec"]


async def test_the_watch_does_not_undo_a_registration(ns, operator, fleet):
    await fleet.register("a", lease=LASTING, weight=2)
    await becomes(standing(ns, "a"), HEALTHY)
    await ns.edit("a", weight=9, service="other")
    await becomes(field(ns, "a", "spec", "weight"), 2)
    assert await fleet.discover() == {"a"}
    assert operator.log.count("is put back") == 1
    for weight in range(3, 30):
        await fleet.register("a", lease=LASTING, weight=weight)
    await becomes(field(ns, "a", "spec", "weight"), 29)
    assert operator.log.count("is put back") == 1


async def test_a_name_that_comes_and_goes_quickly_ends_as_it_was_left(ns, fleet):
    async def flap(number):
        name = f"i{number}"
        for weight in range(2, 12):
            await fleet.register(name, lease=LASTING, weight=weight)
            await asyncio.sleep(number / 500)
            assert (await fleet.deregister(name)).status == 204
            await asyncio.sleep(number / 1000)
        if number % 2:
            await fleet.register(name, lease=LASTING, weight=50)

    await asyncio.gather(*map(flap, range(30)))
    stayed = {f"i{number}" for number in range(1, 30, 2)}
    await stays(fleet.discover, stayed, 2)
    await becomes(ns.phases, dict.fromkeys(stayed, "Healthy"))
    assert {(await ns.instance(name))["spec"]["weight"] for name in stayed} == {50}


async def test_a_persistent_instance_is_stored_before_the_answer(ns, operator, fleet):
    assert (await fleet.register("db", lifecycle="Persistent")).status == 200
    operator.stop()
    operator.start()
    await operator.ready()
    assert await fleet.discover() == {"db"}
    assert (await fleet.deregister("db")).status == 204
    assert await ns.instance("db") == {}


async def test_only_pods_that_are_ours_are_written_and_only_our_condition(ns, fleet):
    await ns.add_pod("stranger", gated=False)
    await ns.add_pod("pod", gated=False, ready=False)
    await fleet.register("a", podRef={"name": "pod"}, lease=LASTING)
    await becomes(gate(ns, "pod"), ("False", "ContainersNotReady"))
    kubelet = [{"type": "ContainersReady", "status": "True"}, {"type": "Ready", "status": "False"}]
    await ns.set_pod_status("pod", conditions=kubelet)
    await becomes(gate(ns, "pod"), OPEN)
    await fleet.deregister("a")
    await becomes(gate(ns, "pod"), ("False", "NoInstance"))

    conditions = (await ns.find(f"{ns.core}/pods/pod"))["status"]["conditions"]
    others = {c["type"]: c["status"] for c in conditions if "pulsegate" not in c["type"]}
    assert others == {"ContainersReady": "True", "Ready": "False"}
    assert {write["objectRef"]["name"] for write in writes(ns, "pods")} == {"pod"}


async def test_one_installation_serves_every_namespace_that_exists(cluster, supervise):
    home = Namespace(cluster, "default")
    await install_chart(home, anonymous=True, namespaces=[])
    operator = supervise(await Pulsegate.from_release(home))
    await operator.ready()

    late = await Namespace.create(cluster)
    async with Fleet(operator.url, late.name) as fleet:
        await fleet.register("a", lease=LASTING)
        await becomes(standing(late, "a"), HEALTHY)
    async with Fleet(operator.url, "no-such-namespace") as fleet:
        answer = await fleet.register("a")
        assert answer.status == 404
        assert "no-such-namespace cannot be served: it does not exist" in answer.body["error"]
