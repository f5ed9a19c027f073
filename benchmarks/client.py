"""The client library and the agent, against the operator on a real API server."""

import asyncio
import itertools
import logging
import time
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.control_plane import staged
from benchmarks.staging import report
from pulsegate.client import Client, State, View
from pulsegate.client.sender import Sender
from sandbox.cluster import Cluster, running_cluster
from sandbox.server import install_crds, start_agent

ROUNDS = 20


async def until_listed(view: View, listed: bool) -> None:
    async for instances in view.changes():
        if bool(instances) is listed:
            return


def spread(seconds: list[float]) -> str:
    return f"median {median(seconds) * 1000:.0f} ms, worst {max(seconds) * 1000:.0f} ms"


async def propagation(provider: Client, caller: Client) -> str:
    instance, view = await provider.add("a", "pay"), await caller.view("pay")
    delays = []
    for state in [State.DOWN, State.UP] * (ROUNDS // 2):
        await asyncio.sleep(1.1)  # Under the client's rate limit.
        started = time.monotonic()
        instance.set_state(state)
        await until_listed(view, state is State.UP)
        delays.append(time.monotonic() - started)
    return spread(delays)


async def agent_start(caller: Client, url: str, namespace: str, token: Path) -> str:
    view, delays, megabytes = await caller.view("orders"), [], []
    for _ in range(ROUNDS // 2):
        started = time.monotonic()
        flags = (f"--token-file={token}", f"--check-http={url}/healthz", "--interval=1")
        agent = start_agent(token.parent, url, namespace, "agent", *flags)
        try:
            await until_listed(view, True)
            delays.append(time.monotonic() - started)
            await asyncio.sleep(3)
            megabytes.append(agent.megabytes)
        finally:
            agent.popen.terminate()
            agent.popen.wait()
        await until_listed(view, False)
    return f"{spread(delays)}; {max(megabytes):.0f} MB"


async def many_instances(client: Client, count: int, interval: float) -> str:
    answered: dict[Sender, list[float]] = {}
    beat = Sender._beat

    async def timed_beat(sender: Sender) -> Any:
        known = await beat(sender)
        answered.setdefault(sender, []).append(time.monotonic())
        return known

    with mock.patch.object(Sender, "_beat", timed_beat):
        await asyncio.gather(
            *(client.add(f"i{n}", "many", port=n + 1, interval=interval) for n in range(count))
        )
        cpu = time.process_time()
        await asyncio.sleep(60)
    gaps = [b - a for times in answered.values() for a, b in itertools.pairwise(times)]
    # The registry allows a beat a fifth of its interval.
    late = sum(gap > 1.2 * interval for gap in gaps)
    return (
        f"{late} of {len(gaps):,} beats late; longest gap {max(gaps):.2f} s; "
        f"{(time.process_time() - cpu) / 60:.0%} of a core"
    )


async def main(cluster: Cluster) -> None:
    await install_crds(cluster)
    print("| The client side | Result |\n|---|---|")
    async with staged(cluster) as (ns, server, _):
        token = cluster.folder / "token"
        token.write_text(await ns.token())

        def connect() -> Client:
            return Client(server.url, namespace=ns.name, token_file=token)

        async with connect() as provider, connect() as caller:
            report("From `set_state` to another client's view", await propagation(provider, caller))
            started = await agent_start(caller, server.url, ns.name, token)
            report("From starting an agent to seeing it listed; its memory", started)
            many = await many_instances(provider, 1000, 5)
            report("1,000 instances in one process, beating every 5 s for a minute", many)


if __name__ == "__main__":
    logging.getLogger("pulsegate").setLevel(logging.ERROR)
    with running_cluster() as cluster:
        asyncio.run(main(cluster))
