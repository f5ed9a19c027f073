"""Beside real Eureka servers."""

import asyncio

import pytest

from sandbox.eureka import Eureka, record
from sandbox.fleet import Fleet
from sandbox.java import start_eureka
from sandbox.migration import Migration
from sandbox.namespace import Namespace
from sandbox.process import free_port
from sandbox.server import Pulsegate
from tests.interop.clients import ODD_METADATA, add
from tests.support import becomes, stays


async def test_the_guide_from_joining_to_switching_off(ns):
    migration = Migration(ns, await Namespace.create(ns.cluster))
    await migration.play()
    print(migration.calls, set(migration.renewals), *migration.comparisons.values(), sep="\n")

    assert migration.calls.keys() == {"succeeded"}
    assert all(renewals > threshold for renewals, threshold in migration.renewals)
    (joined, _), (back, waiting), (moved, verdict) = migration.comparisons.values()
    assert (joined, back, moved) == (1, 1, 0)
    assert "! ORDERS orders-1: still beats to Eureka, at 127.0." in waiting
    assert "orders-2" not in waiting
    assert "Safe to switch" in verdict
    for process in migration.replicas.processes:
        assert "Traceback" not in process.log
        assert "peer-secret" not in process.log


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """An Eureka server that replicates to `real.peer_port`."""
    port = free_port()
    properties = {
        "eureka.instance.hostname": "127.0.10.3",
        "eureka.client.service-url.defaultZone": f"http://127.0.0.1:{port}/eureka/",
        "eureka.server.use-read-only-response-cache": "false",
    }
    server = start_eureka(tmp_path_factory.mktemp("eureka"), properties)
    server.peer_port = port
    asyncio.run(server.answers("/eureka/apps"))
    yield server
    server.stop()


@pytest.fixture
async def old(real):
    async with Eureka(f"{real.url}/eureka") as client:
        yield client


@pytest.fixture
def start(real, tmp_path, supervise):
    async def start():
        flags = ["--standalone", "--share=default,shop", f"--eureka-peer={real.url}"]
        server = supervise(Pulsegate(tmp_path, flags, port=real.peer_port))
        await server.ready()
        return server

    return start


@pytest.fixture
async def server(start):
    return await start()


@pytest.fixture
async def new(server):
    async with Eureka(f"{server.url}/namespaces/shop/eureka") as client:
        yield client


def shown(client, instance_id, *fields):
    async def read():
        answer = await client.on("GET", instance_id)
        return [answer.body["instance"][name] for name in fields] if answer.status == 200 else None

    return read


async def test_the_start_up_copy_takes_theirs_but_not_our_own_leftovers(old, start):
    await old.register("theirs")
    await old.on("PUT", "theirs", "/status?value=OUT_OF_SERVICE")
    for life in range(2):
        server = await start()
        async with Eureka(f"{server.url}/eureka") as new:
            await becomes(shown(new, "theirs", "overriddenStatus"), ["OUT_OF_SERVICE"])
            if life == 0:
                await new.register("leftover")
                await becomes(shown(old, "leftover", "status"), ["UP"])
            else:
                await stays(shown(new, "leftover", "status"), None, 1)
        server.stop()


@pytest.mark.parametrize("home", ["old", "new"])
@pytest.mark.parametrize("told", ["old", "new"])
async def test_overrides_and_metadata_reach_both_from_either(old, server, home, told):
    name = f"{home}-{told}"
    async with Eureka(f"{server.url}/eureka") as new:
        home, told = ({"old": old, "new": new}[side] for side in (home, told))

        async def both_show(field, value):
            for side in (old, new):
                await becomes(shown(side, name, field), [value])

        await home.register(name, metadata={"zone": "a"})
        await both_show("status", "UP")
        await told.on("PUT", name, "/status?value=OUT_OF_SERVICE")
        await both_show("status", "OUT_OF_SERVICE")
        await told.on("DELETE", name, "/status?value=UP")
        await both_show("status", "UP")
        await told.on("PUT", name, "/metadata?team=blue")
        await both_show("metadata", {"zone": "a", "team": "blue"})
        await home.on("DELETE", name)
        for side in (old, new):
            await becomes(shown(side, name, "status"), None)


async def test_a_404_and_a_409_from_eureka_are_followed(old, new):
    as_a_peer = {"headers": {"x-netflix-discovery-replication": "true"}}
    await new.register("ours")
    await becomes(shown(old, "ours", "status"), ["UP"])
    await old.call("DELETE", "/apps/ORDERS/ours", **as_a_peer)
    await new.on("PUT", "ours")
    await becomes(shown(old, "ours", "status"), ["UP"])

    newer = record("ours", hostName="newer.example", lastDirtyTimestamp="1800000000000")
    await old.call("POST", "/apps/ORDERS", json={"instance": newer}, **as_a_peer)
    await new.on("PUT", "ours")
    await becomes(shown(new, "ours", "hostName"), ["newer.example"])
    assert (await new.on("PUT", "ours")).status == 200


async def test_a_move_to_a_host_whose_clock_is_behind_shows_the_new_address(old, new):
    await old.register("skewed", ipAddr="203.0.113.1")
    await becomes(shown(new, "skewed", "ipAddr"), ["203.0.113.1"])
    await new.register("skewed", ipAddr="203.0.113.2", lastDirtyTimestamp="1600000000000")
    await asyncio.sleep(0.5)
    await new.on("PUT", "skewed")
    for side in (old, new):
        await becomes(shown(side, "skewed", "ipAddr"), ["203.0.113.2"])


@pytest.mark.parametrize("how", ["while silent", "by registering anew"])
async def test_an_override_that_is_dropped_is_dropped_at_eureka(old, new, how):
    name, lease = how.replace(" ", "-"), {"renewalIntervalInSecs": 1, "durationInSecs": 6}
    await new.register(name, leaseInfo=lease)
    await new.on("PUT", name, "/status?value=OUT_OF_SERVICE")
    await becomes(shown(old, name, "status"), ["OUT_OF_SERVICE"])
    if how == "while silent":
        await asyncio.sleep(3.2)
        await new.on("DELETE", name, "/status")
        await asyncio.sleep(0.3)
    else:
        await new.on("DELETE", name)
    await new.register(name, leaseInfo=lease)
    await becomes(shown(old, name, "status"), ["UP"])


async def test_eureka_follows_our_404_and_409(real, old, server, new):
    as_a_peer = {"headers": {"x-netflix-discovery-replication": "true"}}
    await old.call("POST", "/apps/ORDERS", json={"instance": record("unknown")}, **as_a_peer)
    await old.on("PUT", "unknown")
    await becomes(shown(new, "unknown", "status"), ["UP"])

    newer = record("unknown", hostName="newer.example", lastDirtyTimestamp="1800000000000")
    item = {"action": "Register", "appName": "ORDERS", "id": "unknown", "instanceInfo": newer}
    await new.call("POST", "/peerreplication/batch", json={"replicationList": [item]})
    await old.on("PUT", "unknown")
    await becomes(shown(old, "unknown", "hostName"), ["newer.example"])


async def test_an_instance_of_the_own_api_is_found_at_eureka_however_odd(old, server):
    async with Fleet(server.url, "shop") as api, Fleet(server.url, "unshared") as other:
        await add(other, "private")
        await add(api, "native", metadata=ODD_METADATA)
        await becomes(shown(old, "native", "ipAddr", "vipAddress"), ["203.0.113.9", "orders"])
        assert "private" not in await old.statuses()
        await api.deregister("native")
        await becomes(shown(old, "native", "status"), None)
