"""A server on a real API server with a core to itself, for the benchmarks of whole fleets."""

import asyncio
import contextlib
import json
import os
import resource
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import psutil
import uvloop

from sandbox.cluster import Cluster, running_cluster
from sandbox.namespace import Namespace
from sandbox.process import Process, until
from sandbox.server import Pulsegate, install_chart, install_crds

USERNAME, PASSWORD = "bench", "a password of some length"
SERVER_CORE, *OTHER_CORES = sorted(os.sched_getaffinity(0))


class Stage(NamedTuple):
    ns: Namespace
    server: Pulsegate
    login: dict[str, str]

    async def set_preservation(self, enabled: bool) -> None:
        head = {"apiVersion": "pulsegate.dev/v1alpha1", "kind": "ServiceRegistry"}
        body = {"metadata": {"name": "default"}, "spec": {"selfPreservation": {"enabled": enabled}}}
        await self.ns.kubectl("apply", "-f-", stdin=json.dumps(head | body))

    async def all_stored(self) -> None:
        async def idle() -> bool:
            await asyncio.sleep(2)
            return (await self.server.metrics())["write_queue_age_seconds"] < 1

        await until(idle, timeout=1800)

    async def restart(self, size: int) -> None:
        self.server.stop()
        self.server.start()
        give_its_core(self.server)
        await timed(f"Ready after a SIGKILL, with {size:,} stored", self.server.ready())


@contextlib.asynccontextmanager
async def serving(cluster: Cluster, **values: object) -> AsyncIterator[Stage]:
    ns = await Namespace.create(cluster)
    login = await ns.add_login("login", USERNAME, PASSWORD)
    await install_chart(ns, **values)
    stage = Stage(ns, await Pulsegate.from_release(ns), login)
    try:
        # It would hide a false expiry.
        await stage.set_preservation(False)
        await stage.server.ready()
        give_its_core(stage.server)
        yield stage
    finally:
        stage.server.stop()


def give_its_core(server: Process) -> None:
    for thread in psutil.Process(server.popen.pid).threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, {SERVER_CORE})


def report(what: str, result: str) -> None:
    print(f"| {what} | {result} |", flush=True)


async def timed(what: str, doing: Awaitable[object]) -> None:
    started = time.monotonic()
    await doing
    report(what, f"{float(f'{time.monotonic() - started:.3g}'):g} s")


def allow_many_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def play(scene: Callable[[Cluster], Awaitable[None]]) -> None:
    async def main() -> None:
        await install_crds(cluster)
        await scene(cluster)

    allow_many_files()
    os.sched_setaffinity(0, OTHER_CORES)
    with running_cluster() as cluster:
        uvloop.run(main())
