"""Our own failure must never look like theirs."""

import asyncio
import json
import signal

import aiohttp
import pytest

from sandbox.process import until
from sandbox.server import install_chart
from tests.support import (
    BRISK,
    HEALTHY,
    LASTING,
    OPEN,
    PENDING,
    becomes,
    gate,
    standing,
    stays,
    writes,
)


async def test_a_restart_rewrites_nothing_and_catches_up_on_pods(ns, operator, fleet):
    for name in ("stays", "goes"):
        await ns.add_pod(name)
        await fleet.register(name, podRef={"name": name}, lease=LASTING)
        await becomes(standing(ns, name), HEALTHY)
        await becomes(gate(ns, name), OPEN)
    await ns.declare("pending")
    await ns.declare("left")
    await until(standing(ns, "left"))
    await fleet.deregister("left")
    assert operator.stop(signal.SIGTERM) == 0
    before = len(writes(ns, "serviceinstances", "pods"))

    await ns.delete_pod("goes")
    operator.start()
    await operator.ready()
    assert await fleet.discover() == {"stays"}
    await becomes(ns.phases, {"stays": "Healthy", "pending": "Pending", "left": "Evicted"})
    await asyncio.sleep(1)
    since = writes(ns, "serviceinstances", "pods")[before:]
    assert [(write["verb"], write["objectRef"]["name"]) for write in since] == [("delete", "goes")]


async def test_a_pod_that_was_replaced_during_a_restart_must_beat_for_itself(ns, operator, fleet):
    await ns.add_pod("pod")
    await ns.declare("a", podRef={"name": "pod"}, lease=LASTING)
    await becomes(standing(ns, "a"), PENDING)
    await fleet.beat("a")
    await becomes(standing(ns, "a"), HEALTHY)
    operator.stop()
    await ns.delete_pod("pod")
    await ns.add_pod("pod")
    operator.start()
    await becomes(gate(ns, "pod"), ("False", "PodGone"))
    await fleet.beat("a")
    await becomes(gate(ns, "pod"), OPEN)


@pytest.mark.parametrize("values", [{"writeRate": 1000}])
async def test_a_restart_under_load_serves_all_or_nothing_and_keeps_the_budget(ns, operator, fleet):
    names = {f"i{number}" for number in range(1200)}  # Many pages of a list.
    for name in names:
        await fleet.join(name, 3)
    await ns.all_healthy(len(names))

    operator.stop()
    operator.start()

    async def answers():
        try:
            answer = await fleet.call("GET", "/services/orders")
        except aiohttp.ClientError:
            return False
        assert answer.status == 503 or len(answer.body["instances"]) == len(names)
        return answer.status == 200

    await until(answers)
    started, before = asyncio.get_running_loop().time(), len(writes(ns, "serviceinstances"))
    await stays(fleet.discover, names, 12)
    made = len(writes(ns, "serviceinstances")) - before
    assert 0 < made <= 5 * (asyncio.get_running_loop().time() - started) + 5
    assert not fleet.forgotten
    operator.stop()
    await ns.cluster.call("DELETE", ns.instances)


async def test_a_leader_that_stops_stores_what_it_has_and_frees_the_lease(ns, operator, fleet):
    names = [f"i{number}" for number in range(50)]
    for name in names:
        await fleet.register(name, lease=LASTING)
    assert operator.stop(signal.SIGTERM) == 0
    assert set(await ns.phases()) == set(names)
    lease = json.loads(await ns.kubectl("get", "lease", "pulsegate", "-o", "json"))
    assert not lease["spec"].get("holderIdentity")


async def test_without_the_api_server_all_goes_on_but_judging_and_storing(ns, operator, fleet):
    await fleet.join("alive", 0.5, lease=BRISK)
    await fleet.join("dies", 0.5, lease=BRISK)
    await fleet.register("leaves", lease=LASTING)
    await fleet.register("kept", service="db", lifecycle="Persistent")
    await becomes(ns.phases, dict.fromkeys(["alive", "dies", "leaves", "kept"], "Healthy"))
    kept = await ns.instance("kept")

    ns.cluster.apiserver.freeze()
    try:
        assert (await fleet.register("new", lease=LASTING)).status == 200
        assert (await fleet.register("brief", lease=LASTING)).status == 200
        assert (await fleet.register("db", lifecycle="Persistent")).status == 503
        assert (await fleet.deregister("brief")).status == 204
        assert (await fleet.deregister("leaves")).status == 204
        await asyncio.sleep(8)
        assert (await fleet.deregister("kept")).status == 503
        fleet.silence("dies")
        await stays(fleet.discover, {"alive", "dies", "new"}, 5)
        assert await operator.readiness() == "ok"
    finally:
        ns.cluster.apiserver.thaw()

    await becomes(ns.phases, dict.fromkeys(["alive", "new", "kept"], "Healthy"))
    assert await ns.instance("kept") == kept
    await stays(fleet.discover, {"alive", "new"}, 2)


async def test_deletions_that_no_watch_reported_are_found(ns, operator, fleet):
    await ns.add_pod("pod")
    await fleet.register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    await fleet.register("deleted", lifecycle="Persistent")
    await fleet.register("stays", lease=LASTING)
    await becomes(ns.phases, dict.fromkeys(["in-pod", "deleted", "stays"], "Healthy"))

    operator.freeze()
    await ns.cluster.restart_apiserver()
    await ns.delete_pod("pod")
    # The Ephemeral one is only missing from a list, so it is written again.
    await ns.kubectl("delete", "si", "deleted", "stays")
    await ns.cluster.restart_apiserver()
    operator.thaw()
    await operator.ready()
    await becomes(fleet.discover, {"stays"}, timeout=120)
    await becomes(ns.phases, {"stays": "Healthy"})


async def test_a_replica_that_can_load_no_namespace_is_unready_and_says_why(ns, operator):
    async def complains():
        return f'resource "pods" in API group "" in the namespace "{ns.name}"' in (
            await operator.readiness()
        )

    await ns.kubectl("delete", f"rolebinding/pulsegate:{ns.name}:registry")
    operator.stop()
    operator.start()
    await until(complains)
    await stays(complains, True, 1)
    await install_chart(ns)
    await operator.ready()
