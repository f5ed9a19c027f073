"""Kubernetes as the registry's store: how the parts of this package start and stop together."""

import asyncio
import contextlib
import time
from typing import Any

from pulsegate.errors import Unavailable
from pulsegate.gateway.store import Store, Vitals
from pulsegate.health import Health, Source
from pulsegate.kube import handlers
from pulsegate.kube.api import Api
from pulsegate.kube.cache import Cache
from pulsegate.kube.controllers import registries
from pulsegate.kube.controllers.events import Events
from pulsegate.kube.controllers.instances import Instances
from pulsegate.kube.controllers.pods import Pods
from pulsegate.kube.controllers.registries import Registries
from pulsegate.kube.controllers.services import Services
from pulsegate.kube.credentials import CredentialSources
from pulsegate.kube.errors import ApiError
from pulsegate.kube.lease import Lease, peer_secret
from pulsegate.kube.monitor import Monitor
from pulsegate.kube.namespaces import Namespaces
from pulsegate.kube.pod_lookup import PodLookup
from pulsegate.kube.watches import Watches, watch_ages
from pulsegate.kube.writer import Writer
from pulsegate.registry.instance import Cause, Instance, Key
from pulsegate.registry.nacos_spec import NacosService
from pulsegate.registry.publishing import Publisher
from pulsegate.replicas.election import Election
from pulsegate.replicas.replica import Replica
from pulsegate.replicas.timing import CUT_OFF, HOLD
from pulsegate.settings import Settings

DRAIN_TIMEOUT = 5.0
PEER_SECRET_PERIOD = 15.0
PEER_SECRET_RETRY = 1.0


