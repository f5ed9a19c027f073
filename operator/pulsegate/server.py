"""Puts the parts together, runs them, and stops them in order."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
import time

from aiohttp import web

from pulsegate.errors import Fatal
from pulsegate.gateway.gateway import Gateway
from pulsegate.gateway.http import Router
from pulsegate.gateway.store import Store
from pulsegate.journal import Journal
from pulsegate.kube.cluster import Cluster
from pulsegate.links import Links
from pulsegate.operations import Operations
from pulsegate.protocols.eureka.api import EurekaApi
from pulsegate.protocols.native.api import NativeApi
from pulsegate.registry.clock import SWEEP_PERIOD, Clock
from pulsegate.registry.registry import Registry
from pulsegate.replicas.messages import Peer
from pulsegate.replicas.replica import Replica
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
    replica = Replica(registry, _identity(settings), time.monotonic)
    store = Store(replica) if settings.standalone else await Cluster.connect(replica, settings)
    gateway = Gateway(store, settings.namespace, settings.anonymous_namespace)
    native, links = NativeApi(gateway), Links(replica, lambda: store.peer_secret)
    parts = (native, EurekaApi(gateway), Operations(gateway), links)
    router = Router(route for part in parts for route in part.routes())

    runner = web.ServerRunner(server := router.server(), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _listen(runner, settings)
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(_work(store, links, server))
            await stop.wait()
            store.resign()
            gateway.leaving = router.draining = True
            await asyncio.sleep(settings.drain_seconds)
            gateway.shut = True
            native.end_watches()
            await store.drain()
            working.cancel()
    finally:
        await store.close()
        await runner.cleanup()


def _identity(settings: Settings) -> Peer:
    seat = f"{socket.gethostname()}/{settings.host or '*'}:{settings.port}"
    return Peer(f"{seat}/{secrets.token_hex(4)}", settings.peer_url)


async def _listen(runner: web.BaseRunner, settings: Settings) -> None:
    where = f"{settings.host or '*'}:{settings.port}"
    try:
        await web.TCPSite(runner, settings.host, settings.port, backlog=4096).start()
    except OSError as error:
        raise Fatal(f"cannot listen on {where}: {error.strerror}") from None
    log.info("listening on %s", where)


async def _work(store: Store, links: Links, server: web.Server) -> None:
    journal = Journal(store.replica)
    async with asyncio.TaskGroup() as tasks:
        await store.start(tasks)
        tasks.create_task(links.run())
        was_open = False
        while True:
            if store.may_judge:
                store.replica.registry.sweep()
            if was_open and store.closed:
                # Clients that keep a connection would otherwise stay with a replica that refuses.
                for connection in server.connections:
                    connection.force_close()
            was_open = not store.closed
            journal.note_standing(store.closed)
            await asyncio.sleep(SWEEP_PERIOD)
