"""Replication, with a peer that is played by hand. tests/interop has the real one."""

import asyncio
import subprocess
import sys

import pytest
from aiohttp import web

from sandbox.eureka import Eureka, record
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import free_port, until
from sandbox.replicas import running_replicas
from sandbox.server import Pulsegate, install_chart
from tests.support import (
    BRISK,
    LASTING,
    OPEN,
    PENDING,
    becomes,
    field,
    gate,
    metric,
    standing,
    stays,
)

REVISION = 1_700_000_000_000


class Peer:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/eureka"
        self.heard, self.records, self.logins = [], [], set()
        self.status = 200
        self.awake = asyncio.Event()
        self.awake.set()

    async def handle(self, request):
        self.logins.add(request.headers.get("Authorization"))
        if request.method == "GET":
            return web.json_response(
                {"applications": {"application": [{"instance": self.records}]}}
            )
        items = (await request.json())["replicationList"]
        await self.awake.wait()
        if self.status == 200:
            self.heard += [(item["action"], item["id"]) for item in items]
        return web.json_response(
            {"responseList": [{"statusCode": 200}] * len(items)}, status=self.status
        )

    async def hears(self, *expected):
        """Just these, since it was last asked."""
        await until(lambda: len(self.heard) >= len(expected))
        await asyncio.sleep(0.4)
        heard, self.heard = self.heard, []
        assert heard == list(expected)


