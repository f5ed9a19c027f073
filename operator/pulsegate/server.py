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
from pulsegate.gateway.door import Door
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
from pulsegate.registry.sharing import Sharing
from pulsegate.replicas.messages import Peer
from pulsegate.replicas.replica import Replica
from pulsegate.settings import Settings
from pulsegate.tls import Certificate

log = logging.getLogger("pulsegate")


async def serve(settings: Settings) -> None:
    # Little here is cyclic, and each full collection walks every instance.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    certificate = Certificate(settings.tls_dir) if settings.tls_dir else None
    registry = Registry(Clock(time.monotonic, time.time), settings.max_instances)
    replica = Replica(registry, _identity(settings), time.monotonic)
    store = Store(replica) if settings.standalone else await Cluster.connect(replica, settings)
    front = Front(store, settings)

    runner = web.ServerRunner(server := front.router.server(), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _listen(runner, settings, certificate)
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(_work(store, front.links, server, certificate))
            await stop.wait()
            store.resign()
            await front.drain(settings.drain_seconds)
            await store.drain()
            working.cancel()
    finally:
        await store.close()
        await runner.cleanup()


class Front:
    """All that answers requests."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._door = Door(store, settings.namespace, settings.anonymous_namespace)
        gateway = Gateway(store, self._door, Sharing(settings.share))
        self._native = NativeApi(gateway, settings.max_watches)
        self.links = Links(store.replica, lambda: store.peer_secret)
        parts = (
            self._native,
            EurekaApi(gateway),
            Operations(gateway.registry, self._door),
            self.links,
        )
        self.routes = [route for part in parts for route in part.routes()]
        self.router = Router(self.routes)

    async def drain(self, seconds: float) -> None:
        self._door.leaving = self.router.draining = True
        await asyncio.sleep(seconds)
        self._door.shut = True
        self._native.end_watches()


def _identity(settings: Settings) -> Peer:
    seat = f"{socket.gethostname()}/{settings.host or '*'}:{settings.port}"
    return Peer(f"{seat}/{secrets.token_hex(4)}", settings.peer_url)


async def _listen(runner: web.BaseRunner, settings: Settings, tls: Certificate | None) -> None:
    where = f"{settings.host or '*'}:{settings.port}"
    try:
        context = tls.context if tls else None
        await web.TCPSite(
            runner, settings.host, settings.port, ssl_context=context, backlog=4096
        ).start()
    except OSError as error:
        raise Fatal(f"cannot listen on {where}: {error.strerror}") from None
    log.info("listening on %s", where)


async def _work(store: Store, links: Links, server: web.Server, tls: Certificate | None) -> None:
    journal = Journal(store.replica)
    async with asyncio.TaskGroup() as tasks:
        if tls:
            tasks.create_task(tls.keep_current())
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
