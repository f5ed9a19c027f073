"""Three replicas: the drills at full length, and how fast they agree and hand over."""

import asyncio
import contextlib
import signal
import sys
import time
from statistics import quantiles

from yarl import URL

from benchmarks.load import Contender, compare, request
from sandbox.cluster import Cluster, running_cluster
from sandbox.drills import DRILLS, drill_ground
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import Pulsegate, install_chart, install_crds
from sandbox.traffic import LASTING

SIZE = 1000
OUTAGE = 120


async def drills(cluster: Cluster) -> None:
    print("| Fault | Unlisted | Flipped | Lost | Brought back | Changes made |")
    print("|---" * 6 + "|")
    async with drill_ground(cluster, SIZE, OUTAGE) as ground:
        for name, drill in DRILLS.items():
            before = ground.traffic.counts["changes"]
            tally = await ground.run(drill)
            figures = (*tally, ground.traffic.counts["changes"] - before)
            print(f"| {name.capitalize()} | {' | '.join(map(str, figures))} |", flush=True)


async def start(
    cluster: Cluster, count: int, size: int, stack: contextlib.AsyncExitStack
) -> tuple[list[Pulsegate], list[Fleet]]:
    """The first replica leads."""
    ns = await Namespace.create(cluster)
    login = await ns.add_login("login", "bench", "a password of some length")
    await install_chart(ns, writeRate=1000)
    processes, fleets = [], []
    for _ in range(count):
        processes.append(process := await Pulsegate.from_release(ns))
        stack.callback(process.stop)
        await process.ready()
        fleets.append(await stack.enter_async_context(Fleet(process.url, ns.name, login)))
    for number in range(size):
        await fleets[0].register(f"i{number}", lease=LASTING)
    await ns.all_healthy(size)
    return processes, fleets


async def propagation(fleets: list[Fleet]) -> None:
    delays = []
    for number in range(1000):
        started = time.monotonic()
        await fleets[number % len(fleets)].register("probe", service="probe", weight=number)
        for fleet in fleets:
            while (await fleet.call("GET", "/services/probe")).body["instances"][0][
                "weight"
            ] != number:
                pass
        delays.append(1000 * (time.monotonic() - started))
        await asyncio.sleep(0.01)
    cuts = quantiles(delays, n=100)
    result = f"median {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms"
    print(f"| From sending a change until it has been read on all three | {result} |", flush=True)


async def takeover(processes: list[Pulsegate], how: signal.Signals) -> float:
    """From the signal until another replica leads, and the third follows it with a whole copy."""

    def standing(process: Pulsegate) -> str:
        return process.log.rpartition("ready, ")[2].partition(", with")[0]

    leader = next(each for each in processes if standing(each).startswith("leading"))
    epoch = f" in epoch {int(standing(leader).rpartition(' ')[2]) + 1}"
    started = time.monotonic()
    leader.popen.send_signal(how)
    await until(lambda: all(standing(p).endswith(epoch) for p in processes if p is not leader))
    elapsed = time.monotonic() - started
    await asyncio.to_thread(leader.popen.wait)
    leader.start()
    await leader.ready()
    await asyncio.sleep(1)
    return elapsed


async def heartbeats(cluster: Cluster, processes: list[Pulsegate], fleet: Fleet, size: int) -> None:
    def contender(process: Pulsegate, fleet: Fleet) -> Contender:
        base, login = URL(fleet.base).path, dict(fleet.session.headers)
        paths = (f"{base}/instances/i{number}/heartbeat" for number in range(size))
        return Contender(process, process.port, [request("PUT", path, login) for path in paths])

    async with contextlib.AsyncExitStack() as stack:
        (alone,), (its_fleet,) = await start(cluster, 1, size, stack)
        before = [each.cpu_seconds for each in processes]
        cost = await compare(
            {"alone": contender(alone, its_fleet), "follower": contender(processes[1], fleet)}
        )
        leader, follower, _ = (p.cpu_seconds - b for p, b in zip(processes, before, strict=True))
    result = (
        f"{cost['follower']:.1f} µs against {cost['alone']:.1f} µs, "
        f"{cost['follower'] / cost['alone']:.2f}x; "
        f"its leader spends {cost['follower'] * leader / follower:.1f} µs more"
    )
    print(f"| A follower's heartbeat, beside a lone leader's | {result} |", flush=True)


async def figures(cluster: Cluster, size: int) -> None:
    print(f"| Three replicas, {size:,} instances | Result |\n|---|---|")
    async with contextlib.AsyncExitStack() as stack:
        processes, fleets = await start(cluster, 3, size, stack)
        await heartbeats(cluster, processes, fleets[1], size)
        await propagation(fleets)
        for what, how in (("SIGTERM", signal.SIGTERM), ("SIGKILL", signal.SIGKILL)):
            worst = max([await takeover(processes, how) for _ in range(3)])
            print(f"| From the leader's {what} to a new leader, worst of 3 | {worst:.2f} s |")


async def main(cluster: Cluster, parts: list[str]) -> None:
    await install_crds(cluster)
    if "figures" in parts:
        await figures(cluster, 5000)
    if "drills" in parts:
        await drills(cluster)


if __name__ == "__main__":
    with running_cluster() as cluster:
        asyncio.run(main(cluster, sys.argv[1:] or ["figures", "drills"]))
