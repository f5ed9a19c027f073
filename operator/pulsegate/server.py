"""Puts the parts together, runs them, and stops them in order."""

import asyncio
import gc
import resource
import secrets
import signal
import socket
import time

from pulsegate.front import Front
from pulsegate.gateway.store import Store
from pulsegate.kube.cluster import Cluster
from pulsegate.probes import Probes
from pulsegate.registry.clock import SWEEP_PERIOD, Clock
from pulsegate.registry.publishing import Publisher
from pulsegate.registry.registry import Registry
from pulsegate.replicas.messages import Peer
from pulsegate.replicas.replica import Replica
from pulsegate.settings import Settings
from pulsegate.web.tls import Certificate


async def serve(settings: Settings) -> None:
    # Little here is cyclic, and each full collection walks every instance. The young ones are
    # frequent, so that each is short.
    gc.freeze()
    gc.set_threshold(5000, 2, 200)
    # Each client keeps a connection, and some runtimes start a container with room for 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2**20), most_files))
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    certificate = Certificate(settings.tls_dir) if settings.tls_dir else None
    registry = Registry(Clock(time.monotonic, time.time), settings.max_instances)
    replica = Replica(registry, _identity(settings), time.monotonic)
    publisher = Publisher(registry.pods, settings.allow_cidr)
    store = (
        Store(replica)
        if settings.standalone
        else await Cluster.connect(replica, publisher, settings)
    )
    front = Front(store, settings)
    probes = Probes(registry, publisher, lambda: store.may_judge)

    try:
        async with front.listening(certificate), asyncio.TaskGroup() as tasks:
            working = tasks.create_task(_work(store, front, probes, certificate))
            await stop.wait()
            store.resign()
            await front.drain(settings.drain_seconds)
            await store.drain()
            working.cancel()
    finally:
        await store.close()


def _identity(settings: Settings) -> Peer:
    seat = f"{socket.gethostname()}/{settings.host or '*'}:{settings.port}"
    return Peer(f"{seat}/{secrets.token_hex(4)}", settings.peer_url)


async def _work(store: Store, front: Front, probes: Probes, tls: Certificate | None) -> None:
    async with asyncio.TaskGroup() as tasks:
        if tls:
            tasks.create_task(tls.keep_current())
        await store.start(tasks)
        tasks.create_task(front.links.run())
        tasks.create_task(probes.run())
        for peer in front.eureka_peers:
            tasks.create_task(peer.run())
        was_open = False
        while True:
            if store.may_judge:
                store.replica.registry.sweep()
                front.metrics.sweeps.inc()
            if was_open and store.closed:
                front.hang_up()
            was_open = not store.closed
            front.journal.note_standing(store.closed)
            due = time.monotonic() + SWEEP_PERIOD
            await asyncio.sleep(SWEEP_PERIOD)
            front.metrics.note_lag(time.monotonic() - due)
