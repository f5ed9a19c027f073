"""Puts the parts together, runs them, and stops them in order."""

import asyncio
import contextlib
import gc
import resource
import secrets
import signal
import socket
import time
from functools import partial

from pulsegate.errors import Fatal
from pulsegate.front import Front
from pulsegate.gateway.store import Store
from pulsegate.health import Health, ReplicaState, Source
from pulsegate.kube.api import Api
from pulsegate.kube.cluster import Cluster
from pulsegate.operations.health_log import HealthLog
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
    health = Health(cut_off=lambda: None if settings.standalone else replica.problem)
    clock = Clock(time.monotonic, time.time)
    registry = Registry(clock, settings.max_instances, partial(health.is_stale, Source.PODS))
    replica: Replica = Replica(registry, _identity(settings), time.monotonic)
    publisher = Publisher(registry.pods, settings.allow_cidr)
    if settings.standalone:
        store = Store(replica, health)
    else:
        api = await Api.connect(in_cluster=settings.in_cluster)
        store = Cluster(api, replica, health, publisher, settings)
    front = Front(store, settings)
    probes = Probes(registry, publisher, lambda: store.may_expire)

    try:
        async with front.listening(certificate), asyncio.TaskGroup() as tasks:
            working = tasks.create_task(_work(store, front, probes, certificate))
            fatal_error = await _wait_for_stop(stop, store)
            store.resign()
            await front.drain(settings.drain_seconds)
            await store.drain()
            working.cancel()
    finally:
        await store.close()
    if fatal_error:
        raise Fatal(fatal_error)


async def _wait_for_stop(signalled: asyncio.Event, store: Store) -> str | None:
    while not (fatal_error := store.fatal_error):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(signalled.wait(), 1)
            return None
    return fatal_error


def _identity(settings: Settings) -> Peer:
    seat = f"{socket.gethostname()}/{settings.host or '*'}:{settings.port}"
    return Peer(f"{seat}/{secrets.token_hex(4)}", settings.peer_url)


async def _work(store: Store, front: Front, probes: Probes, tls: Certificate | None) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_sweep(store, front), name="sweep")
        if tls:
            tasks.create_task(tls.keep_current())
        await store.start(tasks)
        tasks.create_task(front.links.run())
        tasks.create_task(probes.run())
        for peer in front.eureka_peers:
            tasks.create_task(peer.run())


async def _sweep(store: Store, front: Front) -> None:
    health, health_log = store.health, HealthLog(store.health, store.replica)
    was_answering = False
    while True:
        if store.may_expire:
            store.replica.registry.sweep()
            front.metrics.sweeps.inc()
        if was_answering and health.status.state is ReplicaState.CUT_OFF:
            front.hang_up()
        was_answering = health.allows.answers
        health_log.update()
        due = time.monotonic() + SWEEP_PERIOD
        await asyncio.sleep(SWEEP_PERIOD)
        if health.loaded:
            front.metrics.note_lag(time.monotonic() - due)
