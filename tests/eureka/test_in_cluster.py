"""Eureka's instances as ServiceInstances, on a real API server."""

import asyncio
import signal

import pytest

from sandbox.eureka import Eureka, record
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import Pulsegate, install_chart
from tests.support import LASTING, PENDING, becomes, field, standing, stays

EVERYTHING = {
    "sid": "sid",
    "ipAddr": "2001:DB8::1",
    "countryId": 44,
    "port": {"$": 0, "@enabled": "false"},
    "securePort": {"$": 8443, "@enabled": "true"},
    "dataCenterInfo": {
        "@class": "com.netflix.appinfo.AmazonInfo",
        "name": "Amazon",
        "metadata": {"instance-id": "i-1", "availability-zone": "a"},
    },
    "leaseInfo": {"renewalIntervalInSecs": 7200, "durationInSecs": 100_000},
    "metadata": {"a/b": "\x01<ü>"},
    "appGroupName": "SHOP",
    "secureHealthCheckUrl": "",
    "asgName": "orders-v1",
    "lastDirtyTimestamp": "1700000000123",
}


@pytest.fixture
async def eureka(ns, operator):
    async with Eureka(f"{operator.url}/eureka", await ns.add_login("login", "app", "pw")) as eureka:
        await until(lambda: allowed(eureka))
        yield eureka


async def allowed(eureka):
    return (await eureka.call("GET", "/apps")).status == 200


async def test_every_field_comes_back_after_a_restart_under_a_legal_name(ns, operator, eureka):
    ids = ["http://host:80", "pay#1.2", "tx/203.0.113.5:8091", "PAY#1.2", "订单", "x" * 1024]
    for each in ids:
        await eureka.register(each, **EVERYTHING)
    await eureka.register("订单", app="订单")
    await ns.all_healthy(len(ids) + 1)
    assert any(name.startswith("orders-http-host-80-") for name in await ns.phases())
    leases = {each: (await eureka.get(each))["leaseInfo"] for each in ids}

    assert operator.stop(signal.SIGTERM) == 0
    operator.start()
    await operator.ready()
    for each in ids:
        found, sent = await eureka.get(each), record(each, **EVERYTHING)
        assert found.pop("leaseInfo") == leases[each] == leases[each] | sent.pop("leaseInfo")
        assert {name: found[name] for name in sent} == sent
        assert (await eureka.on("PUT", each, "?lastDirtyTimestamp=1700000000123")).status == 200


async def test_overrides_are_the_same_through_eureka_and_kubectl(ns, eureka):
    await eureka.register("a")
    await eureka.on("PUT", "a", "/status?value=DOWN")
    (name,) = await ns.phases()
    override = field(ns, name, "spec", "override")
    assert await override() == {"outOfService": True, "shownAs": "Down"}

    await ns.edit(name, override={"outOfService": False, "metadata": {"zone": "b"}})
    await becomes(eureka.statuses, {"a": "UP"})
    assert (await eureka.get("a"))["metadata"]["zone"] == "b"
    await ns.edit(name, override={"outOfService": True, "shownAs": None})
    await becomes(eureka.statuses, {"a": "OUT_OF_SERVICE"})
    await eureka.on("DELETE", "a", "/status")
    assert await override() == {"metadata": {"zone": "b"}}


async def test_of_two_overrides_at_once_the_later_stands(ns, eureka):
    await eureka.register("a")
    await ns.all_healthy(1)
    for _ in range(10):
        first = asyncio.create_task(eureka.on("PUT", "a", "/status?value=DOWN"))
        async with asyncio.timeout(60):
            while await eureka.statuses() != {"a": "DOWN"}:
                pass
        await eureka.on("DELETE", "a", "/status")
        await first
        assert await eureka.statuses() == {"a": "UP"}


async def test_overrides_that_cannot_be_stored_are_all_refused_and_undone(ns, eureka):
    await eureka.register("a")
    await ns.all_healthy(1)
    ns.cluster.apiserver.freeze()
    try:
        overrides = [eureka.on("PUT", "a", "/status?value=DOWN") for _ in range(2)]
        answers = asyncio.gather(*overrides)
        await becomes(eureka.statuses, {"a": "DOWN"})
        await eureka.register("a", metadata={"newer": "yes"})
        assert [answer.status for answer in await answers] == [503, 503]
        found = await eureka.get("a")
        assert (found["status"], found["metadata"]) == ("UP", {"newer": "yes"})
    finally:
        ns.cluster.apiserver.thaw()
    (name,) = await ns.phases()
    await becomes(field(ns, name, "spec", "metadata"), {"newer": "yes"})
    await stays(eureka.statuses, {"a": "UP"}, 2)


async def test_an_applied_instance_is_renewed_but_not_overridden_through_eureka(ns, eureka):
    await ns.add_pod("pod", "203.0.113.7", ready=False)
    await ns.declare("a", instanceId="host:orders:80", podRef={"name": "pod"}, lease=LASTING)
    await becomes(standing(ns, "a"), PENDING)
    assert await eureka.statuses() == {}
    await eureka.register("host:orders:80", status="DOWN")
    await eureka.on("PUT", "host:orders:80", "/status?value=UP")
    assert await eureka.statuses() == {"host:orders:80": "STARTING"}
    await ns.set_pod_status("pod", conditions=[{"type": "ContainersReady", "status": "True"}])
    await becomes(eureka.statuses, {"host:orders:80": "UP"})
    assert (await eureka.get("host:orders:80"))["hostName"] == "203.0.113.7"

    answer = await eureka.on("PUT", "host:orders:80", "/status?value=DOWN")
    assert answer.status == 409
    assert f"kubectl -n {ns.name} edit serviceinstance a" in answer.body["error"]
    await eureka.on("DELETE", "host:orders:80")
    await becomes(ns.phases, {"a": "Evicted"})


async def test_the_namespace_is_the_urls_or_else_the_credentials(cluster, ns, supervise):
    other, unserved = await Namespace.create(cluster), await Namespace.create(cluster)
    own = await other.add_login("own", "other", "pw")
    for each in (ns, other):
        shared = await each.add_login("shared", "both", "pw")
    await install_chart(ns, namespaces=[ns.name, other.name], credentialNamespaces=[other.name])
    operator = supervise(await Pulsegate.from_release(ns))
    await operator.ready()

    routes = ["GET /apps", "GET /apps/delta", "GET /apps/A", "GET /apps/A/b", "GET /instances/b"]
    routes += ["GET /vips/a", "GET /svips/a", "POST /apps/A", "PUT /apps/A/b", "DELETE /apps/A/b"]
    for root, headers, status in [
        ("/eureka", {}, 401),
        (f"/namespaces/{ns.name}/eureka", own, 403),
        ("/eureka", {"Authorization": f"Bearer {await unserved.token()}"}, 403),
        ("/eureka", shared, 400),
    ]:
        async with Eureka(operator.url + root, headers) as eureka:
            assert {(await eureka.call(*route.split())).status for route in routes} == {status}

    async with Eureka(f"{operator.url}/eureka", own) as eureka:
        await eureka.register("a")
    await other.all_healthy(1)
    async with Eureka(f"{operator.url}/namespaces/{ns.name}/eureka", shared) as eureka:
        assert await eureka.statuses() == {}