@pytest.fixture
async def peer():
    peer = Peer()
    runner = web.ServerRunner(web.Server(peer.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", peer.port).start()
    yield peer
    await runner.cleanup()


@pytest.fixture
async def server(peer, tmp_path, supervise):
    url = peer.url.replace("//", "//me:p%40ss@")
    server = supervise(
        Pulsegate(
            tmp_path, ["--standalone", "--share=default,shop"], PULSEGATE_EUREKA_PEER=url + "/"
        )
    )
    await server.ready()
    return server


@pytest.fixture
async def shop(server):
    async with Eureka(f"{server.url}/namespaces/shop/eureka") as client:
        yield client


def item(action, name="a", revision=REVISION, **fields):
    head = {"action": action, "appName": "ORDERS", "id": name, "lastDirtyTimestamp": revision}
    if action == "Register":
        return head | {"instanceInfo": record(name, lastDirtyTimestamp=str(revision), **fields)}
    return head | fields


async def send(client, *items):
    headers = {"DiscoveryIdentity-Id": "203.0.113.50"}
    body = {"replicationList": items}
    answer = await client.call("POST", "/peerreplication/batch/", json=body, headers=headers)
    return (
        [each["statusCode"] for each in answer.body["responseList"]]
        if answer.status == 200
        else answer.status
    )


async def copies(client):
    return {
        each["id"]: each["peer"]
        for each in (await client.call("GET", "/peerreplication/copies")).body["copies"]
    }


async def places(server):
    """The namespace of each instance that the own API finds."""
    async with Fleet(server.url, "shop") as api:
        return ["default" if "/" in name else "shop" for name in await api.discover()]


async def test_nothing_is_echoed(peer, shop):
    await shop.register("ours")
    await peer.hears(("Register", "ours"))
    assert await send(
        shop,
        item("Heartbeat"),
        item("Register"),
        item("Heartbeat"),
        item("Heartbeat", revision=REVISION + 1),
        item("Heartbeat", revision=REVISION - 1),
        item("StatusUpdate", status="OUT_OF_SERVICE"),
        item("StatusUpdate", "ours", status="DOWN"),
        item("Register", "ours", metadata={"team": "blue"}),
    ) == [404, 200, 200, 404, 409, 200, 200, 200]
    assert await shop.statuses() == {"a": "OUT_OF_SERVICE", "ours": "DOWN"}
    assert await copies(shop) == {"a": "203.0.113.50"}
    assert await send(shop, item("Cancel"), item("Cancel")) == [200, 404]
    await peer.hears()
    assert peer.logins == {"Basic bWU6cEBzcw=="}


async def test_a_move_and_a_move_back_leave_one_instance(peer, server, shop):
    await send(shop, item("Register", overriddenStatus="OUT_OF_SERVICE", status="OUT_OF_SERVICE"))
    assert (await shop.on("PUT", "a")).status == 404
    # Its new host's clock is behind.
    await shop.register("a", lastDirtyTimestamp=str(REVISION - 5))
    assert (await shop.statuses(), await copies(shop)) == ({"a": "OUT_OF_SERVICE"}, {})
    await shop.on("DELETE", "a", "/status")
    assert await places(server) == ["shop"]

    late = [item(action, revision=REVISION - 9) for action in ("Register", "Heartbeat", "Cancel")]
    assert await send(shop, *late) == [200, 409, 200]
    assert await places(server) == ["shop"]
    await send(shop, item("Register", revision=REVISION + 1))
    assert await places(server) == ["default"]
    await asyncio.sleep(0.4)
    assert ("Cancel", "a") not in peer.heard


async def test_one_that_changes_sides_without_a_restart_is_followed(peer, shop):
    await shop.register("a")
    await peer.hears(("Register", "a"))
    assert await send(shop, item("Heartbeat"), item("Heartbeat")) == [200, 200]
    assert list(await copies(shop)) == ["a"]
    await peer.hears()
    assert (await shop.on("PUT", "a")).status == 404
    await shop.register("a")
    assert await copies(shop) == {}


async def test_an_override_whose_update_was_lost_is_taken_from_two_beats(shop):
    await send(shop, item("Register"))
    for word, before, after in (("DOWN", "UP", "DOWN"), ("", "DOWN", "UP")):
        for status in (before, after):
            await send(shop, item("Heartbeat", overriddenStatus=word))
            assert await shop.statuses() == {"a": status}


async def test_we_beat_only_as_often_as_the_instance_and_cancel_only_our_own(peer, server, shop):
    brisk = {"renewalIntervalInSecs": 1, "durationInSecs": 3}
    await send(shop, item("Register", "theirs", leaseInfo=brisk))
    await shop.register("ours", leaseInfo=brisk)
    await peer.hears(("Register", "ours"))
    for _ in range(3):
        await shop.on("PUT", "ours")
        await peer.hears(("Heartbeat", "ours"))
    await peer.hears(("Cancel", "ours"))
    assert await shop.statuses() == {}


async def test_our_record_of_a_death_does_not_hide_an_older_copy_that_lives(shop):
    await shop.register("b")
    await shop.register("a", leaseInfo={"renewalIntervalInSecs": 1, "durationInSecs": 2})
    await becomes(shop.statuses, {"b": "UP"})
    older = [item(action, revision=REVISION - 1) for action in ("Heartbeat", "Register")]
    assert await send(shop, *older) == [404, 200]
    assert await shop.statuses() == {"a": "UP", "b": "UP"}


@pytest.mark.parametrize("values", [{"anonymous": True}])
async def test_a_declared_instance_that_beats_to_eureka_is_one_through_a_restart(ns, operator):
    await ns.declare("declared", instanceId="a", lease=LASTING)
    await becomes(standing(ns, "declared"), PENDING)
    async with Eureka(f"{operator.url}/eureka") as client:
        await send(client, item("Register"))
        await becomes(field(ns, "declared", "status", "reportedPeer"), "203.0.113.50")
        operator.stop()
        operator.start()
        await operator.ready()
        assert list(await copies(client)) == ["a"]
        assert await send(client, item("Heartbeat"), item("Register"), item("Heartbeat")) == [
            404,
            200,
            200,
        ]
        await send(client, item("StatusUpdate", status="OUT_OF_SERVICE"))
        assert await client.statuses() == {"a": "OUT_OF_SERVICE"}
        await send(client, item("Cancel"))
        assert (await client.on("PUT", "a")).status == 200
    assert list(await ns.phases()) == ["declared"]


async def test_the_preserved_are_neither_beaten_for_nor_cancelled(peer, server):
    async with Fleet(server.url, "shop") as api:
        for name in "abc":
            await api.register(name, lease=BRISK)
        await peer.hears(*[("Register", name) for name in "abc"])
        await becomes(metric(server, "instances Preserved"), 3)
        await peer.hears()


@pytest.mark.parametrize("fault", ["slow", "down"])
async def test_an_absent_peer_is_owed_one_entry_an_instance_and_no_stale_beat(peer, server, fault):
    async with Fleet(server.url, "shop") as api:
        await api.join("lives", 0.5, lease=BRISK)
        await api.register("dies", lease=BRISK | {"evictAfterSeconds": 60})
        await until(lambda: ("Register", "dies") in peer.heard)
        peer.status = 503
        if fault == "slow":
            peer.awake.clear()
        for _ in range(300):
            assert (await api.beat("dies")).status == 200
        await becomes(metric(server, f"eureka_peer_up http://127.0.0.1:{peer.port}"), 0)
        assert await metric(server, f"eureka_peer_waiting http://127.0.0.1:{peer.port}")() <= 2
        await becomes(api.discover, {"lives"})
        peer.awake.set()
        await asyncio.sleep(0.2)
        peer.status, peer.heard = 200, []
        await until(lambda: {("Cancel", "dies"), ("Heartbeat", "lives")} == set(peer.heard))
    assert "p@ss" not in server.log
    assert "p%40ss" not in server.log


async def test_a_bad_item_spoils_no_other(server, shop):
    huge = item("Register", metadata={"a": "x" * 130_000, "b": "x" * 130_000})
    bad = [None, {}, item("Sing"), item("StatusUpdate", status="?"), item("Register", port=[])]
    assert await send(shop, *bad, huge, item("Register", "good")) == [400] * 5 + [413, 200]
    assert "did not take an item" in server.log
    large = [item("Register", f"i{n}", metadata={"a": "x" * 8000}) for n in range(250)]
    assert await send(shop, *large) == [200] * 250
    assert await send(shop, *[{}] * 1001) == 400


def compare(peer, server, *flags):
    command = [sys.executable, "-m", "pulsegate", "compare", "--eureka", peer.url + "/"]
    command += ["--server", server.url, *flags]
    return asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)


async def test_compare_names_what_stands_in_the_way(peer, server, shop):
    await send(shop, item("Register", "copy"))
    for name in ("same", "differs", "new"):
        await shop.register(name)
    peer.records = [record("copy"), record("same", metadata={}), record("differs", status="DOWN")]
    peer.records += [
        record("lost\x1b"),
        record("e", "EUREKA", isCoordinatingDiscoveryServer="true"),
    ]
    at = f"http://127.0.0.1:{peer.port}"
    done = await compare(peer, server)
    assert (done.returncode, done.stdout.splitlines()[:-1]) == (
        1,
        [
            "! ORDERS copy: still beats to Eureka, at 203.0.113.50",
            f"! ORDERS differs: status is UP here, and DOWN at {at}",
            f"! ORDERS lost\\x1b: only at {at}",
            f"  ORDERS new: not at {at}",
            f"  ORDERS same: metadata differs at {at}: management.port, zone",
        ],
    )

    await shop.register("copy")
    peer.records = [record("copy")]
    assert (await compare(peer, server, "--namespace=shop")).returncode == 0
    peer.records = [record("copy", lastDirtyTimestamp=str(REVISION + 1))]
    assert "! ORDERS copy: has registered anew" in (await compare(peer, server)).stdout
    peer.records = 5
    done = await compare(peer, server)
    assert (done.returncode, f"cannot read {at}" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "say which take part"),
        (["--namespace=a", "--namespace=b", "--namespace=c", "--share=b,c"], "--share a,"),
        (["--namespace=a", "--eureka-peer=ftp://me:hidden@127.0.0.1"], "must be a URL"),
    ],
)
async def test_it_refuses_to_start_without_knowing_who_takes_part(tmp_path, keep, flags, words):
    server = keep(Pulsegate(tmp_path, ["--standalone", "--eureka-peer=127.0.0.1:1", *flags]))
    assert await asyncio.to_thread(server.popen.wait, 60) == 1
    assert words in server.log
    assert "hidden" not in server.log


