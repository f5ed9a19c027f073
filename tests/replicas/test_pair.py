"""Two real replicas: what the drills do not cover."""

import json
import signal

import aiohttp
import pytest

from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.replicas import running_replicas
from sandbox.server import Pulsegate, install_chart
from tests.support import HEALTHY, LASTING, becomes, field, standing, stays, writes


@pytest.fixture
async def replicas(ns):
    await install_chart(ns, anonymous=True, drainSeconds=2)
    async with running_replicas(ns, 2) as replicas:
        yield replicas
    logs = "\n".join(process.log for process in replicas.processes)
    print(logs)
    assert "Traceback" not in logs


@pytest.fixture
async def leader(ns, replicas):
    async with Fleet((await replicas.leader()).process.url, ns.name) as fleet:
        yield fleet


@pytest.fixture
async def follower(ns, replicas):
    async with Fleet((await replicas.follower()).process.url, ns.name) as fleet:
        yield fleet


async def test_a_change_is_on_both_before_it_is_confirmed(leader, follower):
    for number in range(50):
        here, there = (leader, follower) if number % 2 else (follower, leader)
        assert (await here.register(f"i{number}", lease=LASTING)).body["phase"] == "Healthy"
        assert await there.discover() == {f"i{number}"}
        assert (await there.deregister(f"i{number}")).status == 204
        assert await here.discover() == set()


async def test_a_follower_passes_on_beats_refusals_and_what_must_be_stored(ns, follower):
    await ns.declare("declared", lease=LASTING)

    async def beats():
        return (await follower.beat("declared")).body == {"intervalSeconds": 600}

    await until(beats)
    await becomes(standing(ns, "declared"), HEALTHY)

    assert (await follower.register("db", lifecycle="Persistent")).status == 200
    assert await ns.instance("db")
    refusal = await follower.register("db")
    assert (refusal.status, "lifecycle cannot change" in refusal.body["error"]) == (409, True)
    assert (await follower.deregister("db")).status == 204
    assert not await ns.instance("db")


async def test_a_beat_at_one_replica_shows_in_the_others_eureka_record(replicas, leader):
    await leader.register("a", lease=LASTING)
    async with Eureka((await replicas.follower()).process.url + "/eureka") as eureka:

        async def renewed():
            return (await eureka.get("a"))["leaseInfo"]["lastRenewalTimestamp"]

        first = await renewed()

        async def has_moved():
            await leader.beat("a")
            return await renewed() > first

        await until(has_moved)


async def test_a_refusal_at_one_replica_undoes_nothing_that_another_confirmed(ns, replicas, leader):
    await leader.register("a", lease=LASTING)
    await becomes(standing(ns, "a"), HEALTHY)
    blind = await replicas.follower()
    async with Eureka(blind.process.url + "/eureka") as eureka:
        with replicas.cut_from_api(blind):
            assert (await eureka.on("PUT", "a", "/status?value=OUT_OF_SERVICE")).status == 503
    assert await leader.discover() == set()
    assert await field(ns, "a", "spec", "override")() == {"outOfService": True}


async def test_edits_while_nobody_leads_are_followed_by_the_next_leader(ns, replicas, follower):
    await ns.add_pod("pod")
    await follower.register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    for name in ("deleted", "overridden", "stays"):
        await follower.register(name, lease=LASTING)
    await follower.register("db", lifecycle="Persistent")
    await ns.all_healthy(5)

    async def followed():
        return '/followed: "true"' in await ns.kubectl("get", "lease/pulsegate", "-oyaml")

    await until(followed)
    old = (await replicas.leader()).process
    old.stop()
    await ns.delete_pod("pod")
    await ns.kubectl("delete", "si", "deleted", "db")
    await ns.edit("overridden", override={"outOfService": True})
    await ns.declare("new")
    old.start()
    await becomes(ns.phases, {"overridden": "Healthy", "stays": "Healthy", "new": "Pending"})
    assert await follower.discover() == {"stays"}
    assert (await replicas.leader()).process is not old


