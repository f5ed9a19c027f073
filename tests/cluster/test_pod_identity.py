"""Pods that bring no credential and no manifest. Each has a loopback address, and calls from it."""

import asyncio
import contextlib

import pytest

from sandbox.eureka import Eureka
from sandbox.fleet import Fleet, session_from
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.replicas import running_replicas
from sandbox.server import install_chart
from sandbox.wire import http_response
from tests.support import LASTING, OPEN, becomes, events, field, gate, stays

A, B = "127.0.8.1", "127.0.8.2"
READY = [{"type": "ContainersReady", "status": "True"}]


@pytest.fixture
async def eureka_from(operator):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda source, headers=None: stack.push_async_exit(
            Eureka(operator.url + "/eureka", headers, source)
        )


async def heartbeat(url, source, headers=None):
    async with session_from(source, headers) as session, session.put(f"{url}/v1/heartbeat") as r:
        return r.status, await r.json()


async def listed(fleet):
    return (await fleet.call("GET", "/services/orders")).body["instances"]


@pytest.mark.parametrize(
    ("metadata", "service"),
    [
        ({"labels": {"pulsegate.dev/service": "mail", "app": "other"}}, "mail"),
        ({"labels": {"app": "mail"}}, "mail"),
        ({"generateName": "mail-7d9f-", "labels": {"pod-template-hash": "7d9f"}}, "mail"),
        ({}, "pod"),
    ],
)
async def test_a_bare_heartbeat_is_the_whole_set_up(ns, operator, fleet, metadata, service):
    await ns.add_pod("pod", A, metadata=metadata)
    for _ in range(2):
        assert await heartbeat(operator.url, A) == (200, {"intervalSeconds": 5})
    await becomes(gate(ns, "pod"), OPEN)
    assert await fleet.discover(service) == {"pod"}
    uid = (await ns.find(f"{ns.core}/pods/pod"))["metadata"]["uid"]
    await becomes(field(ns, "pod", "spec", "podRef"), {"name": "pod", "uid": uid})


async def test_a_bare_heartbeat_renews_what_the_pod_has_and_takes_no_others_name(
    ns, operator, fleet
):
    await ns.add_pod("declared", A)
    await ns.declare("manifest", podRef={"name": "declared"}, lease=LASTING)
    await becomes(field(ns, "manifest", "status", "phase"), "Pending")
    assert await heartbeat(operator.url, A) == (200, {"intervalSeconds": 600})
    await fleet.register("namesake", address="203.0.113.1", lease=LASTING)
    await ns.add_pod("namesake", B)
    await heartbeat(operator.url, B)
    await becomes(gate(ns, "namesake"), OPEN)
    assert await fleet.discover() == {"manifest", "namesake"}


async def test_a_refusal_says_why_the_address_counts_for_nothing_and_a_token_helps(ns, operator):
    await ns.add_pod("pod", A)
    await ns.add_pod("on-node", B, hostNetwork=True)
    await heartbeat(operator.url, A)
    for source, headers, why in [
        ("127.0.0.1", None, "mesh sidecar"),
        ("127.0.0.6", None, "mesh sidecar"),
        (A, {"X-Forwarded-For": A}, "a proxy has forwarded it"),
        (A, {"forwarded": f"for={A}"}, "a proxy has forwarded it"),
        (A, {"X-Real-IP": A}, "a proxy has forwarded it"),
        (B, None, "host-network"),
    ]:
        status, body = await heartbeat(operator.url, source, headers)
        assert (status, why in body["error"], "Bearer" in body["error"]) == (401, True, True), body

    unbound = {"Authorization": f"Bearer {await ns.token()}"}
    status, body = await heartbeat(operator.url, B, unbound)
    assert (status, "projected token" in body["error"]) == (400, True)
    bound = {"Authorization": f"Bearer {await ns.token(pod='on-node')}"}
    assert (await heartbeat(operator.url, B, bound))[0] == 200
    await becomes(gate(ns, "on-node"), OPEN)


async def test_a_pod_that_the_watch_has_not_shown_is_asked_for_and_else_it_is_503(ns):
    await install_chart(ns)
    async with running_replicas(ns, 1) as replicas:
        ((process, _, to_api),) = replicas.members
        to_api.drops = lambda first: b"watch=true" in first
        to_api.reset()
        await ns.add_pod("pod", A)

        async def status():
            return (await heartbeat(process.url, A))[0]

        await becomes(status, 200)
        with replicas.answered_with(http_response(500)):
            assert (await heartbeat(process.url, B))[0] == 503


