"""Keeps ServiceInstance objects as the registry has them."""

import asyncio
from collections.abc import Callable
from functools import partial

from pulsegate.errors import Unavailable
from pulsegate.kube.api import Json
from pulsegate.kube.cache import Cache, Stored
from pulsegate.kube.controllers.events import Events
from pulsegate.kube.objects import STAMP, Object, stamping
from pulsegate.kube.status import InstanceStatus
from pulsegate.kube.writer import Priority, Write, Writer
from pulsegate.registry.instance import DELETED, DEREGISTERED, Cause, Change, Instance, Key, Phase
from pulsegate.registry.spec import InstanceSpec, Lifecycle, Override
from pulsegate.replicas.ledger import Ledger

InstanceObject = Object[InstanceSpec, InstanceStatus]


class InstanceWrites:
    def __init__(
        self, cache: Cache[InstanceObject], ledger: Ledger, writer: Writer, events: Events
    ) -> None:
        # Names whose object belongs to an instance that has been removed.
        self.tombstones: set[Key] = set()
        # Specs that we have sent and not yet seen stored. Even one that failed may turn up.
        self.sent: dict[Key, tuple[InstanceSpec, ...]] = {}
        self._refreshing: set[Key] = set()
        # Where an earlier leader's word and our watch differ. Either may be behind.
        self.disputed: set[Key] = set()
        # By the type of a condition that shows only when it is False, what says why it is.
        self.objections: dict[str, Callable[[Instance], Cause | None]] = {}
        self._cache = cache
        self._ledger = ledger
        self._registry = ledger.registry
        self._writer = writer
        self._events = events
        self._registry.subscribe(self._on_change)
        self._registry.subscribe(self._announce)

    def reset(self) -> None:
        """Forget what we knew as the leader of an earlier term."""
        self.tombstones.clear()
        self.sent.clear()
        self.disputed.clear()

    def forget_namespace(self, namespace: str) -> None:
        for keys in (self.tombstones, self.disputed, self._refreshing):
            keys.difference_update([key for key in keys if key.namespace == namespace])
        self.sent = {key: specs for key, specs in self.sent.items() if key.namespace != namespace}

    def mark(self, key: Key, priority: Priority = Priority.TRANSITION) -> None:
        self._writer.mark(self._plan, key, priority)

    async def refresh(self, rate: float) -> None:
        """Spend a fixed budget on `lastRenewalTime`, on whoever has waited longest."""
        renewed = self._registry.renewed
        while True:
            # A little over the period, so that jitter puts no extra write into a second.
            await asyncio.sleep(1.02 / rate)
            if renewed and not self._registry.following:
                key, _ = renewed.popitem(last=False)
                # While a namespace's writes are held up, refreshes must not pile up into a burst.
                if self._writer.queued(key.namespace, Priority.REFRESH) < rate:
                    self._refreshing.add(key)
                    self.mark(key, Priority.REFRESH)

    async def flush(self, key: Key, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                while not self._is_stored(key):
                    await asyncio.sleep(0.01)
        except TimeoutError:
            raise Unavailable(f"{key} could not be stored in Kubernetes: try again") from None

    def stored_override(self, key: Key) -> Override | None:
        stored = None if key in self.tombstones else self._cache.get(key)
        spec = stored and registered_spec(stored.value)
        return spec.override if spec else None

    def _is_stored(self, key: Key) -> bool:
        instance, stored = self._registry.get(key), self._cache.get(key)
        if key in self.tombstones:
            return False
        if instance is None:
            return not (stored and registered_spec(stored.value))
        return stored is not None and stored.value.spec == instance.spec

    def _on_change(self, change: Change) -> None:
        before, after = change.before, change.after
        if change.removed:
            self.disputed.discard(after.key)
        if self._registry.following:
            return
        stored = self._cache.get(after.key)
        priority = Priority.TRANSITION
        if change.removed:
            if registered_spec(stored.value) if stored else after.key in self.sent:
                self.tombstones.add(after.key)
            priority = Priority.UNREPEATED
        elif after.persistent or after.spec.override != (before and before.spec.override):
            priority = Priority.UNREPEATED
        elif stored is None:
            priority = Priority.CREATE
        elif before and before.spec is not after.spec and not after.declared:
            priority = Priority.UNREPEATED
        self.mark(after.key, priority)

    def _announce(self, change: Change) -> None:
        """An Event for each transition but those of an uneventful life: arriving and leaving."""
        before, after = change.before, change.after
        if not before or not change.is_transition or (before.up_time is None and after.ready):
            return
        if change.removed and after.cause in (DEREGISTERED, DELETED):
            return
        ready, cause = after.readiness
        if ready and after.phase is Phase.HEALTHY:
            self._events.note(self._cache, after.key, cause)
        else:
            self._events.warn(self._cache, after.key, cause)

    def _plan(self, key: Key) -> Write | None:
        refreshing = key in self._refreshing
        self._refreshing.discard(key)
        instance, stored = self._registry.get(key), self._cache.get(key)
        if key in self.tombstones:
            return partial(self._bury, key, stored)
        stamp = self._ledger.stamps.get(key, 0)
        if key in self.disputed:
            return partial(self._look_again, key)
        if stored is None:
            # An object that someone may have deleted on purpose is not made again just yet.
            if instance is None or self._ledger.has_vanished(key):
                return None
            metadata = {"annotations": {STAMP: str(stamp)}}
            return partial(self._cache.create, key, metadata, spec=self._sending(instance))

        if stored.value.deleting:
            return None
        generation, spec, status = stored.value.generation, stored.value.spec, stored.value.status
        if isinstance(spec, Cause):
            wanted = status.rejecting(spec, generation)
        elif instance is None:
            return None
        elif not instance.declared and instance.spec != spec:
            parts = {"/spec": self._sending(instance)} | stamping(stored.value, stamp)
            return partial(self._cache.put, key, stored, parts)
        else:
            objections = {kind: ask(instance) for kind, ask in self.objections.items()}
            wanted = status.showing(instance, generation, objections)
            if refreshing or wanted != status:
                self._registry.renewed.pop(key, None)
                wanted = wanted.renewed_at(self._registry.renewal_time(key))
        if wanted == status:
            return None
        return partial(self._cache.put, key, stored, {"/status": wanted.as_json()})

    def _sending(self, instance: Instance) -> Json:
        self.sent[instance.key] = (*self.sent.get(instance.key, ())[-3:], instance.spec)
        return instance.spec.as_json()

    async def _look_again(self, key: Key) -> None:
        await self._cache.refetch(key)
        if key not in self.disputed or self._registry.following:
            return
        self.disputed.remove(key)
        if self._cache.get(key) is None:
            self._registry.forget(key)
        elif (instance := self._registry.get(key)) and not instance.declared:
            # An override that is not stored has not been confirmed to anyone.
            self._registry.amend(key, override=self.stored_override(key))

    async def _bury(self, key: Key, stored: Stored[InstanceObject] | None) -> None:
        if stored:
            await self._cache.delete(key, stored)
            return
        await self._cache.refetch(key)
        if self._cache.get(key) is None:
            self.tombstones.discard(key)
            self.sent.pop(key, None)


def registered_spec(stored: InstanceObject | None) -> InstanceSpec | None:
    """The spec of an object that is ours to rewrite and to delete."""
    if stored is None or stored.deleting or isinstance(stored.spec, Cause):
        return None
    return None if stored.spec.lifecycle is Lifecycle.DECLARED else stored.spec
