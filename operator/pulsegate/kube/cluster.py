"""Kubernetes as the registry's store: how the parts of this package start and stop together."""

import asyncio
import contextlib
import logging
from typing import Any, Self

from pulsegate.errors import Unavailable
from pulsegate.gateway.store import Store, Vitals
from pulsegate.kube import preflight, registries
from pulsegate.kube.api import Api, ApiError
from pulsegate.kube.cache import Cache
from pulsegate.kube.credentials import CredentialSources
from pulsegate.kube.events import Events
from pulsegate.kube.instances import Instances
from pulsegate.kube.lease import Lease, peer_secret
from pulsegate.kube.pods import Pods
from pulsegate.kube.registries import Registries
from pulsegate.kube.services import Services
from pulsegate.kube.watches import Watches
from pulsegate.kube.writer import Writer
from pulsegate.registry.instance import Cause, Instance, Key
from pulsegate.registry.nacos_spec import NacosService
from pulsegate.registry.publishing import Publisher
from pulsegate.replicas.election import Election
from pulsegate.replicas.replica import Replica
from pulsegate.replicas.timing import HOLD
from pulsegate.settings import Settings

log = logging.getLogger(__name__)

PREFLIGHT_PERIOD = 2.0
# A quota or an admission policy denies us too, again and again, with every right in place.
FALSE_ALARM_PAUSE = 30.0
DRAIN_TIMEOUT = 5.0
PEER_SECRET_PERIOD = 15.0


class Cluster(Store):
    def __init__(
        self, api: Api, replica: Replica, publisher: Publisher, settings: Settings
    ) -> None:
        super().__init__(replica)
        registry = replica.registry
        self._api = api
        self._settings = settings
        self._starting: str | None = "pulsegate is starting"
        self._lack: str | None = None
        self._watches: list[Watches] = []
        self._election = Election(replica)
        self._lease = Lease(api, settings.own_namespace, self._election, replica.me)
        self._writer = Writer(settings.write_rate, lambda: registry.following, self._election.holds)
        self._events = events = Events(api, self._writer, registry)
        self._pods = Pods(api, registry, self._writer, settings.namespace)
        self._registries = Registries(api, registry, self._writer, events)
        self._instances = Instances(api, replica.ledger, self._writer, events)
        self._services = Services(api, registry, publisher, self._writer, events)
        self._services.on_verdict = self._instances.writes.mark
        self._instances.writes.objections = {
            "Published": self._services.objection,
            "Probed": publisher.why_not_probed,
        }
        self._pods.on_address = self._services.reconsider
        replica.ledger.warn = self._warn
        self._sources = None if settings.anonymous else CredentialSources(api, self)
        self.credentials = self._sources.credentials if self._sources else None
        if settings.peer_secret:
            self.peer_secret = settings.peer_secret.get_secret_value().strip().encode()

    @classmethod
    async def connect(cls, replica: Replica, publisher: Publisher, settings: Settings) -> Self:
        return cls(await Api.connect(in_cluster=settings.in_cluster), replica, publisher, settings)

    @property
    def closed(self) -> str | None:
        return self._starting or self.replica.problem

    @property
    def problem(self) -> str | None:
        return self.closed or self._lack

    @property
    def may_judge(self) -> bool:
        # An unready replica gets no traffic, so the silence would be our own.
        return self._election.may_judge and not self.problem

    @property
    def timely(self) -> bool:
        return self._election.holds()

    @property
    def vitals(self) -> Vitals:
        ages = {kind: age for watches in self._watches for kind, age in watches.ages().items()}
        return Vitals(self._election.storing, *self._writer.backlog(), self._writer.outcomes, ages)

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        await self._wait_until_equipped()
        tasks.create_task(self._stay_equipped())

        self._starting = "pulsegate is loading the registry"
        parts = (self._pods, self._registries, self._instances, self._services)
        caches: list[Cache[Any]] = [*(part.cache for part in parts), self._services.slices]
        self._watches.append(Watches(self._api, caches, self._settings.namespace))
        if self._sources:
            namespaces = self._settings.secret_namespaces
            self._watches.append(Watches(self._api, [self._sources.cache], namespaces))
            tasks.create_task(self._sources.credentials.recheck_tokens())
        await asyncio.gather(*(watch.start(tasks) for watch in self._watches))

        if await self._lease.visit():
            self._take_over()
        tasks.create_task(self._lease.run(self._take_over))
        tasks.create_task(self._writer.run())
        tasks.create_task(self._instances.writes.refresh(self._settings.refresh_rate))
        tasks.create_task(self._registries.recount())
        if not self._settings.peer_secret:
            tasks.create_task(self._keep_peer_secret())
        self._starting = None

    async def look_for_pod(self, ip: str) -> None:
        await self._pods.look_for(ip)

    async def open_namespace(self, namespace: str) -> None:
        if self._election.storing:
            await self._registries.check_namespace(namespace)

    def check_writable(self) -> None:
        if not self._election.storing:
            raise Unavailable("this cannot be stored while the API server is away: try again")

    def has_override(self, instance: Instance) -> bool:
        stored = self._instances.writes.stored_override(instance.key)
        return instance.declared or stored == instance.spec.override

    async def flush(self, key: Key, timeout: float) -> None:
        await self._instances.writes.flush(key, timeout)

    async def set_nacos_service(
        self, namespace: str, path: str, settings: NacosService | None
    ) -> None:
        self.check_writable()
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
            for instance in registry.of_namespace(namespace):
                registry.forget(instance.key)
        for part in (self._instances, self._pods, self._registries, self._services):
            part.take_over()

    def _warn(self, key: Key, cause: Cause) -> None:
        if key.name:
            self._events.warn(self._instances.cache, key, cause)
        else:
            self._events.warn(self._registries.cache, key._replace(name=registries.NAME), cause)

    def _wait_because(self, reason: str) -> None:
        if reason != self._starting:
            log.warning("not ready: %s", reason)
        self._starting = reason

    async def _keep_peer_secret(self) -> None:
        """If the Secret is replaced, a new replica must still be able to join the old ones."""
        while True:
            await asyncio.sleep(PEER_SECRET_PERIOD)
            with contextlib.suppress(ApiError):
                self.peer_secret = await peer_secret(self._api, self._settings.own_namespace)

    async def _wait_until_equipped(self) -> None:
        while True:
            try:
                if not (lack := await preflight.find_problem(self._api, self._settings)):
                    own = self._settings.own_namespace
                    self.peer_secret = self.peer_secret or await peer_secret(self._api, own)
                    return
                self._wait_because(lack)
            except ApiError as error:
                self._wait_because(str(error))
            await asyncio.sleep(PREFLIGHT_PERIOD)

    async def _stay_equipped(self) -> None:
        """Look again whenever the API server denies us something, until all is well."""
        while True:
            if not self._lack:
                await self._api.denied.wait()
            self._api.denied.clear()
            with contextlib.suppress(ApiError):
                lack = await preflight.find_problem(self._api, self._settings, running=True)
                if lack and lack != self._lack:
                    log.warning("not ready: %s", lack)
                self._lack = lack
            await asyncio.sleep(PREFLIGHT_PERIOD if self._lack else FALSE_ALARM_PAUSE)
