"""Whatever breaks a watch, pulsegate says so, grants nothing on old news, and catches up."""

import asyncio
import json
import signal
import sys

import aiohttp
import pytest

from sandbox.accidents import faults
from sandbox.accidents.site import running_site
from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.nacos import Nacos
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import Pulsegate, install_chart, install_crds
from sandbox.wire import http_response
from tests.support import (
    BRISK,
    HEALTHY,
    LASTING,
    OPEN,
    PENDING,
    becomes,
    field,
    gate,
    listings,
    standing,
    statuses,
    stays,
)

POD, OTHER_POD = "127.0.7.1", "127.0.7.2"
WELL, DEGRADED = [set(), set()], [{"Degraded"}, {"Degraded"}]


async def test_the_crds_can_go_and_come_back(site, clients):
    tenant, fleets = site.tenant, await clients(site.tenant)
    await tenant.add_pod("pod", POD)
    await tenant.declare("declared", lease=LASTING)
    await fleets[0].register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    await fleets[0].register("persistent", lifecycle="Persistent")
    await fleets[0].join("ephemeral", 0.5, lease=BRISK)
    await becomes(standing(tenant, "declared"), PENDING)
    await fleets[0].beat("declared")
    await tenant.all_healthy(4)
    await tenant.edit("ephemeral", override={"weight": 7})

    async with faults.crds_deleted(site):
        await becomes(site.degraded, DEGRADED)
        await stays(listings(fleets), [{"ephemeral", "in-pod"}] * 2, 8)
        for process in site.serving:
            assert await process.readiness() == "ok"
            assert "the CRD serviceinstances.pulsegate.dev is not installed" in process.log
        async with fleets[0].session.get(site.serving[0].url) as page:
            assert "is not installed" in await page.text()

    await becomes(tenant.phases, {"ephemeral": "Healthy", "in-pod": "Healthy"})
    assert await field(tenant, "ephemeral", "spec", "override", "weight")() == 7
    await tenant.delete_pod("pod")
    await site.bystander.add_pod("successor", POD)
    await tenant.declare("new", lease=LASTING)
    await becomes(statuses(fleets, "PUT", "/instances/new/heartbeat"), [200, 200])
    await becomes(listings(fleets), [{"ephemeral", "new"}] * 2)
    assert await statuses(await clients(tenant, POD))() == [403, 403]
    await becomes(site.degraded, WELL)
    assert not fleets[0].forgotten


async def test_a_crd_that_a_finalizer_holds_degrades_the_replicas_and_blames_no_tenant(
    site, clients
):
    fleets, held = await clients(site.bystander), f"{site.tenant.instances}/held"
    await site.tenant.declare("held")
    await site.cluster.call("PATCH", held, {"metadata": {"finalizers": ["example.com/hold"]}})
    await fleets[0].register("a", lease=LASTING)
    await becomes(standing(site.bystander, "a"), HEALTHY)
    crd = "crd/serviceinstances.pulsegate.dev"
    await site.home.kubectl("delete", crd, "--wait=false")
    try:
        await becomes(site.degraded, DEGRADED)
        await stays(listings(fleets), [{"a"}, {"a"}], 2)
        assert all("is being deleted: remove any finalizer" in each.log for each in site.serving)
    finally:
        await site.cluster.call("PATCH", held, {"metadata": {"finalizers": None}})
        await site.home.kubectl("wait", "--for=delete", crd)
        await install_crds(site.cluster)
    await becomes(site.bystander.phases, {"a": "Healthy"})


async def test_a_replica_that_starts_without_the_crds_waits_for_them(site):
    follower = (await site.replicas.follower()).process

    async def says_which():
        return "the CRD serviceinstances.pulsegate.dev is not" in await follower.readiness()

    async with faults.crds_deleted(site):
        follower.stop()
        follower.start()
        await until(says_which)
    await follower.ready()
    await becomes(site.degraded, WELL)