async def test_in_a_cluster_with_credentials_pods_and_a_follower(ns, peer):
    shop = await Namespace.create(ns.cluster)
    both = [ns.name, shop.name]
    await install_chart(
        ns, namespaces=both, credentialNamespaces=both, share=[both], eureka={"peers": [peer.url]}
    )
    marked, plain = (
        await ns.add_login("peer", "peer", "a"),
        await ns.add_login("plain", "plain", "b"),
    )
    tenant = await shop.add_login("peer", "tenant", "c")
    for each in (ns, shop):
        await each.kubectl("label", "secret", "peer", "pulsegate.dev/replication=True")
    await ns.add_pod("neighbour", "127.0.11.2")
    await shop.add_pod("moved", "127.0.11.1")
    peer.records = [record("a", ipAddr="127.0.11.1")]

    async def stored():
        items = [each for one in (ns, shop) for each in (await one.find(one.instances))["items"]]
        return [(each["metadata"]["namespace"], each["spec"].get("peer")) for each in items]

    async with running_replicas(ns, 2) as replicas:
        leader, follower = await replicas.leader(), await replicas.follower()
        url = f"{follower.process.url}/eureka"
        await becomes(stored, [(ns.name, "127.0.0.1")])
        token = {"Authorization": f"Bearer {await ns.token()}"}
        for headers, source in ((plain, None), (tenant, None), (token, None), (None, "127.0.11.2")):
            async with Eureka(url, headers, source) as client:
                assert await send(client, item("Cancel")) == 403

        async with Eureka(url, marked) as old, Eureka(url, source="127.0.11.1") as pod:
            await send(old, item("Register", "b"), item("Cancel", "b"))
            await pod.register("a", ipAddr="127.0.11.1")
            await send(old, item("Cancel"))
            await becomes(stored, [(shop.name, None)])
            await becomes(gate(shop, "moved"), OPEN)
            await stays(pod.statuses, {"a": "UP"}, 1)
            await peer.hears(("Register", "a"))
            await pod.on("PUT", "a")
            await peer.hears(("Heartbeat", "a"))

            # The leader dies without having said that the pod has gone.
            peer.status = 503
            await shop.delete_pod("moved")
            await becomes(old.statuses, {})
            leader.process.stop()
            peer.status = 200
            await peer.hears(("Cancel", "a"))
