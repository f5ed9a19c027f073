"""Every route, against every kind of caller. A new route is in the table by being routed."""

import re
import time

import pytest

from pulsegate.front import Front
from pulsegate.gateway.store import Store
from pulsegate.health import Health
from pulsegate.registry.clock import Clock
from pulsegate.registry.registry import Registry
from pulsegate.replicas.messages import Peer
from pulsegate.replicas.replica import Replica
from pulsegate.settings import Settings
from sandbox.eureka import record
from sandbox.fleet import Fleet, session_from
from sandbox.nacos import Channel, Nacos
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart
from tests.support import LASTING, OPEN, becomes, gate

PUBLIC = {"/healthz", "/readyz", "/metrics", "/openapi.json"}
PUBLIC |= {"/static/style.css", "/static/live.js", "/static/icon.svg"}
FOR_REPLICAS = {"/peers", "/peers/questions"}
OWNER, NEIGHBOUR, FOREIGNER = "127.0.9.1", "127.0.9.2", "127.0.9.3"
# What an Eureka id may be followed by.
OPERATIONS = ["", "/status?value=DOWN", "/metadata?k=v"]


def front():
    registry = Registry(Clock(time.monotonic, time.time))
    replica = Replica(registry, Peer("", ""), time.monotonic)
    return Front(Store(replica, Health(lambda: None)), Settings())


def requests(namespace, source):
    """Each is aimed at the instance `victim`, and would succeed for its owner."""
    values = {"namespace": namespace, "name": "victim", "id": "victim", "path": "nothing"}
    body = {"service": "orders", "lease": LASTING}
    for method, template, *_ in front().routes:
        path = re.sub(r"\{(\w+)\.*\}", lambda m: values.get(m[1], "orders"), template)
        eureka = "/eureka" in path
        sent = {"instance": record("victim", ipAddr=source)} if eureka else body
        for operation in OPERATIONS if "{id" in template and method != "GET" else [""]:
            if (method, operation) != ("DELETE", "/metadata?k=v"):
                yield template, method, re.sub("[][]", "", path) + operation, sent


@pytest.fixture
async def server(ns, supervise):
    other = await Namespace.create(ns.cluster)
    await install_chart(ns, namespaces=[ns.name, other.name], share=["*"])
    for namespace, name, ip in (
        (ns, "owner", OWNER),
        (ns, "other", NEIGHBOUR),
        (other, "x", FOREIGNER),
    ):
        await namespace.add_pod(name, ip)
    server = supervise(await Pulsegate.from_release(ns))
    server.other = other
    await server.ready()
    async with Fleet(server.url, ns.name, source=OWNER) as owner:
        await owner.register("victim", lease=LASTING)
    await becomes(gate(ns, "owner"), OPEN)
    return server


async def answers(server, ns, source, headers=None):
    async with session_from(source, headers) as session:
        for template, method, path, body in requests(ns.name, source):
            async with session.request(method, server.url + path, json=body) as response:
                yield template, method, response.status


async def test_no_route_is_open_to_those_who_have_no_say(ns, server):
    token = {"Authorization": f"Bearer {await server.other.token(pod='x')}"}
    callers = {
        "nobody": ("127.0.0.1", None, 401),
        "a wrong token": (OWNER, {"Authorization": "Bearer wrong"}, 401),
        "a wrong password": (OWNER, {"Authorization": "Basic YTpi"}, 401),
        "a forwarded request": (OWNER, {"X-Forwarded-For": "203.0.113.1"}, 401),
        "another namespace's token": ("127.0.0.1", token, 403),
        "another namespace's pod": (FOREIGNER, None, 403),
    }
    before = await ns.instance("victim")
    for who, (source, headers, refusal) in callers.items():
        async for template, method, status in answers(server, ns, source, headers):
            if template in PUBLIC:
                expected = 200
            elif template in FOR_REPLICAS:
                expected = 403
            elif "{namespace}" not in template and refusal == 403:
                # It names no namespace, so it acts in the caller's own.
                expected = 200
            else:
                expected = refusal
            assert status == expected, (who, method, template)
    after = await ns.instance("victim")
    assert (after["metadata"]["uid"], after["spec"]) == (before["metadata"]["uid"], before["spec"])


