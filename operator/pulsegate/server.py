"""Puts the parts together, runs them, and stops them in order."""

import asyncio
import gc
import logging
import signal
import time

from aiohttp import web

from pulsegate import journal
from pulsegate.errors import Fatal
from pulsegate.gateway.gateway import Gateway
from pulsegate.gateway.http import Router
from pulsegate.gateway.store import Store
from pulsegate.kube.cluster import Cluster
from pulsegate.operations import Operations
from pulsegate.protocols.eureka.api import EurekaApi
from pulsegate.protocols.native.api import NativeApi
from pulsegate.registry.clock import SWEEP_PERIOD, Clock
from pulsegate.registry.registry import Registry
from pulsegate.settings import Settings

log = logging.getLogger("pulsegate")


async def serve(settings: Settings) -> None:
    # Little here is cyclic, and each full collection walks every instance.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    registry = Registry(Clock(time.monotonic, time.time))
    store = Store() if settings.standalone else await Cluster.connect(registry, settings)
    gateway = Gateway(registry, store, settings.namespace, settings.anonymous_namespace)
    native, eureka = NativeApi(gateway), EurekaApi(gateway)
    router = Router([*native.routes(), *eureka.routes(), *Operations(registry, store).routes()])

    runner = web.ServerRunner(router.server(), shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, settings)
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(_work(registry, store))
            await stop.wait()
            store.closed = "pulsegate is shutting down"
            native.end_watches()
            await store.drain()
            working.cancel()
    finally:
        await store.close()
        await runner.cleanup()


async def _listen(runner: web.BaseRunner, settings: Settings) -> None:
    where = f"{settings.host or '*'}:{settings.port}"
    try:
        await web.TCPSite(runner, settings.host, settings.port, backlog=4096).start()
    except OSError as error:
        raise Fatal(f"cannot listen on {where}: {error.strerror}") from None
    log.info("listening on %s", where)


async def _work(registry: Registry, store: Store) -> None:
    async with asyncio.TaskGroup() as tasks:
        await store.start(tasks)
        journal.follow(registry)
        log.info("ready, with %d instances", sum(registry.phases.values()))
        while True:
            if store.may_judge:
                registry.sweep()
            await asyncio.sleep(SWEEP_PERIOD)
