"""50,000 instances that beat every 5 s, from the start and all through being stored."""

import asyncio
import json
from pathlib import Path

from benchmarks.eureka import instance
from benchmarks.load import request, wrk
from benchmarks.pacing import paced
from benchmarks.staging import PASSWORD, USERNAME, Stage, play, report, serving, timed
from pulsegate.client import Client
from sandbox.cluster import Cluster

SIZE, GROUP = 50_000, 5000
LEASE = {"renewalIntervalInSecs": 5, "durationInSecs": 15}
PATH = "/eureka/apps/{app}/{instanceId}"


async def join(stage: Stage, first: int) -> asyncio.Task[object]:
    records = [instance(number, leaseInfo=LEASE) for number in range(first, first + GROUP)]
    posts = [
        request("POST", f"/eureka/apps/{each['app']}", stage.login, json.dumps({"instance": each}))
        for each in records
    ]
    while (done := int((await stage.server.metrics())["instances Healthy"]) - first) < GROUP:
        # The last few may have overtaken one another.
        await wrk(stage.server.url, posts[max(0, done - 50) :], 16, 1)
    beats = [request("PUT", PATH.format_map(each), stage.login) for each in records]
    # 50 connections that each pause for just under 50 ms send 1,000 a second.
    return asyncio.create_task(wrk(stage.server.url, beats, 50, 3600, 0.047))


async def watch(stage: Stage, what: str) -> None:
    server, url = stage.server, stage.server.url + PATH.format_map(instance(0))
    before, cpu = await server.metrics(), server.cpu_seconds
    async with paced(50, lambda _: ("PUT", url, None), stage.login) as probe:
        await asyncio.sleep(30)
    share, after = (server.cpu_seconds - cpu) / 30, await server.metrics()
    rate = (after["heartbeats_total eureka"] - before["heartbeats_total eureka"]) / 30
    assert after["instances Healthy"] + after["instances Preserved"] == SIZE
    report(
        f"{what}: {rate:,.0f} beats a second",
        f"{after['expiries_total']:.0f} expired, {after['instances Preserved']:,.0f} preserved; "
        f"{share:.0%} of a core; heartbeats {probe.since_last_asked()}",
    )


async def all_beat(cluster: Cluster) -> None:
    async with serving(cluster, writeRate=1000) as stage:
        ns, server, _ = stage
        beating = [await join(stage, first) for first in range(0, SIZE, GROUP)]
        await timed("All stored, as fast as the API server can, after", stage.all_stored())
        await watch(stage, "All beat")
        await timed("`kubectl get` of all", ns.kubectl("get", "si"))
        await timed(
            "`kubectl get` of a service",
            ns.kubectl("get", "si", "--field-selector=spec.service=app-7"),
        )
        async with Client(
            server.url, namespace=ns.name, username=USERNAME, password=PASSWORD
        ) as own:
            await timed("The client's first view of a service", own.view("app-7"))

        peak = Path(f"/proc/{server.popen.pid}/status").read_text().partition("VmHWM:")[2]
        report("The most memory at any time", f"{int(peak.split()[0]) * 1024 / 1e6:.0f} MB")
        for task in beating:
            task.cancel()
        await stage.restart(SIZE)


async def half_fall_silent(cluster: Cluster) -> None:
    """At the default rate of writes, which are under way all the while."""
    async with serving(cluster) as stage:
        await stage.set_preservation(True)
        beating = [await join(stage, first) for first in range(0, SIZE, GROUP)]
        await asyncio.sleep(5)
        for task in beating[len(beating) // 2 :]:
            task.cancel()
        await asyncio.sleep(20)
        await watch(stage, "Half fall silent")
        for task in beating:
            task.cancel()


if __name__ == "__main__":
    play(all_beat)
    play(half_fall_silent)