async def test_another_pod_reads_and_changes_nothing_but_the_owner_may(ns, server):
    before = await ns.instance("victim")
    async for template, method, status in answers(server, ns, NEIGHBOUR):
        if template in FOR_REPLICAS or template.endswith("/batch"):
            assert status == 403
        elif "{path" in template:
            assert status == 404
        elif method == "GET" or "{namespace}" not in template:
            assert status == 200, (method, template)
        else:
            assert status in (403, 409), (method, template)
    after = await ns.instance("victim")
    assert (after["metadata"]["uid"], after["spec"]) == (before["metadata"]["uid"], before["spec"])

    async with Fleet(server.url, ns.name, source=OWNER) as owner:
        for template, method, path, body in requests(ns.name, OWNER):
            if template not in FOR_REPLICAS and not re.search("{path|/batch", template):
                await owner.register("victim", lease=LASTING)
                async with owner.session.request(method, server.url + path, json=body) as response:
                    assert response.status in (200, 204), (method, path)


# Nacos's requests name no Kubernetes namespace, so a foreigner's act in its own.
NACOS_VICTIM = {"ip": OWNER, "port": "8080", "serviceName": "orders"}
NACOS_PARAMS = {"metadata": "k=v", "healthy": "false", "enabled": "false", "clusterName": "DEFAULT"}
NACOS_PARAMS |= {"healthChecker": '{"type": "NONE"}', **NACOS_VICTIM}


def is_public(path):
    """These answer the same to everybody."""
    return any(word in path for word in ("/operator/metrics", "/console/health", "/cs/{"))


async def nacos_answers(server, source, headers=None, **credential):
    async with session_from(source, headers) as session:
        for method, template, *_ in front().nacos_routes:
            if not is_public(template) and not (source == NEIGHBOUR and "listener" in template):
                url = f"http://127.0.0.1:{server.nacos_port}{re.sub('[][]', '', template)}"
                async with session.request(
                    method, url, params=NACOS_PARAMS | credential
                ) as response:
                    yield template, method, response.status


async def test_nacos_routes_are_as_closed(ns, server):
    async with Nacos(server.nacos_port, OWNER, ip=OWNER) as owner:
        await owner.call("POST", "/instance", metadata={"preserved.heart.beat.interval": "600000"})
        before = (await owner.call("GET", "/instance")).body
        for source, headers, credential in [
            ("127.0.0.1", None, {}),
            (OWNER, None, {"accessToken": "1.wrong"}),
            (OWNER, None, {"username": "a", "password": "wrong"}),
            (OWNER, {"X-Forwarded-For": "203.0.113.1"}, {}),
        ]:
            async for template, method, status in nacos_answers(
                server, source, headers, **credential
            ):
                assert status == 403, (source, credential, method, template)
        async for template, method, status in nacos_answers(server, NEIGHBOUR):
            reads = method == "GET" and "login" not in template
            assert status in ((200,) if reads else (403, 409)), (method, template)

        async with Nacos(server.nacos_port, FOREIGNER, ip=OWNER) as foreigner:
            for method in ("POST", "PUT", "DELETE"):
                await foreigner.call(method, "/instance", enabled="false")
        assert (await owner.call("GET", "/instance")).body == before


async def test_grpc_requests_are_as_closed(ns, server):
    instance = {"ip": "203.0.113.1", "port": 8080}
    body = {"type": "registerInstance", "instance": instance, "instances": [instance]}

    async def codes(token=None):
        async with Channel(server.nacos_port, token) as channel:
            return {kind: (await channel.call(kind, **body))["errorCode"] for kind in kinds}

    kinds = front().rpc.actions
    assert await codes() == await codes("1.wrong") == dict.fromkeys(kinds, 403)
    # gRPC cannot be told which address to call from, so the pod gets the one that it has.
    await ns.add_pod("caller", "127.0.0.1")
    await becomes(codes, {kind: 403 if "Instance" in kind else 0 for kind in kinds})
