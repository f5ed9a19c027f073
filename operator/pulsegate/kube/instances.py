"""Keeps ServiceInstance objects and the registry in step.

A Declared object is the truth about its spec. For a registered one, memory is: the object supplies
only its override and its own deletion.
"""

import asyncio
import logging
from functools import partial

from pulsegate.errors import Unavailable
from pulsegate.kube.api import INSTANCES, Api, Json
from pulsegate.kube.cache import Cache, Stored
from pulsegate.kube.events import Events
from pulsegate.kube.objects import Object, read_object
from pulsegate.kube.status import InstanceStatus
from pulsegate.kube.writer import Priority, Write, Writer
from pulsegate.registry.instance import DELETED, DEREGISTERED, Cause, Change, Instance, Key, Phase
from pulsegate.registry.registry import Registry
from pulsegate.registry.spec import InstanceSpec, Lifecycle

log = logging.getLogger(__name__)

InstanceObject = Object[InstanceSpec, InstanceStatus]

FLUSH_TIMEOUT = 4.0
EDIT_UNDONE = Cause(
    "EditUndone",
    "A client registered this instance, so an edit to anything but spec.override is put back. "
    "To declare it, delete it and apply it while the client is stopped",
)


class Instances:
    def __init__(self, api: Api, registry: Registry, writer: Writer, events: Events) -> None:
        self.cache = Cache(api, INSTANCES, partial(read_object, InstanceSpec, InstanceStatus))
        self._registry = registry
        self._writer = writer
        self._events = events
        # Names whose object belongs to an instance that has been removed.
        self._tombstones: set[Key] = set()
        # Specs that we have sent and not yet seen stored. Even one that failed may turn up.
        self._sent: dict[Key, tuple[InstanceSpec, ...]] = {}
        self._refreshing: set[Key] = set()

    def load(self) -> None:
        self._registry.subscribe(self._on_change)
        self.cache.subscribe(self._on_object)
        self._registry.subscribe(self._announce)

    async def refresh(self, rate: float) -> None:
        """Spend a fixed budget on `lastRenewalTime`, on whoever has waited longest."""
        renewed = self._registry.renewed
        while True:
            # A little over the period, so that jitter puts no extra write into a second.
            await asyncio.sleep(1.02 / rate)
            # While other writes keep the writer busy, refreshes must not pile up into a burst.
            if renewed and self._writer.queued(Priority.REFRESH) < rate:
                key, _ = renewed.popitem(last=False)
                self._refreshing.add(key)
                self._writer.mark(self._plan, key, Priority.REFRESH)

    async def flush(self, key: Key) -> None:
        self._writer.mark(self._plan, key, Priority.UNREPEATED)
        try:
            async with asyncio.timeout(FLUSH_TIMEOUT):
                while not self._is_stored(key):
                    await asyncio.sleep(0.01)
        except TimeoutError:
            if self._registry.get(key) is None:
                # The deregistration is refused, so its delete must not follow later.
                self._tombstones.discard(key)
            raise Unavailable(f"{key} could not be stored in Kubernetes: try again") from None

    def _is_stored(self, key: Key) -> bool:
        instance, stored = self._registry.get(key), self.cache.get(key)
        if key in self._tombstones:
            return False
        return instance is None or (stored is not None and stored.value.spec == instance.spec)

    # From the cluster to the registry.

    def _on_object(self, key: Key, old: InstanceObject | None, new: InstanceObject | None) -> None:
        if new is None or new.deleting:
            if key in self._tombstones:
                self._tombstones.remove(key)
            elif old and not old.deleting:
                self._registry.forget(key)
        elif isinstance(new.spec, Cause):
            self._tombstones.discard(key)
            if old is None or old.spec != new.spec:
                self._registry.forget(key)
                self._events.warn(self.cache, key, new.spec)
        else:
            self._take(key, _registered_spec(old), new.spec, new.status)
        # Whatever else we sent was conditional on an earlier version, so it can no longer land.
        self._sent.pop(key, None)
        self._writer.mark(self._plan, key, Priority.TRANSITION)

    def _take(
        self, key: Key, old: InstanceSpec | None, spec: InstanceSpec, status: InstanceStatus
    ) -> None:
        if spec.lifecycle is Lifecycle.DECLARED:
            self._tombstones.discard(key)
        if key in self._tombstones:
            return
        instance = self._registry.get(key)
        if instance is None:
            self._registry.restore(status.instance(key, spec), status.renewal_time)
        elif spec.lifecycle is Lifecycle.DECLARED:
            self._registry.declare(key, spec)
        elif spec.lifecycle is not instance.spec.lifecycle:
            self._tombstones.add(key)
        # Memory may already have moved on from a write of our own.
        elif spec not in (sent := self._sent.get(key, ())):
            if spec.override != (old.override if old else None):
                self._registry.amend(key, override=spec.override)
            if old and not any(_same_record(spec, known) for known in (old, *sent)):
                log.warning("%s: %s", key, EDIT_UNDONE.message)
                self._events.warn(self.cache, key, EDIT_UNDONE)

    # From the registry to the cluster.

    def _on_change(self, change: Change) -> None:
        before, after = change.before, change.after
        stored = self.cache.get(after.key)
        priority = Priority.TRANSITION
        if change.removed:
            if _registered_spec(stored.value) if stored else after.key in self._sent:
                self._tombstones.add(after.key)
            priority = Priority.UNREPEATED
        elif stored is None:
            priority = Priority.CREATE
        elif before and before.spec is not after.spec and not after.declared:
            priority = Priority.UNREPEATED
        self._writer.mark(self._plan, after.key, priority)

    def _announce(self, change: Change) -> None:
        """An Event for each transition but those of an uneventful life: arriving and leaving."""
        before, after = change.before, change.after
        if not before or not change.is_transition or (before.up_time is None and after.ready):
            return
        if change.removed and after.cause in (DEREGISTERED, DELETED):
            return
        ready, cause = after.readiness
        if ready and after.phase is Phase.HEALTHY:
            self._events.note(self.cache, after.key, cause)
        else:
            self._events.warn(self.cache, after.key, cause)

    def _plan(self, key: Key) -> Write | None:
        refreshing = key in self._refreshing
        self._refreshing.discard(key)
        instance, stored = self._registry.get(key), self.cache.get(key)
        if key in self._tombstones:
            return partial(self._bury, key, stored)
        if stored is None:
            return partial(self.cache.create, key, self._sending(instance)) if instance else None

        generation, spec, status, deleting = stored.value
        if deleting:
            return None
        if isinstance(spec, Cause):
            wanted = status.rejecting(spec, generation)
        elif instance is None:
            return None
        elif not instance.declared and instance.spec != spec:
            return partial(self.cache.replace, key, stored, "spec", self._sending(instance))
        else:
            wanted = status.showing(instance, generation)
            if refreshing or wanted != status:
                self._registry.renewed.pop(key, None)
                wanted = wanted.renewed_at(self._registry.renewal_time(key))
        if wanted == status:
            return None
        return partial(self.cache.replace, key, stored, "status", wanted.as_json())

    def _sending(self, instance: Instance) -> Json:
        self._sent[instance.key] = (*self._sent.get(instance.key, ())[-3:], instance.spec)
        return instance.spec.as_json()

    async def _bury(self, key: Key, stored: Stored[InstanceObject] | None) -> None:
        if stored:
            await self.cache.delete(key, stored)
            return
        await self.cache.refetch(key)
        if self.cache.get(key) is None:
            self._tombstones.discard(key)
            self._sent.pop(key, None)


def _same_record(one: InstanceSpec, other: InstanceSpec) -> bool:
    return one.model_copy(update={"override": other.override}) == other


def _registered_spec(stored: InstanceObject | None) -> InstanceSpec | None:
    """The spec of an object that is ours to rewrite and to delete."""
    if stored is None or stored.deleting or isinstance(stored.spec, Cause):
        return None
    return None if stored.spec.lifecycle is Lifecycle.DECLARED else stored.spec
