"""Whole fleets on a real API server. The server under test has one core to itself."""

import asyncio
import contextlib
import json
import os
import resource
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import psutil
import uvloop

from benchmarks.control_plane import report
from benchmarks.eureka import AS_JAVA, PER_APP, fill, instance
from benchmarks.load import request, wrk
from benchmarks.pacing import Call, paced
from pulsegate.client import Client
from pulsegate.protocols.eureka.catalog import DELTA_WINDOW
from sandbox.cluster import Cluster, running_cluster
from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.java import start_eureka
from sandbox.namespace import Namespace
from sandbox.process import Process, until
from sandbox.server import Pulsegate, install_chart, install_crds

FLEET, LARGE_FLEET, PER_SECOND = 10_000, 50_000, 167
USERNAME, PASSWORD = "bench", "a password of some length"
SERVER_CORE, *OTHER_CORES = sorted(os.sched_getaffinity(0))


def give_its_core(server: Process) -> None:
    for thread in psutil.Process(server.popen.pid).threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {SERVER_CORE})


@contextlib.asynccontextmanager
async def serving(
    cluster: Cluster, **values: object
) -> AsyncIterator[tuple[Namespace, Pulsegate, dict[str, str]]]:
    ns = await Namespace.create(cluster)
    login = await ns.add_login("login", USERNAME, PASSWORD)
    await ns.kubectl("apply", "-f-", stdin=json.dumps(NO_PRESERVATION))
    await install_chart(ns, **values)
    server = await Pulsegate.from_release(ns)
    try:
        await server.ready()
        give_its_core(server)
        yield ns, server, login
    finally:
        server.stop()


# It would hide a false expiry.
NO_PRESERVATION = {
    "apiVersion": "pulsegate.dev/v1alpha1",
    "kind": "ServiceRegistry",
    "metadata": {"name": "default"},
    "spec": {"selfPreservation": {"enabled": False}},
}


def expired(server: Pulsegate) -> int:
    return server.log.count(" is Unhealthy")


async def all_stored(server: Pulsegate) -> None:
    async def idle() -> bool:
        await asyncio.sleep(2)
        async with Eureka(server.url) as client:
            return (
                b"pulsegate_write_queue_age_seconds 0."
                in (await client.call("GET", "/metrics")).body
            )

    await until(idle, timeout=1800)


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
        for writer in await asyncio.gather(*map(register, posts)):
            writer.close()

    os.nice(10)
    began = time.monotonic()
    uvloop.run(everyone())
    return began


async def burst(ns: Namespace, server: Pulsegate, login: dict[str, str]) -> None:
    cluster, eureka = ns.cluster, f"{server.url}/eureka"
    async with Fleet(server.url, ns.name, login) as fleet:
        await fleet.register("probe", lease={"intervalSeconds": 600})
        beat: Call = ("PUT", f"{fleet.base}/instances/probe/heartbeat", None)
    look: Call = ("GET", f"{cluster.url}{ns.core}/serviceaccounts/default", None)
    async with (
        paced(PER_SECOND, lambda _: beat, login) as beats,
        paced(PER_SECOND, lambda _: ("GET", f"{eureka}/apps/delta", None), login | AS_JAVA),
        paced(10, lambda _: look, cluster.headers) as api,
    ):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            await asyncio.wrap_future(pool.submit(allow_many_files))
            beats.latencies.clear()
            began = await asyncio.wrap_future(pool.submit(register_at_once, server.port, login))
            seconds, meanwhile = time.monotonic() - began, beats.since_last_asked()
        report(f"{FLEET:,} register at once: all discoverable after", f"{seconds:.1f} s")
        report("Heartbeats meanwhile, beside 167 deltas a second", meanwhile)
        await all_stored(server)
        report("All stored, at the default rate, after", f"{time.monotonic() - began:.0f} s")
        report("Reads of the API server meanwhile", api.since_last_asked())
        report("Heartbeats meanwhile", beats.since_last_asked())
    async with Eureka(eureka, login) as client:
        assert len(await client.statuses()) == FLEET + 1
    assert beats.statuses.keys() == api.statuses.keys() == {200}


def beat(url: str, number: int) -> Call:
    path = "/apps/{app}/{instanceId}?status=UP&lastDirtyTimestamp={lastDirtyTimestamp}"
    return "PUT", url + path.format_map(instance(number % FLEET)), None