async def test_watches_recover_from_each_kind_of_bad_answer(site, clients):
    fleets = await clients(site.tenant)
    for answer in faults.BAD_WATCH_ANSWERS:
        await site.tenant.add_pod("pod")
        await fleets[0].register("in-pod", podRef={"name": "pod"}, lease=LASTING)
        await becomes(standing(site.tenant, "in-pod"), HEALTHY)
        async with faults.watches_fail(site, answer):
            await becomes(site.degraded, DEGRADED)
            await site.tenant.delete_pod("pod")
        await becomes(listings(fleets), [set(), set()])
        await becomes(site.degraded, WELL)
    assert not any("kopf" in process.log for process in site.serving)


async def test_an_address_from_a_broken_watch_identifies_nobody_until_it_is_confirmed(
    site, clients
):
    tenant, bystander = site.tenant, site.bystander
    await tenant.add_pod("old", POD)
    await tenant.add_pod("stays", OTHER_POD)
    old, staying = await clients(tenant, POD), await clients(tenant, OTHER_POD)
    await staying[0].register("stays", lease=LASTING)
    nacos_port = site.serving[0].nacos_port
    async with (
        Eureka(f"{site.serving[0].url}/eureka", source=OTHER_POD) as eureka,
        Nacos(nacos_port, OTHER_POD, ip=OTHER_POD) as nacos,
    ):
        await eureka.register("id", ipAddr=OTHER_POD)
        await nacos.call("POST", "/instance")
        await becomes(gate(tenant, "stays"), OPEN)

        # With no list either, so that only a question about one pod gets an answer.
        with site.replicas.answered_with(http_response(500), b"GET /api/v1/pods?"):
            await becomes(site.degraded, DEGRADED)
            await tenant.delete_pod("old")
            await bystander.add_pod("new", POD)
            assert await statuses(old)() == [503, 503]
            assert await statuses(old, "PUT", "/instances/x", json={"service": "x"})() == [503] * 2
            assert await statuses(staying)() == [200, 200]

            with site.replicas.answered_with(http_response(500), b"GET /api/v1/", b"/pods"):
                await becomes(statuses(staying), [503, 503])
                assert await statuses(staying, "PUT", "/instances/stays/heartbeat")() == [200] * 2
                assert await statuses(staying, "DELETE", "/instances/stays")() == [503, 503]
                assert (await eureka.on("PUT", "id")).status == 200
                assert (await eureka.on("PUT", "id", "/status?value=DOWN")).status == 503
                assert (await nacos.call("PUT", "/instance/beat")).status == 200
                assert (await nacos.call("POST", "/instance")).status == 503

    await becomes(statuses(old), [403, 403])
    await becomes(statuses(await clients(bystander, POD)), [200, 200])


async def test_a_terminating_pod_does_not_confirm_its_address(site, clients):
    await site.tenant.add_pod("old", POD)
    pod = await clients(site.tenant, POD)
    await becomes(statuses(pod), [200, 200])
    # Only the list and the watch fail, so a search by address works.
    with site.replicas.answered_with(http_response(500), b"GET /api/v1/pods?limit"):
        for member in site.replicas.members:
            member.to_api.drops = lambda first: b"GET /api/v1/pods?watch" in first
        await becomes(site.degraded, DEGRADED)
        await site.tenant.delete_pod("old", grace_seconds=600)
        await site.bystander.add_pod("new", POD)
        await becomes(statuses(pod), [403, 403], timeout=10)
        assert await site.degraded() == DEGRADED


async def test_a_deletion_holds_though_a_webhook_fails_the_question_about_its_crd(site, clients):
    fleets = await clients(site.tenant)
    await fleets[0].register("a", lease=LASTING)
    await becomes(standing(site.tenant, "a"), HEALTHY)
    with site.replicas.answered_with(http_response(500), b"dryRun"):
        await site.tenant.kubectl("delete", "si", "a")
        await stays(site.tenant.phases, {}, 2)
        await becomes(listings(fleets), [set(), set()])


