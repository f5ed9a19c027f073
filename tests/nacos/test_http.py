import json

import pytest
from aiohttp import web

from sandbox.eureka import Eureka
from sandbox.process import free_port
from tests.support import LASTING, becomes

A, B = "203.0.113.1", "203.0.113.2"
BRIEF = {
    "preserved.heart.beat.interval": "500",
    "preserved.heart.beat.timeout": "1000",
    "preserved.ip.delete.timeout": "4000",
}


async def test_an_instance_comes_back_as_it_was_registered(nacos):
    form = {"metadata": "zone=a,k=x=y", "weight": "2.5", "cluster": "east", "enable": "True"}
    assert await nacos.call("POST", "/instance/", form, ip=A) == (200, "ok")
    info = (await nacos.call("GET", "/instance/list", serviceName="DEFAULT_GROUP@@orders")).body
    assert (info["name"], info["clusters"], info["valid"]) == ("DEFAULT_GROUP@@orders", "", True)
    assert info["hosts"] == [
        {
            "instanceId": f"{A}#8080#east#DEFAULT_GROUP@@orders",
            "ip": A,
            "port": 8080,
            "weight": 2.5,
            "healthy": True,
            "enabled": True,
            "ephemeral": True,
            "clusterName": "east",
            "serviceName": "DEFAULT_GROUP@@orders",
            "metadata": {"zone": "a", "k": "x=y"},
            "instanceHeartBeatInterval": 5000,
            "instanceHeartBeatTimeOut": 15000,
            "ipDeleteTimeout": 30000,
        }
    ]
    await nacos.call(
        "POST", "/instance", ip="db.example", healthy="false", metadata={"k": "x" * 20_000}
    )
    later = (await nacos.call("GET", "/instance/list")).body
    assert later["lastRefTime"] > info["lastRefTime"]
    assert await nacos.hosts() == {A: True, "db.example": False}
    assert (
        await nacos.hosts(healthyOnly="TRUE")
        == await nacos.hosts(clusters="west,east")
        == {A: True}
    )

    for _ in range(2):
        assert await nacos.call("DELETE", "/instance", ip=A) == (200, "ok")
    assert (await nacos.call("GET", "/instance", ip=A)).status == 404


async def test_a_lease_follows_the_metadata_and_only_a_full_beat_brings_it_back(nacos):
    await nacos.call("POST", "/instance", ip=A, metadata=BRIEF)
    renewed = {"clientBeatInterval": 500, "code": 10200, "lightBeatEnabled": True}
    await becomes(nacos.hosts, {A: False})
    assert (await nacos.call("PUT", "/instance/beat", ip=A)).body == renewed
    assert await nacos.hosts() == {A: True}
    await becomes(nacos.hosts, {})

    assert (await nacos.call("PUT", "/instance/beat", ip=A)).body["code"] == 20404
    assert (await nacos.call("POST", "/v3/client/ns/instance", ip=A, heartBeat="true")).body[
        "code"
    ] == 21003
    assert await nacos.hosts() == {}
    # As Go's first client sends it: not escaped.
    beat = json.dumps({"ip": A, "port": 8080, "cluster": "east", "metadata": BRIEF, "period": 1})
    assert (await nacos.call("PUT", "/instance/beat", f"beat={beat}".encode())).body == renewed
    assert (await nacos.call("GET", "/instance", ip=A)).body["metadata"] == BRIEF


async def test_later_versions_wrap_their_answers(nacos):
    done = {"code": 0, "message": "success", "data": "ok"}
    assert (await nacos.call("POST", "/v2/ns/instance", ip=A)).body == done
    assert (await nacos.call("POST", "/v3/client/ns/instance", ip=B)).body == done
    assert (await nacos.call("POST", "/v3/client/ns/instance", ip=B, heartBeat="true")).body == done
    second = (await nacos.call("GET", "/v2/ns/instance/list")).body["data"]
    assert (await nacos.call("GET", "/v3/client/ns/instance/list")).body["data"] == second["hosts"]
    assert [host["ip"] for host in second["hosts"]] == [A, B]
    services = (await nacos.call("GET", "/v2/ns/service/list")).body["data"]
    assert services == {"count": 1, "services": ["orders"]}
    missing = await nacos.call("GET", "/v2/ns/instance", ip="203.0.113.9")
    assert (missing.status, missing.body["code"]) == (404, 20004)


async def test_namespaces_and_groups_never_see_each_other(server, nacos, own):
    partitions = [
        ("", ""),
        ("dev", ""),
        ("Dev", ""),
        ("", "blue"),
        ("dev", "blue"),
        ("", "default_group"),
    ]
    for number, (namespace, group) in enumerate(partitions):
        where = {"namespaceId": namespace, "groupName": group}
        await nacos.call("POST", "/instance", ip=f"203.0.113.{number}", **where)
        await nacos.call("POST", "/instance", ip=B + "00", serviceName=f"only{number}", **where)
    for number, (namespace, group) in enumerate(partitions):
        where = {"namespaceId": namespace or "public", "groupName": group}
        assert await nacos.hosts(**where) == {f"203.0.113.{number}": True}
        listed = await nacos.call("GET", "/service/list", pageNo=0, pageSize=2**31 - 1, **where)
        assert listed.body == {"count": 2, "doms": [f"only{number}", "orders"]}

    assert len(await own.discover()) == 1
    async with Eureka(server.url + "/eureka") as eureka:
        assert len(await eureka.statuses()) == 2
        await eureka.register("id", ipAddr=A + "0")
    await own.register("own", address=B + "0", lease=LASTING)
    assert set(await nacos.hosts()) == {"203.0.113.0", A + "0", B + "0"}
    assert len(await nacos.hosts(namespaceId="dev")) == 1


