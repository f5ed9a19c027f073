"""The operator on a real API server: how late it is, how it restarts, and what it costs at rest."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

import aiohttp

from benchmarks.staging import report
from pulsegate.registry.spec import LeaseSpec
from sandbox.cluster import Cluster, running_cluster
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import Pulsegate, install_chart, install_crds

TERMS = LeaseSpec().terms


class Stage(NamedTuple):
    ns: Namespace
    server: Pulsegate
    fleet: Fleet

    async def grow(self, numbers: range) -> None:
        for number in numbers:
            self.fleet.headers[f"i{number}"] = {"Authorization": f"Bearer {await self.ns.token()}"}
            await self.fleet.join(f"i{number}", TERMS.interval)
        await self.ns.all_healthy(numbers.stop)

    def calls(self, resource: str) -> int:
        resources = (
            write["objectRef"]["resource"] for write in self.ns.cluster.writes(self.ns.name)
        )
        return sum(written == resource for written in resources)


@contextlib.asynccontextmanager
async def staged(cluster: Cluster) -> AsyncIterator[Stage]:
    ns = await Namespace.create(cluster)
    await install_chart(ns)
    server = await Pulsegate.from_release(ns)
    try:
        await server.ready()
        headers = {"Authorization": f"Bearer {await ns.token()}"}
        async with Fleet(server.url, ns.name, headers) as fleet:
            yield Stage(ns, server, fleet)
    finally:
        server.stop()


@contextlib.asynccontextmanager
async def kubectl_watch(ns: Namespace) -> AsyncIterator[dict[tuple[str, str], float]]:
    """When `kubectl get -w` first showed each name in each phase. A deletion counts as Evicted."""
    kubectl = await asyncio.create_subprocess_exec(
        *("kubectl", "-n", ns.name, "get", "si", "--watch-only", "--output-watch-events"),
        env=ns.cluster.env,
        stdout=asyncio.subprocess.PIPE,
    )
    shown: dict[tuple[str, str], float] = {}

    async def read() -> None:
        assert kubectl.stdout
        async for line in kubectl.stdout:
            event, name, *words = line.decode().split()
            for word in ["Evicted"] if event == "DELETED" else words:
                shown.setdefault((name, word), time.monotonic())

    reader = asyncio.create_task(read())
    await asyncio.sleep(2)
    try:
        yield shown
    finally:
        kubectl.kill()
        await reader
        await kubectl.wait()


async def lone_crashes(stage: Stage) -> str:
    """An applied and a registered instance are each heard once."""
    ns, _, fleet = stage
    async with kubectl_watch(ns) as shown:
        applied = time.monotonic()
        await ns.declare("applied")
        await until(lambda: ("applied", "Pending") in shown)
        await fleet.beat("applied")
        await fleet.register("registered")
        await until(lambda: {("applied", "Evicted"), ("registered", "Evicted")} <= shown.keys())
    deadlines = {"Healthy": 0, "Unhealthy": TERMS.expiry, "Evicted": TERMS.evict_after}
    late = [
        shown[name, phase] - fleet.last_beat[name] - deadline
        for name in ("applied", "registered")
        for phase, deadline in deadlines.items()
    ]
    await ns.kubectl("delete", "si", "applied")
    return f"{max(shown['applied', 'Pending'] - applied, *late):.2f} s"


async def partition(stage: Stage) -> str:
    """Half of 40 are cut off. Then pods end, on both sides of the cut."""
    ns, _, fleet = stage
    names = [f"i{number}" for number in range(40)]
    for name in names:
        await ns.add_pod(name)
        await fleet.join(name, TERMS.interval, podRef={"name": name})
    await ns.all_healthy(40)
    fleet.silence(*names[:20])
    await asyncio.sleep(TERMS.evict_after + 5)
    assert await fleet.discover() == set(names)

    delays = []
    for name, grace_seconds in [("i0", 0), ("i1", 30), ("i38", 0), ("i39", 30)]:
        started = time.monotonic()
        await ns.delete_pod(name, grace_seconds)
        while name in await fleet.discover():
            await asyncio.sleep(0.002)
        delays.append(time.monotonic() - started)
    return f"{max(delays):.2f} s"


async def restart(stage: Stage, size: int) -> str:
    _, server, fleet = stage
    logged = len(server.log)
    server.stop()
    killed = time.monotonic()
    server.start()
    lists: list[tuple[float, int]] = []
    while time.monotonic() - killed < 2 * TERMS.evict_after:
        with contextlib.suppress(aiohttp.ClientError):
            answer = await fleet.call("GET", "/services/orders")
            if answer.status == 200:
                lists.append((time.monotonic(), len(answer.body["instances"])))
        await asyncio.sleep(0.05)
    partial = sum(length != size for _, length in lists)
    hidden = server.log[logged:].count("not ready: No heartbeat") + len(fleet.forgotten)
    return (
        f"serves after {lists[0][0] - killed:.1f} s; {partial} of {len(lists)} lists partial; "
        f"{hidden} instances hidden or evicted"
    )


async def at_rest(stage: Stage) -> str:
    await asyncio.sleep(5)
    writes, reviews = stage.calls("serviceinstances"), stage.calls("tokenreviews")
    cpu, started = stage.server.cpu_seconds, time.monotonic()
    await asyncio.sleep(60)
    cpu, seconds = stage.server.cpu_seconds - cpu, time.monotonic() - started
    return (
        f"{(stage.calls('serviceinstances') - writes) / seconds:.1f} writes/s; "
        f"{(stage.calls('tokenreviews') - reviews) / seconds:.1f} token reviews/s; "
        f"{cpu / seconds:.0%} of a core; {stage.server.megabytes:.0f} MB"
    )


async def main(cluster: Cluster) -> None:
    await install_crds(cluster)
    print("| On a real API server | Result |\n|---|---|")
    late = "Longest delay from a deadline to `kubectl get -w`"
    async with staged(cluster) as stage:
        report(f"{late}, in a fleet of 2", await lone_crashes(stage))
    async with staged(cluster) as stage:
        report("Longest delay from deleting a pod to hiding it", await partition(stage))
    async with staged(cluster) as stage:
        await stage.grow(range(1000))
        report(f"{late}, in a fleet of 1,000", await lone_crashes(stage))
        await stage.grow(range(1000, 3000))
        report("SIGKILL and restart under 3,000 beating instances", await restart(stage, 3000))
        await stage.grow(range(3000, 5000))
        report("At rest with 5,000 instances, 1,000 beats a second", await at_rest(stage))


if __name__ == "__main__":
    with running_cluster() as cluster:
        asyncio.run(main(cluster))
