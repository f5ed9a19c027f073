import asyncio

import aiohttp

from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.nacos import Channel
from sandbox.process import until
from sandbox.replicas import running_replicas
from sandbox.server import Pulsegate, install_chart
from tests.support import BRISK, LASTING, becomes, metric


async def test_beats_and_requests_are_counted_by_protocol(tmp_path, supervise):
    server = supervise(Pulsegate(tmp_path, ["--standalone", "--nacos-port=1"]))
    await server.ready()
    async with (
        Fleet(server.url, "shop") as api,
        Eureka(f"{server.url}/eureka") as eureka,
        Channel(server.nacos_port) as channel,
    ):
        await api.register("a")
        await api.beat("a")
        await api.beat("unknown")
        await eureka.register("b")
        await eureka.on("PUT", "b")
        await eureka.on("PUT", "b")
        await channel.call("ServiceQueryRequest")
    expected = {
        "instances Healthy": 2,
        "instances Preserved": 0,
        "heartbeats_total native": 1,
        "heartbeats_total eureka": 2,
        "requests_total 200 native": 2,
        "requests_total 404 native": 1,
        "requests_total 500 native": 0,
        "requests_total 204 eureka": 1,
        "requests_total 200 nacos-grpc": 1,
        "request_duration_seconds_count PUT native": 3,
        "request_duration_seconds_bucket 5.0 PUT eureka": 2,
    }
    assert expected.items() <= (await server.metrics()).items()
    async with aiohttp.request("GET", f"{server.url}/metrics") as response:
        assert all(
            line.startswith(("#", "pulsegate_")) for line in (await response.text()).splitlines()
        )


async def test_each_way_out_is_counted_once(api, standalone):
    await api.join("stays", 0.5, lease=BRISK)
    await api.register("crashes", lease=BRISK)
    await api.register("leaves")
    await api.deregister("leaves")
    await becomes(metric(standalone, "evictions_total lapsed"), 1)
    expected = {"evictions_total deregistered": 1, "evictions_total pod": 0, "expiries_total": 1}
    assert expected.items() <= (await standalone.metrics()).items()


async def test_labels_stay_bounded_and_keep_the_namespace_in_trouble(standalone):
    for number in range(250):
        async with Fleet(standalone.url, f"calm-{number}") as api:
            await api.register("a", lease=LASTING)
    async with Fleet(standalone.url, "zoo") as api:
        await api.join("renews", 0.5, lease=BRISK)
        for name in "abc":
            await api.register(name, lease=BRISK)
        await becomes(metric(standalone, "namespace_preserved_instances zoo"), 3)
        await becomes(metric(standalone, "namespace_renewing_ratio zoo"), 0.25)
    assert (
        sum(name.startswith("namespace_instances ") for name in await standalone.metrics()) == 200
    )


async def test_a_stall_is_counted(standalone):
    before = (await standalone.metrics())["loop_stalls_total"]
    standalone.freeze()
    await asyncio.sleep(1)
    standalone.thaw()
    await above(standalone, "loop_stalls_total", before)


async def above(server, name, floor):
    async def check():
        return (await server.metrics())[name] > floor

    await until(check)


async def test_leadership_lag_and_a_lost_api_server_show(ns):
    await install_chart(ns, anonymous=True)
    async with running_replicas(ns, 2) as replicas:
        leader, follower = await replicas.leader(), await replicas.follower()
        await becomes(metric(leader.process, "followers"), 1)
        assert [(await each.process.metrics())["leader"] for each in (leader, follower)] == [1, 0]
        with replicas.cut_from_peers(follower):
            await above(follower.process, "follower_lag_seconds", 1)
        await replicas.ready()

        leader = await replicas.leader()
        with replicas.cut_from_api(*replicas.members):
            async with Fleet(leader.process.url, ns.name) as fleet:
                await fleet.register("a", lease=LASTING)
            await above(leader.process, "writes_total failed", 0)
            await above(leader.process, "write_queue_age_seconds", 3)
            await above(leader.process, "watch_age_seconds ServiceInstance", 3)
        await becomes(metric(leader.process, "write_queue_age_seconds"), 0)

        async def heard():
            return (await leader.process.metrics())["watch_age_seconds ServiceInstance"] < 3

        await until(heard, 90)
