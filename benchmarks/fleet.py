"""10,000 instances: arriving at once, at a steady pace beside Eureka, and under too much load."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import uvloop

from benchmarks.eureka import AS_JAVA, PER_APP, fill, instance
from benchmarks.load import request, wrk
from benchmarks.pacing import Call, paced
from benchmarks.staging import Stage, allow_many_files, give_its_core, play, report, serving
from pulsegate.protocols.eureka.catalog import DELTA_WINDOW
from sandbox.cluster import Cluster
from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.java import SpringApp, start_eureka
from sandbox.server import Pulsegate

FLEET, PER_SECOND = 10_000, 167

# As real clients do, until their process ends.
_KEPT_OPEN: list[asyncio.StreamWriter] = []


def register_at_once(port: int, login: dict[str, str]) -> float:
    """Each on a connection of its own, in a process of its own. Returns when it began."""
    headers = login | {"Content-Type": "application/json"}
    posts = [
        request(
            "POST", f"/eureka/apps/{each['app']}", headers, json.dumps({"instance": each})
        ).encode()
        for each in map(instance, range(FLEET))
    ]

    async def register(post: bytes) -> asyncio.StreamWriter:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(post)
        assert b" 204 " in await reader.readline()
        return writer

    async def everyone() -> None:
        _KEPT_OPEN.extend(await asyncio.gather(*map(register, posts)))

    os.nice(10)
    began = time.monotonic()
    uvloop.new_event_loop().run_until_complete(everyone())
    return began


async def burst(stage: Stage) -> None:
    ns, server, login = stage
    cluster, eureka = ns.cluster, f"{server.url}/eureka"
    async with Fleet(server.url, ns.name, login) as fleet:
        await fleet.register("probe", lease={"intervalSeconds": 600})
        beat: Call = ("PUT", f"{fleet.base}/instances/probe/heartbeat", None)
    look: Call = ("GET", f"{cluster.url}{ns.core}/serviceaccounts/default", None)
    async with (
        paced(PER_SECOND, lambda _: beat, login) as beats,
        paced(20, lambda _: beat, login, force_close=True) as fresh,
        paced(PER_SECOND, lambda _: ("GET", f"{eureka}/apps/delta", None), login | AS_JAVA),
        paced(10, lambda _: look, cluster.headers) as api,
    ):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            await asyncio.wrap_future(pool.submit(allow_many_files))
            beats.latencies.clear()
            fresh.latencies.clear()
            began = await asyncio.wrap_future(pool.submit(register_at_once, server.port, login))
            seconds, meanwhile = time.monotonic() - began, beats.since_last_asked()
            reconnecting = fresh.since_last_asked()
        report(f"{FLEET:,} register at once: all discoverable after", f"{seconds:.1f} s")
        report("Heartbeats meanwhile, beside 167 deltas a second", meanwhile)
        report("Those on a new connection", reconnecting)
        await stage.all_stored()
        report("All stored, at the default rate, after", f"{time.monotonic() - began:.0f} s")
        report("Reads of the API server meanwhile", api.since_last_asked())
        report("Heartbeats meanwhile", beats.since_last_asked())
        report("Memory by then", f"{server.megabytes:.0f} MB")
    async with Eureka(eureka, login) as client:
        assert len(await client.statuses()) == FLEET + 1
    assert beats.statuses.keys() == api.statuses.keys() == {200}


def beat(url: str, number: int) -> Call:
    path = "/apps/{app}/{instanceId}?status=UP&lastDirtyTimestamp={lastDirtyTimestamp}"
    return "PUT", url + path.format_map(instance(number % FLEET)), None


def change(url: str, number: int) -> Call:
    each = instance(number * 37 % FLEET, lastDirtyTimestamp=str(time.time_ns() // 10**6))
    return "POST", f"{url}/apps/{each['app']}", {"instance": each}


async def fleets_pace(servers: dict[str, SpringApp | Pulsegate], login: dict[str, str]) -> None:
    """Both at once, so that they share the machine's moods."""
    async with contextlib.AsyncExitStack() as stack:
        paces = [
            await stack.enter_async_context(paced(rate, call, login | AS_JAVA))
            for url in (f"{server.url}/eureka" for server in servers.values())
            for rate, call in (
                (PER_SECOND, partial(beat, url)),
                (PER_SECOND, lambda _, url=url: ("GET", f"{url}/apps/delta", None)),
                (1, partial(change, url)),
            )
        ]
        # For the JVM to warm up, and for deltas to hold what they do in a steady fleet.
        await asyncio.sleep(DELTA_WINDOW + 35)
        before = {name: server.cpu_seconds for name, server in servers.items()}
        await asyncio.sleep(60)
        for name, server in servers.items():
            share = (server.cpu_seconds - before[name]) / 60
            report(f"A fleet's pace: {name}", f"{share:.1%} of a core, {server.megabytes:.0f} MB")
    assert all(pace.statuses.keys() <= {200, 204} for pace in paces)