def change(url: str, number: int) -> Call:
    each = instance(number * 37 % FLEET, lastDirtyTimestamp=str(time.time_ns() // 10**6))
    return "POST", f"{url}/apps/{each['app']}", {"instance": each}


async def fleets_pace(servers: dict[str, Process], urls: list[str], login: dict[str, str]) -> None:
    """Both at once, so that they share the machine's moods."""
    async with contextlib.AsyncExitStack() as stack:
        paces = [
            await stack.enter_async_context(paced(rate, call, login | AS_JAVA))
            for url in urls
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


async def overload(ns: Namespace, server: Pulsegate, login: dict[str, str]) -> None:
    """Each whole registry follows a change, so it is dear enough for one core to ask too much."""
    size, seconds, url = 1000, 40, f"{server.url}/eureka"
    async with Fleet(server.url, ns.name, login) as fleet:
        for number in range(size):
            await fleet.register(f"brisk-{number}", lease={"intervalSeconds": 3})
        base = fleet.base

    def beats(first: int) -> Callable[[int], Call]:
        return lambda n: ("PUT", f"{base}/instances/brisk-{first + 2 * n % size}/heartbeat", None)

    reads = [request("GET", f"/?q=pod-{number}", login) for number in range(10)]
    async with (
        paced(PER_SECOND, beats(0), login) as kept,
        paced(PER_SECOND, beats(1), login, force_close=True) as fresh,
    ):
        for name, path in (("apps", "/eureka/apps/APP-{}"), ("searches", "/?q=pod-{}")):
            reads = [
                request("GET", path.format(n), login | AS_JAVA) for n in range(FLEET // PER_APP)
            ]
            capacity = (await wrk(server.url, reads, 16, 3))[0] / 3
            kept.latencies.clear()
            fresh.latencies.clear()
            if capacity < 1000:
                read: Call = ("GET", url.removesuffix("/eureka") + path.format(1), None)
                async with paced(2 * capacity, lambda _, read=read: read, login) as asked:  # type: ignore[misc]
                    await asyncio.sleep(seconds)
                done, shed = asked.statuses.total(), asked.statuses[503]
            else:
                done, shed = await wrk(server.url, reads, 8000, seconds, 4000 / capacity)
            report(
                f"Twice the {capacity:,.0f} {name} a second that it can answer",
                f"{(done - shed) / seconds:,.0f} a second answered, {shed / seconds:,.0f} refused; "
                f"heartbeats {kept.since_last_asked()}, and on new connections "
                f"{fresh.since_last_asked()}; {expired(server)} expired",
            )
    assert kept.statuses.keys() == fresh.statuses.keys() == {200}


async def ten_thousand(cluster: Cluster) -> None:
    async with serving(cluster) as (ns, server, login):
        await burst(ns, server, login)
        await restart(server, FLEET)
        os.sched_setaffinity(0, {SERVER_CORE, *OTHER_CORES})
        real = start_eureka(cluster.folder)
        os.sched_setaffinity(0, OTHER_CORES)
        try:
            await real.answers("/eureka/apps")
            await fill(real.url, {}, FLEET)
            give_its_core(real)
            urls = [f"{real.url}/eureka", f"{server.url}/eureka"]
            await fleets_pace({"Eureka": real, "pulsegate": server}, urls, login)
        finally:
            real.stop()
        await whole_fetches(server, login)
        await overload(ns, server, login)


async def timed(what: str, doing: Awaitable[object]) -> None:
    started = time.monotonic()
    await doing
    report(what, f"{time.monotonic() - started:.2f} s")


async def fifty_thousand(cluster: Cluster) -> None:
    """They beat from the start, all through being stored."""
    async with serving(cluster, writeRate=1000) as (ns, server, login):
        headers = login | {"Content-Type": "application/json"}
        lease = {"renewalIntervalInSecs": 5, "durationInSecs": 15}
        records = [instance(number, leaseInfo=lease) for number in range(LARGE_FLEET)]
        posts = [
            request("POST", f"/eureka/apps/{each['app']}", headers, json.dumps({"instance": each}))
            for each in records
        ]
        beats = [
            request("PUT", "/eureka/apps/{app}/{instanceId}".format_map(each), login)
            for each in records
        ]
        beating = []
        for start in range(0, LARGE_FLEET, FLEET):
            await wrk(server.url, posts[start : start + FLEET], 16, 4)
            # 100 connections that each pause for just under 50 ms send 2,000 a second.
            beating.append(
                asyncio.create_task(wrk(server.url, beats[start : start + FLEET], 100, 3600, 0.047))
            )
        try:
            await timed(
                f"Storing {LARGE_FLEET:,}, as fast as the API server can", all_stored(server)
            )
            async with Eureka(f"{server.url}/eureka", login) as client:
                assert len(await client.statuses()) == LARGE_FLEET
                first, cpu = await _beats(server), server.cpu_seconds
                await asyncio.sleep(30)
                rate, share = (await _beats(server) - first) / 30, (server.cpu_seconds - cpu) / 30
            what = f"{LARGE_FLEET:,} instances, {rate:,.0f} beats a second"
            peak = _peak_megabytes(server)
            report(what, f"{expired(server)} expired; {share:.0%} of a core; at most {peak:.0f} MB")
            await timed("`kubectl get` of all", ns.kubectl("get", "si"))
            await timed(
                "`kubectl get` of one service",
                ns.kubectl("get", "si", "--field-selector=spec.service=app-7"),
            )
            async with Client(
                server.url, namespace=ns.name, username=USERNAME, password=PASSWORD
            ) as own:
                await timed("The client's first view of a service", own.view("app-7"))
            await restart(server, LARGE_FLEET)
        finally:
            for task in beating:
                task.cancel()


async def restart(server: Pulsegate, size: int) -> None:
    server.stop()
    server.start()
    give_its_core(server)
    await timed(f"Ready after a SIGKILL, with {size:,} stored", server.ready())


async def _beats(server: Pulsegate) -> float:
    async with Eureka(server.url) as client:
        text = (await client.call("GET", "/metrics")).body.decode()
    return float(text.partition('heartbeats_total{protocol="eureka"} ')[2].split()[0])


def _peak_megabytes(server: Process) -> float:
    with open(f"/proc/{server.popen.pid}/status") as status:  # noqa: PTH123
        return int(status.read().partition("VmHWM:")[2].split()[0]) / 1000


def allow_many_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


SCENES = {"10000": ten_thousand, "50000": fifty_thousand}


async def main(cluster: Cluster, name: str) -> None:
    await install_crds(cluster)
    await SCENES[name](cluster)


if __name__ == "__main__":
    allow_many_files()
    os.sched_setaffinity(0, OTHER_CORES)
    for name in sys.argv[1:] or SCENES:
        with running_cluster() as cluster:
            uvloop.run(main(cluster, name))