async def test_without_the_api_server_a_pod_is_still_known_by_its_address(site, clients):
    await site.tenant.add_pod("pod", POD)
    pod = await clients(site.tenant, POD)
    await pod[0].register("a", lease=LASTING)
    async with faults.api_server_stopped(site):
        await stays(listings(pod), [{"a"}, {"a"}], 3)
        assert await site.degraded() == DEGRADED
    await becomes(site.degraded, WELL)


async def test_a_replica_that_alone_has_lost_the_api_server_stops_trusting_addresses(site, clients):
    await site.tenant.add_pod("old", POD)
    pod, follower = await clients(site.tenant, POD), await site.replicas.follower()
    await becomes(statuses(pod), [200, 200])
    with site.replicas.cut_from_api(follower):
        await site.tenant.delete_pod("old")
        await site.bystander.add_pod("new", POD)
        await becomes(statuses(pod), [503 if m is follower else 403 for m in site.replicas.members])
    await becomes(statuses(pod), [403, 403])


async def test_a_throttled_watch_goes_on_without_a_list(site, clients):
    fleets, lists = await clients(site.tenant), []
    await site.tenant.add_pod("pod")
    await fleets[0].register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    await becomes(standing(site.tenant, "in-pod"), HEALTHY)
    with site.replicas.answered_with(http_response(429), faults.WATCH):
        await becomes(site.degraded, DEGRADED)
        await site.tenant.delete_pod("pod")
    for member in site.replicas.members:
        member.to_api.answers = lambda request: lists.append(b"limit=" in request)
    await becomes(listings(fleets), [set(), set()])
    await becomes(site.degraded, WELL)
    assert set(lists) == {False}


async def test_a_leader_whose_watches_fall_silent_hands_over(site, clients):
    fleets, leader = await clients(site.tenant), await site.replicas.leader()
    await site.tenant.add_pod("pod")
    await fleets[0].register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    await becomes(standing(site.tenant, "in-pod"), HEALTHY)
    async with faults.leaders_watches_fall_silent(site):
        await site.replicas.leader(but_not=leader)
        await site.tenant.delete_pod("pod")
        await becomes(listings(fleets), [set(), set()])
        assert await leader.process.readiness() == "ok"
    await becomes(site.degraded, WELL)


async def test_a_missing_right_pauses_expiry_and_only_a_new_replica_is_unready(site, clients):
    fleets, follower = await clients(site.tenant), (await site.replicas.follower()).process
    complaint = "lacks the right to watch pods cluster-wide"

    async def says_which():
        return complaint in await follower.readiness()

    async with faults.right_removed(site, "watch", "pods"):
        await becomes(site.degraded, DEGRADED)
        await fleets[0].register("dies", lease=BRISK)
        await stays(listings(fleets), [{"dies"}, {"dies"}], 5)
        await until(lambda: all(complaint in process.log for process in site.serving))
        follower.stop()
        follower.start()
        await until(says_which)
    await follower.ready()
    await becomes(listings(fleets), [set(), set()])


async def test_a_restored_etcd_replaces_the_caches(site, clients):
    tenant, fleets = site.tenant, await clients(site.tenant)
    await tenant.declare("edited", weight=1, lease=LASTING)
    await tenant.declare("deleted", lease=LASTING)
    await tenant.add_pod("pod", POD)
    await becomes(standing(tenant, "deleted"), PENDING)

    async def weights():
        answers = [await fleet.call("GET", "/services/orders") for fleet in fleets]
        return [{i["name"]: i["weight"] for i in answer.body["instances"]} for answer in answers]

    async with faults.etcd_restored(site):
        # So that it takes the new history long to reach the versions of the old.
        for weight in range(2, 300):
            await tenant.edit("edited", weight=weight)
        await tenant.kubectl("delete", "si", "deleted")
        await tenant.delete_pod("pod")
        await fleets[0].register("ephemeral", lease=LASTING)
        await fleets[0].beat("edited")
        await becomes(weights, [{"edited": 299, "ephemeral": 1}] * 2)

    await becomes(weights, [{"edited": 1, "ephemeral": 1}] * 2, timeout=30)
    await becomes(
        tenant.phases, {"edited": "Healthy", "deleted": "Pending", "ephemeral": "Healthy"}
    )
    await becomes(statuses(await clients(tenant, POD)), [200, 200])
    await tenant.edit("edited", weight=2)
    await becomes(weights, [{"edited": 2, "ephemeral": 1}] * 2)