async def whole_fetches(server: Pulsegate, login: dict[str, str]) -> None:
    url = f"{server.url}/eureka"
    async with (
        paced(PER_SECOND, partial(beat, url), login) as beats,
        paced(10, partial(change, url), login),
        paced(50, lambda _: ("GET", f"{url}/apps", None), login | AS_JAVA),
        paced(5, lambda _: ("GET", f"{url}/apps", None), login | {"Accept-Encoding": "gzip"}),
    ):
        await asyncio.sleep(30)
    report(
        "Heartbeats beside 55 whole registries and 10 changes a second", beats.since_last_asked()
    )


async def overload(stage: Stage) -> None:
    """1,000 more instances beat every 3 s, half of them on a new connection each time."""
    ns, server, login = stage
    size, seconds = 1000, 30
    async with Fleet(server.url, ns.name, login) as fleet:
        for number in range(size):
            await fleet.register(f"brisk-{number}", lease={"intervalSeconds": 3})

    def beats(first: int) -> Callable[[int], Call]:
        path = fleet.base + "/instances/brisk-{}/heartbeat"
        return lambda n: ("PUT", path.format(first + 2 * n % size), None)

    async def ask_twice(name: str, path: str, *, cheap: bool) -> None:
        reads = [request("GET", path.format(n), login | AS_JAVA) for n in range(FLEET // PER_APP)]
        capacity = (await wrk(server.url, reads, 16 if cheap else 4, 3))[0] / 3
        for pace in (kept, fresh):
            pace.latencies.clear()
        if cheap:
            # Only wrk is fast enough, and it waits for each answer. So slowness sheds reads too.
            done, shed = await wrk(server.url, reads, 8000, seconds, 4000 / capacity)
        else:
            read: Call = ("GET", server.url + path.format(1), None)
            async with paced(2 * capacity, lambda _: read, login) as asked:
                await asyncio.sleep(seconds)
            done, shed = asked.statuses.total(), asked.statuses[503]
        report(
            f"Twice the {capacity:,.0f} {name} a second that it can answer",
            f"{(done - shed) / seconds:,.0f} answered and {shed / seconds:,.0f} refused; "
            f"heartbeats {kept.since_last_asked()}; on new connections {fresh.since_last_asked()}; "
            f"{(await server.metrics())['expiries_total']:.0f} expired",
        )

    async with (
        paced(PER_SECOND, beats(0), login) as kept,
        paced(PER_SECOND, beats(1), login, force_close=True) as fresh,
    ):
        await ask_twice("reads of an app", "/eureka/apps/APP-{}", cheap=True)
        await ask_twice("searches", "/?q=pod-{}", cheap=False)
    assert kept.statuses.keys() == fresh.statuses.keys() == {200}


async def main(cluster: Cluster) -> None:
    async with serving(cluster) as stage:
        _, server, login = stage
        await burst(stage)
        await stage.restart(FLEET)
        real = start_eureka(cluster.folder)
        try:
            await real.answers("/eureka/apps")
            await fill(real.url, {}, FLEET)
            give_its_core(real)
            await fleets_pace({"Eureka": real, "pulsegate": server}, login)
        finally:
            real.stop()
        await whole_fetches(server, login)
        await overload(stage)


if __name__ == "__main__":
    play(main)