async def test_a_leader_that_stops_hands_over_serves_on_and_sheds_connections(ns, replicas, leader):
    await leader.register("a", lease=LASTING)
    await becomes(standing(ns, "a"), HEALTHY)
    old = await replicas.leader()
    old.process.popen.send_signal(signal.SIGTERM)
    await replicas.leader(but_not=old)
    assert await old.process.readiness() == "pulsegate is shutting down"
    async with leader.session.put(f"{leader.base}/instances/a/heartbeat") as response:
        assert (response.status, response.headers["Connection"]) == (200, "close")
    assert (await leader.register("b", lease=LASTING)).status == 200
    await becomes(standing(ns, "b"), HEALTHY)
    await until(lambda: old.process.popen.poll() == 0)

    # Each replica has a token of its own, so the audit log tells them apart.
    creators = [
        write["user"]["extra"]["authentication.kubernetes.io/credential-id"]
        for write in writes(ns, "serviceinstances")
        if write["verb"] == "create"
    ]
    assert len(creators) == 2
    assert creators[0] != creators[1]


async def test_all_told_to_stop_at_once_store_what_they_have(ns, replicas, follower):
    names = {f"i{number}" for number in range(150)}
    for name in names:
        await follower.register(name, lease=LASTING)
    for process in replicas.processes:
        process.popen.send_signal(signal.SIGTERM)
    await until(lambda: all(process.popen.poll() == 0 for process in replicas.processes))
    assert set(await ns.phases()) == names


async def test_a_deleted_lease_is_made_again_by_its_holder(ns, replicas):
    holder = await replicas.leader()
    await ns.kubectl("delete", "lease", "pulsegate", "--wait=false")
    assert await replicas.leader() is holder


async def test_only_those_with_the_secret_take_part(ns, replicas, leader, supervise):
    await leader.register("a", lease=LASTING)
    url = (await replicas.leader()).process.url
    for headers in ({}, {"Pulsegate-Challenge": "abc", "Pulsegate-Proof": "0" * 64}):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await leader.session.ws_connect(f"{url}/peers", headers=headers)

    stranger = supervise(await Pulsegate.from_release(ns, PULSEGATE_PEER_SECRET="x" * 16))
    await until(lambda: "403" in stranger.log)
    assert await stranger.readiness() != "ok"

    made = await ns.kubectl(
        "get", "secret", "pulsegate-peers", "-o", "go-template={{base64decode .data.secret}}"
    )
    friend = supervise(await Pulsegate.from_release(ns, PULSEGATE_PEER_SECRET=made + "\n"))
    await friend.ready()
    assert made not in friend.log


async def test_the_lease_has_the_priority_of_leader_election(ns, replicas):
    token = await ns.token("pulsegate", audience=None)
    level = json.loads(
        await ns.kubectl("get", "prioritylevelconfiguration/leader-election", "-ojson")
    )
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{ns.name}/leases/pulsegate"

    async def has_priority(path):
        url, headers = replicas.members[0].to_api.url + path, {"Authorization": f"Bearer {token}"}
        async with aiohttp.request("GET", url, headers=headers) as response:
            return response.headers["X-Kubernetes-PF-PriorityLevel-UID"] == level["metadata"]["uid"]

    await until(lambda: has_priority(lease))
    assert not await has_priority(ns.instances)


async def test_a_new_leader_asks_before_it_trusts_a_watch_that_is_behind(ns, replicas, leader):
    old, behind = await replicas.leader(), await replicas.follower()
    await leader.register("overridden", lease=LASTING)
    await becomes(standing(ns, "overridden"), HEALTHY)
    behind.to_api.drops = lambda first: b"watch=true" in first
    behind.to_api.reset()
    await ns.add_pod("pod")
    await leader.register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    await ns.edit("overridden", override={"outOfService": True})
    await becomes(leader.discover, {"in-pod"})

    old.process.popen.send_signal(signal.SIGTERM)
    await replicas.leader(but_not=old)
    async with Fleet(behind.process.url, ns.name) as fleet:
        await stays(fleet.discover, {"in-pod"}, 2)
    assert "not ready: Its pod" not in behind.process.log


async def test_a_namespace_that_is_no_longer_served_is_dropped_but_stays_stored(ns, supervise):
    other = await Namespace.create(ns.cluster)
    await install_chart(ns, anonymous=True, namespaces=[ns.name, other.name])
    old = supervise(await Pulsegate.from_release(ns))
    await old.ready()
    async with Fleet(old.url, other.name) as fleet:
        await fleet.register("db", lifecycle="Persistent")
    await install_chart(ns, anonymous=True)
    new = supervise(await Pulsegate.from_release(ns))
    await new.ready()
    async with Fleet(new.url, other.name) as fleet:
        assert (await fleet.deregister("db")).status == 404
    old.popen.send_signal(signal.SIGTERM)
    await until(lambda: "ready, leading in epoch 2, with 0 instances" in new.log)
    assert await other.instance("db")