class Cluster(Store):
    def __init__(
        self, api: Api, replica: Replica, health: Health, publisher: Publisher, settings: Settings
    ) -> None:
        super().__init__(replica, health)
        registry, served = replica.registry, settings.namespace
        self._api = api
        self._settings = settings
        self._monitor = Monitor(api, health, settings)
        listed = {*served, *settings.credential_namespace}
        self._namespaces = Namespaces(api, health, listed, self._clear_namespace)
        self._election = election = Election(replica, lambda: health.impairment)
        self._lease = Lease(api, settings.own_namespace, election, replica.me, health, self._relist)
        writer = Writer(settings.write_rate, health, lambda: registry.following, election.holds)
        self._writer = writer
        self._events = events = Events(api, writer, registry)
        self._pods = Pods(api, registry, writer)
        self._registries = Registries(api, registry, writer, events, self._namespaces.suspect)
        self._instances = Instances(api, replica.ledger, health, writer, events)
        self._services = Services(api, registry, publisher, writer, events)
        self._services.on_verdict = self._instances.writes.mark
        self._instances.writes.objections = {
            "Published": self._services.objection,
            "Probed": publisher.why_not_probed,
        }
        self._pods.on_address = self._services.reconsider
        replica.ledger.warn = self._warn
        self._lookup = PodLookup(
            self._pods.cache, registry.pods, health, served, self._monitor.ping
        )

        # Pods come first: an instance whose pod is unknown counts as dead.
        parts = (self._pods, self._registries, self._instances, self._services)
        caches: list[Cache[Any]] = [*(part.cache for part in parts), self._services.slices]
        self._watches = [Watches(api, health, handlers.served, caches, served)]
        if not settings.anonymous:
            sources, namespaces = CredentialSources(api, self), settings.secret_namespaces
            self.credentials = sources.credentials
            self._watches += [
                Watches(api, health, handlers.credentials, [sources.cache], namespaces)
            ]
        if settings.peer_secret:
            self.peer_secret = settings.peer_secret.get_secret_value().strip().encode()

    @property
    def may_expire(self) -> bool:
        return self._election.may_judge and super().may_expire

    @property
    def timely(self) -> bool:
        return self._election.holds() and self.health.allows.expires

    @property
    def vitals(self) -> Vitals:
        return Vitals(
            *self._writer.depths_and_age(), self._writer.outcomes, watch_ages(self._watches)
        )

    @property
    def fatal_error(self) -> str | None:
        """A leader stays while it knows of another replica, so that not all exit at once."""
        if (leader := self.replica.leader) and leader.followers:
            return None
        return next(filter(None, (each.fatal_error for each in self._watches)), None)

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self._monitor.run(), name="monitor")
        tasks.create_task(self._namespaces.run(), name="namespaces")
        tasks.create_task(self._instances.deletions.run(), name="deletions")
        await self._monitor.wait_until_equipped()
        if not self._settings.peer_secret:
            tasks.create_task(self._keep_peer_secret(), name="peer secret")
        if self.credentials:
            tasks.create_task(self.credentials.recheck_tokens(), name="tokens")
        for watches in self._watches:
            tasks.create_task(watches.run(self._monitor.wait_until_reachable), name="watches")
        while not self.peer_secret or any(watches.loading for watches in self._watches):
            await asyncio.sleep(0.02)

        if await self._lease.visit():
            self._take_over()
        tasks.create_task(self._lease.run(self._take_over), name="lease")
        tasks.create_task(self._relist_after_stalls(), name="stalls")
        tasks.create_task(self._writer.run(), name="writer")
        refresh_rate = self._settings.refresh_rate
        tasks.create_task(self._instances.writes.refresh(refresh_rate), name="refresh")
        tasks.create_task(self._registries.recount(), name="recount")
        self.health.loaded = True

    async def look_for_pod(self, ip: str, namespace: str | None) -> None:
        await self._lookup.refresh(ip, namespace)

    async def refresh_namespace(self, namespace: str) -> None:
        if not self.health.has_fault(Source.API_SERVER):
            await self._namespaces.refresh(namespace)

    def check_writable(self, namespace: str) -> None:
        if reason := self.health.why_not_writable(namespace):
            raise Unavailable(f"this cannot be stored just now, so try again: {reason}")

    def has_override(self, instance: Instance) -> bool:
        stored = self._instances.writes.stored_override(instance.key)
        return instance.declared or stored == instance.spec.override

    async def flush(self, key: Key, timeout: float) -> None:
        await self._instances.writes.flush(key, timeout)

    async def set_nacos_service(
        self, namespace: str, path: str, settings: NacosService | None
    ) -> None:
        self.check_writable(namespace)
        await self._registries.set_nacos_service(namespace, path, settings)

    def resign(self) -> None:
        self._election.leave()

    async def drain(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT):
                while not self.replica.idle or (self._election.holds() and not self._writer.idle):
                    await asyncio.sleep(0.02)
        self._election.depart()
        await self._lease.give_up()
        # For our last messages to get out.
        await asyncio.sleep(HOLD)

    async def close(self) -> None:
        await self._api.client.close()

    def _take_over(self) -> None:
        registry, served = self.replica.registry, self._settings.namespace
        # An earlier leader may have served more.
        for namespace in set(registry.namespaces).difference(served) if served else ():
            self._instances.forget_namespace(namespace)
        for part in (self._instances, self._pods, self._registries, self._services):
            part.take_over()

    def _clear_namespace(self, namespace: str) -> None:
        for watches in self._watches:
            watches.clear(namespace)
        self._instances.forget_namespace(namespace)

    def _relist(self, why: str) -> None:
        for watches in self._watches:
            watches.start_over(why)

    async def _relist_after_stalls(self) -> None:
        """etcd may have been restored meanwhile, and have passed our versions again since."""
        while True:
            due = time.monotonic() + 1
            await asyncio.sleep(1)
            if time.monotonic() - due > CUT_OFF:
                self._relist("this replica stood still for a while")

    def _warn(self, key: Key, cause: Cause) -> None:
        if key.name:
            self._events.warn(self._instances.cache, key, cause)
        else:
            self._events.warn(self._registries.cache, key._replace(name=registries.NAME), cause)

    async def _keep_peer_secret(self) -> None:
        """If the Secret is replaced, a new replica must still be able to join the old ones."""
        while True:
            problem = None
            try:
                self.peer_secret = await peer_secret(self._api, self._settings.own_namespace)
            except ApiError as error:
                problem = None if self.peer_secret else str(error)
            self.health.report(Source.PEER_SECRET, problem)
            await asyncio.sleep(PEER_SECRET_RETRY if problem else PEER_SECRET_PERIOD)