async def test_a_pod_claims_only_its_own_addresses(ns, operator, eureka_from):
    await ns.add_pod("pod", A)
    await ns.set_pod_status("pod", podIPs=[{"ip": A}, {"ip": "2001:db8::1"}])
    async with Fleet(operator.url, ns.name, source=A) as pod:
        for claim in (
            {"address": "203.0.113.1"},
            {"hostName": B},
            {"eureka": {"ipAddr": B}},
            {"podRef": {"name": "other"}},
        ):
            answer = await pod.register("a", **claim)
            assert (answer.status, "only" in answer.body["error"]) == (403, True)

        async def takes_its_second_address():
            return (await pod.register("a", address="2001:DB8::1")).status == 200

        await until(takes_its_second_address)
    assert (await eureka_from(A).register("id", ipAddr="203.0.113.1")).status == 403


async def test_a_bare_pod_name_is_handed_out_as_the_pods_address(ns, fleet, eureka_from):
    name = "orders-" + "x" * 60
    await ns.add_pod(name, A)
    pod, host = eureka_from(A), name[:63]
    urls = {"homePageUrl": f"http://{host}:8080/", "statusPageUrl": f"http://{host}.example/{host}"}
    await pod.register("id", hostName=host, ipAddr=A, **urls)
    record = await pod.get("id")
    assert (record["hostName"], record["homePageUrl"]) == (A, f"http://{A}:8080/")
    assert record["statusPageUrl"] == urls["statusPageUrl"]
    assert [(each["address"], each["hostName"]) for each in await listed(fleet)] == [(A, None)]

    await pod.register("id", hostName=f"{host}.orders.shop.svc", ipAddr=A)
    assert (await pod.get("id"))["hostName"] == f"{host}.orders.shop.svc"


async def test_a_caller_with_a_credential_is_bound_by_address_even_if_it_came_first(ns, fleet):
    other = await Namespace.create(ns.cluster)
    await other.add_pod("theirs", "203.0.113.3")
    await ns.add_pod("known", "203.0.113.1")
    await becomes(gate(ns, "known"), ("False", "NoInstance"))
    for number in (1, 2, 3):
        await fleet.join(
            f"i{number}", 0.5, address=f"203.0.113.{number}", lease={"timeoutSeconds": 9}
        )
    await ns.add_pod("late", "203.0.113.2")
    for name, pod in {"i1": "known", "i2": "late"}.items():
        await becomes(field(ns, name, "spec", "podRef", "name"), pod)
        await becomes(gate(ns, pod), OPEN)
    assert await field(ns, "i3", "spec", "podRef")() is None


@pytest.mark.parametrize("with_login", [False, True])
async def test_a_deleted_pod_that_still_beats_stays_hidden(ns, fleet, eureka_from, with_login):
    await ns.add_pod("pod", A)
    await becomes(gate(ns, "pod"), ("False", "NoInstance"))
    pod = eureka_from(A, dict(fleet.session.headers) if with_login else None)
    assert (await pod.register("id", ipAddr=A)).status == 204

    async def tries():
        return (await pod.on("PUT", "id")).status, (await pod.register("id", ipAddr=A)).status

    await ns.delete_pod("pod", grace_seconds=30)
    await becomes(tries, (404, 409))
    await ns.delete_pod("pod")
    await becomes(tries, (404, 409) if with_login else (401, 401))
    await asyncio.sleep(0.5)
    await tries()
    assert await fleet.discover() == set()


@pytest.mark.parametrize("old_pod", ["deleted", "on a lost node"])
async def test_a_new_pod_at_an_old_address_inherits_nothing(ns, fleet, eureka_from, old_pod):
    await ns.add_pod("old", A)
    pod, instance_id = eureka_from(A), f"{A}:orders:8080"
    await pod.register(instance_id, ipAddr=A, lastDirtyTimestamp="2000")
    (name,) = await until(ns.phases)
    await ns.edit(name, override={"weight": 7, "metadata": {"canary": "yes"}})

    async def weights():
        return [each["weight"] for each in await listed(fleet)]

    await becomes(weights, [7])
    if old_pod == "deleted":
        await ns.delete_pod("old")
    await asyncio.sleep(1)  # Creation times have whole seconds.
    await ns.add_pod("new", A)
    await becomes(gate(ns, "new"), ("False", "NoInstance"))

    assert (await pod.on("PUT", instance_id)).status == 404
    await pod.register(instance_id, ipAddr=A, lastDirtyTimestamp="1000", metadata={})
    await becomes(gate(ns, "new"), OPEN)
    assert [(each["weight"], each["metadata"]) for each in await listed(fleet)] == [(1, {})]
    assert await field(ns, name, "spec", "override")() is None