async def test_an_administrators_changes_lie_over_each_registration(nacos):
    async def shown():
        record = (await nacos.call("GET", "/instance", ip=A)).body
        return record["enabled"], record["weight"], record["metadata"]

    await nacos.call("POST", "/instance", ip=A, metadata={"own": "1"})
    await nacos.call("PUT", "/instance", ip=A, enabled="false", weight=3, metadata={"a": "1"})
    await nacos.call("POST", "/instance", ip=A, metadata={"own": "2"})
    assert (await nacos.hosts(), await shown()) == ({}, (False, 3, {"own": "2", "a": "1"}))
    await nacos.call("PATCH", "/instance", ip=A, enabled="true")
    batch = await nacos.call("PUT", "/instance/metadata/batch", metadata={"b": "2"})
    assert batch.body == {"updated": [f"{A}:8080:unknown:DEFAULT:ephemeral"]}
    named = [{"ip": A, "port": "8080"}]
    await nacos.call("DELETE", "/instance/metadata/batch", metadata="a=,own=", instances=named)
    assert await shown() == (True, 3, {"own": "2", "b": "2"})


async def test_at_the_protect_threshold_all_are_called_healthy(nacos):
    await nacos.call("POST", "/instance", ip=A)
    await nacos.call("POST", "/instance", ip=B, healthy="false")
    for threshold, protected in ((0.4, False), (0.5, True), (0, False)):
        await nacos.call("PUT", "/service", protectThreshold=threshold, metadata={"team": "a"})
        info = (await nacos.call("GET", "/instance/list")).body
        assert (await nacos.hosts(), info["reachProtectionThreshold"]) == (
            {A: True, B: protected},
            protected,
        )
        assert await nacos.hosts(healthyOnly="true") == {A: True}
    assert (await nacos.call("GET", "/service")).body["metadata"] == {"team": "a"}
    assert (await nacos.call("DELETE", "/service")).status == 400


async def test_a_persistent_instance_is_probed_as_its_cluster_says(nacos):
    async def answer(request):
        return web.Response(
            status=status if request.path_qs == "/health?a=b" else 404, headers={"Location": "/"}
        )

    async def healthy():
        return bool(await nacos.hosts(healthyOnly="true"))

    status, port = 200, free_port()
    quick = {"preserved.heart.beat.interval": "500"}
    instance = {"ip": "127.0.0.1", "port": port}
    await nacos.call("POST", "/instance", ephemeral="false", metadata=quick, **instance)
    await becomes(healthy, False)
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    await becomes(healthy, True)
    assert (await nacos.call("PUT", "/health/instance", healthy="false", **instance)).status == 409

    status = 302
    await nacos.call(
        "PUT",
        "/cluster",
        clusterName="DEFAULT",
        healthChecker={"type": "HTTP", "path": "/health?a=b"},
    )
    await becomes(healthy, False)
    status = 200
    await becomes(healthy, True)
    await runner.cleanup()

    await nacos.call("PUT", "/cluster", clusterName="DEFAULT", healthChecker={"type": "NONE"})
    for word in (False, True):
        await nacos.call("PUT", "/health/instance", healthy=word, **instance)
        assert await healthy() == word


@pytest.mark.parametrize(
    ("method", "path", "params", "cause"),
    [
        ("POST", "/instance", {"ip": ""}, "ip"),
        ("POST", "/instance", {"port": "http"}, "port"),
        ("POST", "/instance", {"port": 70000}, "port"),
        ("POST", "/instance", {"weight": "NaN"}, "weight"),
        ("POST", "/instance", {"metadata": "{"}, "metadata"),
        ("POST", "/instance", {"serviceName": "@@orders"}, "group"),
        ("POST", "/instance", {"namespaceId": "a/b"}, "namespace"),
        ("PUT", "/instance/beat", {"beat": "[]"}, "beat"),
        ("PUT", "/instance/beat", {"beat": {"metadata": 1}}, "metadata"),
        ("PUT", "/service", {"protectThreshold": 2}, "threshold"),
        ("PUT", "/cluster", {"healthChecker": "[]"}, "healthChecker"),
        ("GET", "/instance/list", {"clusters": "x" * 2000}, "clusters"),
        ("GET", "/instance/list", {"serviceName": "a\nb"}, "serviceName"),
        ("GET", "/service/list", {"pageNo": "x"}, "pageNo"),
    ],
)
async def test_bad_input_gets_a_400_that_names_it(nacos, method, path, params, cause):
    answer = await nacos.call(method, path, **{"ip": A} | params)
    assert (answer.status, cause.lower() in answer.body.lower()) == (400, True), answer
    assert await nacos.hosts() == {}


async def test_configuration_is_refused_with_no_404(nacos):
    for path in ("/v1/cs/configs", "/v2/cs/config", "/v3/client/cs/config"):
        answer = await nacos.call("GET", path)
        assert (answer.status, "no configuration store" in answer.body) == (501, True)


async def test_a_first_beat_heals_an_administrator_enables_and_a_delete_names_its_kind(nacos):
    await nacos.call("POST", "/instance", ip=A, healthy="false")
    await nacos.call("POST", "/instance", ip=B, enabled="false", ephemeral="false")
    await nacos.call("PUT", "/instance/beat", ip=A)
    await nacos.call("PUT", "/instance", ip=B, enabled="true")
    await nacos.call("DELETE", "/instance", ip=B)
    assert await nacos.hosts() == {A: True, B: True}
    await nacos.call("DELETE", "/instance", ip=B, ephemeral="false")
    assert await nacos.hosts() == {A: True}
