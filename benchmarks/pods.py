"""What a cluster's pods cost, and how a rollout fares here and on the real Eureka server."""

import asyncio
import signal
import sys
import time

from sandbox.cluster import Cluster, Json, running_cluster
from sandbox.fleet import session_from
from sandbox.java import SpringApp, spring_client, start_eureka
from sandbox.namespace import Namespace
from sandbox.rollout import Rollout
from sandbox.server import Pulsegate, install_chart, install_crds

PODS = 10_000
BEATING = 100
REST_SECONDS = 60

# About 5 kB as JSON, like a pod of a real Deployment.
LABELS = {"app.kubernetes.io/name": "orders", "pod-template-hash": "7d9f6c5b8", "team": "shop"}
CONTAINER: Json = {
    "name": "app",
    "image": "orders:1.2.3",
    "env": [{"name": f"SETTING_{number}", "value": "x" * 60} for number in range(25)],
}


def address(number: int) -> str:
    return f"127.1.{number // 250}.{number % 250 + 1}"


async def add_pods(ns: Namespace, numbers: range) -> None:
    async def add(some: range) -> None:
        for number in some:
            await ns.add_pod(
                f"orders-7d9f6c5b8-{number:05}",
                address(number),
                gated=number < BEATING,
                metadata={"labels": LABELS},
                containers=[CONTAINER],
            )

    await asyncio.gather(*(add(numbers[first::4]) for first in range(4)))


async def beat(url: str, number: int) -> None:
    async with session_from(address(number)) as session:
        await asyncio.sleep(5 * number / BEATING)
        while True:
            async with session.put(f"{url}/v1/heartbeat", raise_for_status=True):
                await asyncio.sleep(5)


async def at_rest(ns: Namespace, pods: int) -> float:
    started = time.monotonic()
    server = await Pulsegate.from_release(ns)
    try:
        await server.ready()
        ready = time.monotonic() - started
        async with asyncio.TaskGroup() as tasks:
            beating = [tasks.create_task(beat(server.url, number)) for number in range(BEATING)]
            await ns.all_healthy(BEATING)
            await asyncio.sleep(5)
            before = server.cpu_seconds
            await asyncio.sleep(REST_SECONDS)
            share = (server.cpu_seconds - before) / REST_SECONDS
            for task in beating:
                task.cancel()
        print(f"| {pods:,} | {ready:.1f} s | {server.megabytes:.0f} MB | {share:.1%} |", flush=True)
        return server.megabytes
    finally:
        await asyncio.to_thread(server.stop, signal.SIGTERM)


async def footprint(cluster: Cluster) -> None:
    print(
        "| Pods, of which 100 beat | Ready after | Memory | Of a core, at rest |\n|---|---|---|---|"
    )
    ns = await Namespace.create(cluster)
    await install_chart(ns)
    await add_pods(ns, range(BEATING))
    few = await at_rest(ns, BEATING)
    await add_pods(ns, range(BEATING, PODS))
    many = await at_rest(ns, PODS)
    print(f"\nThat is {1000 * (many - few) / (PODS - BEATING):.1f} kB a pod.\n")


async def rollouts(cluster: Cluster) -> None:
    print("| A rollout on | Calls | Failed |\n|---|---|---|")
    for name in ("pulsegate", "Eureka"):
        ns = await Namespace.create(cluster)
        await install_chart(ns)
        server: SpringApp | Pulsegate
        if name == "Eureka":
            server = eureka = start_eureka(cluster.folder)
            await eureka.answers("/eureka/apps")
        else:
            server = ours = await Pulsegate.from_release(ns)
            await ours.ready()
        rollout = Rollout(ns, spring_client("4.2.0"), server.port, gated=name == "pulsegate")
        try:
            await rollout.play()
        finally:
            server.stop()
        print(
            f"| {name} | {rollout.outcomes.total():,} | {rollout.outcomes['failed']} |", flush=True
        )


async def main(cluster: Cluster, parts: list[str]) -> None:
    await install_crds(cluster)
    if "rollouts" in parts:
        await rollouts(cluster)
    if "footprint" in parts:
        await footprint(cluster)


if __name__ == "__main__":
    with running_cluster() as cluster:
        asyncio.run(main(cluster, sys.argv[1:] or ["rollouts", "footprint"]))