async def test_up_before_its_containers_gets_no_traffic_and_ready_is_not_waited_for(
    ns, eureka_from
):
    await ns.add_pod("pod", A, ready=False)
    await ns.set_pod_status("pod", conditions=[{"type": "Ready", "status": "False"}])
    pod = eureka_from(A)
    await pod.register("id", ipAddr=A)
    await stays(pod.statuses, {"id": "STARTING"}, 0.5)
    await becomes(gate(ns, "pod"), ("False", "ContainersNotReady"))
    await ns.set_pod_status("pod", conditions=READY)
    await becomes(gate(ns, "pod"), OPEN)
    await stays(pod.statuses, {"id": "UP"}, 0.5)


async def test_two_pods_with_one_id_clash_and_the_first_keeps_it(ns, eureka_from):
    await ns.add_pod("first", A)
    await ns.add_pod("second", B)
    await eureka_from(A).register("id", ipAddr=A)
    (name,) = await until(ns.phases)
    answer = await eureka_from(B).register("id", ipAddr=B)
    assert (answer.status, "Two live processes" in answer.body["error"]) == (409, True)
    assert await until(events(ns, "Clash")) == [(name, answer.body["error"])]
    assert (await eureka_from(A).get("id"))["ipAddr"] == A


@pytest.mark.parametrize("evidence", ["source", "revision"])
async def test_two_machines_with_one_id_clash_but_a_restart_does_not(
    ns, operator, fleet, eureka_from, evidence
):
    login = dict(fleet.session.headers)
    first, second = (eureka_from(ip if evidence == "source" else None, login) for ip in (A, B))
    await first.register("id", ipAddr=A, lastDirtyTimestamp="1")
    await second.register("id", ipAddr=B, lastDirtyTimestamp="2")
    old, new = (
        ("", "") if evidence == "source" else ("?lastDirtyTimestamp=1", "?lastDirtyTimestamp=2")
    )
    await first.on("PUT", "id", old)
    await asyncio.sleep(2.5)
    await second.on("PUT", "id", new)
    assert "claim the id" not in operator.log
    await first.on("PUT", "id", old)
    assert len(await until(events(ns, "Clash"))) == 1


async def test_a_bare_heartbeats_instance_gives_way_to_a_registration(ns, operator, eureka_from):
    await ns.add_pod("pod", A, metadata={"labels": {"app": "orders"}})
    await heartbeat(operator.url, A)
    await eureka_from(A).register("id", hostName="localhost", ipAddr="127.0.0.1")
    await heartbeat(operator.url, A)
    assert await eureka_from(A).statuses() == {"id": "UP"}
    assert (await eureka_from(A).get("id"))["hostName"] == A


async def test_a_finished_pod_that_a_finalizer_holds_has_no_address(ns, operator):
    await ns.add_pod("pod", A, metadata={"finalizers": ["example.com/hold"]})
    await heartbeat(operator.url, A)
    await ns.delete_pod("pod", grace_seconds=30)
    await ns.set_pod_status("pod", phase="Succeeded")

    async def status():
        return (await heartbeat(operator.url, A))[0]

    await becomes(status, 401)


async def test_one_that_registered_before_its_pod_was_known_ends_with_it(ns, operator, fleet):
    async with Fleet(operator.url, ns.name, fleet.session.headers, A) as early:
        await early.register("no-address", lease=LASTING)
        await early.register("late", service="other", address=A, lease=LASTING)
        await ns.add_pod("pod", A)
        await becomes(gate(ns, "pod"), ("False", "NoInstance"))
        await early.beat("no-address")
        await early.register("kept", service="db", lifecycle="Persistent")
        await becomes(gate(ns, "pod"), OPEN)
        await ns.delete_pod("pod")
        await becomes(fleet.discover, set())
        assert (await early.beat("late")).status == 404
        await becomes(ns.phases, {})


async def test_a_deleted_pods_token_lists_nothing(ns, operator, fleet):
    await ns.add_pod("pod", A, hostNetwork=True)
    token = {"Authorization": f"Bearer {await ns.token(pod='pod')}"}
    await heartbeat(operator.url, A, token)
    await becomes(gate(ns, "pod"), OPEN)
    await ns.delete_pod("pod")
    await becomes(ns.phases, {})
    async with Fleet(operator.url, ns.name, token, A) as zombie:
        assert (await zombie.register("a", address=A)).body["reason"] == "PodNotFound"