async def test_a_replica_that_stood_still_through_a_restore_lists_again(site, clients):
    follower, pod = (await site.replicas.follower()).process, await clients(site.tenant, POD)
    async with faults.etcd_restored(site):
        await site.tenant.add_pod("pod", POD)
        await becomes(statuses(pod), [200, 200])
        follower.freeze()
        await asyncio.sleep(4)
    # The new history passes the versions that the follower has seen.
    for number in range(60):
        await site.bystander.add_service(f"s{number}", None)
    await asyncio.sleep(2)
    follower.thaw()
    await becomes(statuses(pod), [401, 401])


async def test_kopf_is_started_again_and_if_that_does_not_help_one_replica_exits_at_a_time(
    cluster, keep
):
    async with running_site(cluster, listed=False, module="sandbox.broken_kopf") as site:
        leader, follower = await site.replicas.leader(), await site.replicas.follower()
        for process in site.serving:
            keep(process).popen.send_signal(signal.SIGUSR1)
        await until(lambda: all("will start again" in each.log for each in site.serving))
        await site.tenant.declare("seen")
        await becomes(standing(site.tenant, "seen"), PENDING)
        await becomes(site.degraded, WELL)

        for process in site.serving:
            process.popen.send_signal(signal.SIGUSR2)
        assert await until(follower.process.popen.poll) == 1
        assert "pulsegate serve: kopf has stopped" in follower.process.log
        await stays(leader.process.readiness, "ok", 3)
        follower.process.start()
        assert await until(leader.process.popen.poll) == 1
        assert await follower.process.readiness() == "ok"


@pytest.mark.parametrize("fails_for_a_while", [False, True])
async def test_an_exec_plugin_is_run_again_when_its_token_ends(
    cluster, supervise, tmp_path, fails_for_a_while
):
    ns, token_file = await Namespace.create(cluster), tmp_path / "token"
    await install_chart(ns, anonymous=True)

    async def issue(pod):
        """A token ends with the pod that it is bound to."""
        await ns.add_pod(pod, serviceAccountName="pulsegate", gated=False)
        status = {"token": await ns.token("pulsegate", audience=None, pod=pod)}
        token_file.write_text(json.dumps(version | {"kind": "ExecCredential", "status": status}))

    async def refused(token):
        async with aiohttp.request(
            "GET", f"{cluster.url}/api", headers={"Authorization": f"Bearer {token}"}, ssl=False
        ) as response:
            return response.status == 401

    version = {"apiVersion": "client.authentication.k8s.io/v1"}
    kubeconfig = cluster.write_kubeconfig(ns.name, "")
    config = json.loads(kubeconfig.read_text())
    script = f"print(open({str(token_file)!r}).read())"
    config["users"][0]["user"] = {
        "exec": version | {"command": sys.executable, "args": ["-c", script]}
    }
    kubeconfig.write_text(json.dumps(config))
    await issue("first")
    first = json.loads(token_file.read_text())["status"]["token"]
    operator = supervise(Pulsegate(tmp_path, [f"--namespace={ns.name}", "--anonymous"], kubeconfig))
    await operator.ready()

    if fails_for_a_while:
        token_file.write_text("")
    else:
        await issue("second")
    await ns.delete_pod("first")
    await until(lambda: refused(first))
    if fails_for_a_while:
        await until(lambda: "refuses pulsegate's credentials" in operator.log)
        await issue("second")
    async with Fleet(operator.url, ns.name) as fleet:
        await fleet.register("a", lease=LASTING)
        await becomes(standing(ns, "a"), HEALTHY)
    await ns.declare("b")
    await becomes(standing(ns, "b"), PENDING)
