"""Kubernetes as the registry's store: how the parts of this package start and stop together."""

import asyncio
import contextlib
import logging
import socket
from typing import Self

from pulsegate.errors import Unavailable
from pulsegate.gateway.store import Store
from pulsegate.kube import preflight
from pulsegate.kube.api import Api, ApiError
from pulsegate.kube.credentials import CredentialSources
from pulsegate.kube.events import Events
from pulsegate.kube.instances import Instances
from pulsegate.kube.leader import Leadership
from pulsegate.kube.pods import Pods
from pulsegate.kube.registries import Registries
from pulsegate.kube.watches import Watches
from pulsegate.kube.writer import Writer
from pulsegate.registry.instance import Key
from pulsegate.registry.registry import Registry
from pulsegate.settings import Settings

log = logging.getLogger(__name__)

PREFLIGHT_PERIOD = 2.0
# A quota or an admission policy denies us too, again and again, with every right in place.
FALSE_ALARM_PAUSE = 30.0
DRAIN_TIMEOUT = 5.0


class Cluster(Store):
    def __init__(self, api: Api, registry: Registry, settings: Settings) -> None:
        self.closed = "pulsegate is starting"
        self._api = api
        self._settings = settings
        self._lack: str | None = None
        seat = f"{socket.gethostname()}/{settings.host or '*'}:{settings.port}"
        self._leadership = Leadership(api, settings.own_namespace, seat)
        self._writer = Writer(settings.write_rate, self._leadership.holds)
        events = Events(api, self._writer)
        self._pods = Pods(api, registry, self._writer)
        self._registries = Registries(api, registry, self._writer, events)
        self._instances = Instances(api, registry, self._writer, events)
        self._sources = None if settings.anonymous else CredentialSources(api)
        self.credentials = self._sources.credentials if self._sources else None

    @classmethod
    async def connect(cls, registry: Registry, settings: Settings) -> Self:
        return cls(await Api.connect(in_cluster=settings.in_cluster), registry, settings)

    @property
    def problem(self) -> str | None:
        return self.closed or self._lack

    @property
    def may_judge(self) -> bool:
        # An unready replica gets no traffic, so the silence would be our own.
        return not self.problem and self._leadership.holds()

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        await self._wait_until_equipped()
        await self._leadership.acquire(self._wait_because)
        tasks.create_task(self._leadership.keep())
        tasks.create_task(self._stay_equipped())

        self.closed = "pulsegate is loading the registry"
        # Pods come first: an instance whose pod is not there is taken for dead.
        parts = (self._pods, self._registries, self._instances)
        watches = [Watches(self._api, [part.cache for part in parts], self._settings.namespace)]
        if self._sources:
            namespaces = self._settings.secret_namespaces
            watches.append(Watches(self._api, [self._sources.cache], namespaces))
            tasks.create_task(self._sources.credentials.recheck_tokens())
        await asyncio.gather(*(watch.start(tasks) for watch in watches))
        for part in parts:
            part.load()

        tasks.create_task(self._writer.run())
        tasks.create_task(self._instances.refresh(self._settings.refresh_rate))
        tasks.create_task(self._registries.recount())
        self.closed = None

    async def open_namespace(self, namespace: str) -> None:
        if self._leadership.holds():
            await self._registries.check_namespace(namespace)

    def check_writable(self) -> None:
        if not self._leadership.holds():
            raise Unavailable("this cannot be stored while the API server is away: try again")

    async def flush(self, key: Key) -> None:
        await self._instances.flush(key)

    async def drain(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT):
                while self._leadership.holds() and not self._writer.idle:
                    await asyncio.sleep(0.02)

    async def close(self) -> None:
        await self._leadership.release()
        await self._api.client.close()

    def _wait_because(self, reason: str) -> None:
        if reason != self.closed:
            log.warning("not ready: %s", reason)
        self.closed = reason

    async def _wait_until_equipped(self) -> None:
        while True:
            try:
                if not (lack := await preflight.find_problem(self._api, self._settings)):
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
                lack = await preflight.find_problem(self._api, self._settings)
                if lack and lack != self._lack:
                    log.warning("not ready: %s", lack)
                self._lack = lack
            await asyncio.sleep(PREFLIGHT_PERIOD if self._lack else FALSE_ALARM_PAUSE)
