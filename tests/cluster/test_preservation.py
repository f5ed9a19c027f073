import asyncio

import pytest

from sandbox.process import until
from tests.support import BRISK, OPEN, becomes, gate, stays, writes

NAMES = [f"i{number}" for number in range(40)]
CUT, REST = NAMES[:20], NAMES[20:]


@pytest.fixture
async def partition(ns, fleet):
    """Forty instances in pods, half of them cut off. Gives the pod writes made before the cut."""
    await asyncio.gather(*map(ns.add_pod, NAMES))
    for name in NAMES:
        await fleet.join(name, 0.5, podRef={"name": name}, lease=BRISK)
    for name in NAMES:
        await becomes(gate(ns, name), OPEN)
    await becomes(ns.phases, dict.fromkeys(NAMES, "Healthy"))
    pod_writes = writes(ns, "pods")
    fleet.silence(*CUT)
    await becomes(ns.phases, dict.fromkeys(CUT, "Preserved") | dict.fromkeys(REST, "Healthy"))
    return pod_writes


def counts(ns):
    async def read():
        status = await ns.registry_status()
        return status["mode"], status["instances"], status["renewing"]

    return read


async def test_half_cut_off_and_back(ns, operator, fleet, partition):
    await stays(fleet.discover, set(NAMES), BRISK["evictAfterSeconds"])
    await becomes(counts(ns), ("SelfPreservation", 40, 20))
    evidence = "20 of 40 instances were renewing (50%), below the threshold of 85%"
    assert f"WARNING {ns.name} entered self-preservation" in operator.log
    assert evidence in operator.log
    assert evidence in await ns.kubectl("describe", "si", "i0")
    assert "SelfPreservationStarted" in await ns.kubectl("describe", "serviceregistry")
    assert (await ns.find(f"{ns.registries}/default"))["spec"] == {}

    for name in CUT:
        fleet.keep_beating(name, 0.5)
    await becomes(counts(ns), ("Normal", 40, 40))
    await becomes(ns.phases, dict.fromkeys(NAMES, "Healthy"))
    assert writes(ns, "pods") == partition
    assert "not ready" not in operator.log.partition("entered self-preservation")[2]
    assert not fleet.forgotten


async def test_the_end_of_a_pod_is_never_excused(ns, fleet, partition):
    await ns.delete_pod("i0")
    await ns.delete_pod("i1", grace_seconds=300)
    await ns.set_pod_status("i2", phase="Failed")
    await ns.set_pod_status("i3", conditions=[{"type": "Ready", "status": "False"}])
    await ns.delete_pod("i39", grace_seconds=300)
    await becomes(fleet.discover, set(NAMES[4:39]))
    await until(lambda: "i39" in fleet.forgotten)
    assert (await fleet.register("i39", podRef={"name": "i39"})).status == 409


async def test_it_outlasts_a_restart_and_ends_when_switched_off(ns, operator, fleet, partition):
    operator.stop()
    operator.start()
    await operator.ready()
    await stays(fleet.discover, set(NAMES), BRISK["evictAfterSeconds"] + 1)
    assert writes(ns, "pods") == partition

    off = '{"spec": {"selfPreservation": {"enabled": false}}}'
    await ns.kubectl("patch", "serviceregistry", "default", "--type=merge", "-p", off)
    await becomes(ns.phases, dict.fromkeys(REST, "Healthy"))
    await becomes(counts(ns), ("Normal", 20, 20))
