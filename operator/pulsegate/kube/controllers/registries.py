"""Each namespace's ServiceRegistry: its spec sets the policy, and its status shows the mode."""

import asyncio
from collections.abc import Callable
from functools import partial

from pulsegate.errors import Conflict, Unavailable
from pulsegate.kube.api import REGISTRIES, Api
from pulsegate.kube.cache import Cache
from pulsegate.kube.controllers.events import Events
from pulsegate.kube.errors import ApiError
from pulsegate.kube.objects import Object, read_object
from pulsegate.kube.status import Mode, RegistryStatus
from pulsegate.kube.writer import Priority, Write, Writer
from pulsegate.registry.instance import Cause, Change, Key
from pulsegate.registry.limits import with_service
from pulsegate.registry.nacos_spec import NacosService
from pulsegate.registry.registry import Registry
from pulsegate.registry.spec import RegistrySpec

NAME = "default"
RECOUNT_PERIOD = 2.0
RECOUNTS_PER_SECOND = 5
COUNTED_PER_SECOND = 1000

RegistryObject = Object[RegistrySpec, RegistryStatus]


class Registries:
    def __init__(
        self,
        api: Api,
        registry: Registry,
        writer: Writer,
        events: Events,
        on_deleted: Callable[[str], None],
    ) -> None:
        """`on_deleted` is told the namespace, which may be going too."""
        self.cache = Cache(api, REGISTRIES, partial(read_object, RegistrySpec, RegistryStatus))
        self._on_deleted = on_deleted
        self._registry = registry
        self._writer = writer
        self._events = events
        self._namespaces: set[str] = set()
        self._recounting: set[Key] = set()
        registry.subscribe(self._on_change)
        self.cache.subscribe(self._on_object)

    def take_over(self) -> None:
        for namespace in self._namespaces.union(self._registry.namespaces):
            self._writer.mark(self._plan, Key(namespace, NAME), Priority.TRANSITION)

    async def recount(self) -> None:
        """Sample the counts, which move with every late beat. The mode is written at once."""
        while True:
            await asyncio.sleep(max(RECOUNT_PERIOD, len(self._registry.keys) / COUNTED_PER_SECOND))
            if self._registry.following:
                continue
            for namespace in self._namespaces.union(self._registry.namespaces):
                if self._recount(key := Key(namespace, NAME)):
                    self._recounting.add(key)
                    self._writer.mark(self._plan, key, Priority.REFRESH)
                    await asyncio.sleep(1 / RECOUNTS_PER_SECOND)
                await asyncio.sleep(0)

    async def set_nacos_service(
        self, namespace: str, path: str, settings: NacosService | None
    ) -> None:
        """Any replica may write this, as it is conditional. The others see it by their watch."""
        key = Key(namespace, NAME)
        for _ in range(5):
            stored, services = (
                self.cache.get(key),
                self._registry.policies[namespace].nacos_services,
            )
            if services.get(path) == settings:
                return
            changed = with_service(services, path, settings)
            value = {name: each.as_json() for name, each in changed.items()}
            try:
                if stored is None:
                    await self.cache.create(key, {}, spec={"nacosServices": value})
                elif isinstance(spec := stored.value.spec, Cause):
                    raise Conflict(
                        f"the ServiceRegistry {key} must be put right first. {spec.message}"
                    )
                else:
                    written = spec.model_dump(mode="json", exclude_unset=True)
                    await self.cache.put(key, stored, {"/spec": written | {"nacosServices": value}})
            except ApiError as error:
                raise Unavailable(f"the settings could not be stored: {error}") from None
        raise Unavailable("the ServiceRegistry keeps changing: try again")

    def _on_object(self, key: Key, old: RegistryObject | None, new: RegistryObject | None) -> None:
        if key.name != NAME:
            return
        if new is None:
            self._namespaces.discard(key.namespace)
            self._on_deleted(key.namespace)
            self._registry.policies.set(key.namespace, None)
        elif old is None or old.spec != new.spec:
            self._namespaces.add(key.namespace)
            if isinstance(new.spec, Cause):
                self._registry.policies.set(key.namespace, None)
                self._events.warn(self.cache, key, new.spec)
            else:
                self._registry.policies.set(key.namespace, new.spec)
            self._writer.mark(self._plan, key, Priority.TRANSITION)

    def _on_change(self, change: Change) -> None:
        if not self._registry.deciding:
            return
        key = Key(change.after.key.namespace, NAME)
        if change.began_preservation:
            cause = Cause("SelfPreservationStarted", change.after.cause.message)
            self._events.warn(self.cache, key, cause)
        elif change.ended_preservation:
            cause = Cause("SelfPreservationEnded", "No instance is preserved any longer")
            self._events.note(self.cache, key, cause)
        elif key.namespace in self._namespaces:
            return
        self._writer.mark(self._plan, key, Priority.UNREPEATED)

    def _plan(self, key: Key) -> Write | None:
        """Counting takes as long as the namespace is large, so counts wait for their turn."""
        if (stored := self.cache.get(key)) and key not in self._recounting:
            status, mode = stored.value.status, Mode.of(self._registry.preserving(key.namespace))
            if (status.mode, status.observed_generation) == (mode, stored.value.generation):
                return None
        self._recounting.discard(key)
        return self._recount(key)

    def _recount(self, key: Key) -> Write | None:
        stored = self.cache.get(key)
        if stored is None:
            # The spec stays empty, so that whoever applies one later owns every field.
            in_use = key.namespace in self._registry.namespaces
            return partial(self.cache.create, key, {}, spec={}) if in_use else None
        wanted = RegistryStatus.of(self._registry.headcount(key.namespace), stored.value.generation)
        if wanted == stored.value.status:
            return None
        return partial(self.cache.put, key, stored, {"/status": wanted.as_json()})
