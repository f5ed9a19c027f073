"""Tells the registry what ServiceInstance objects say.

A Declared object is the truth about its spec. For a registered one, memory is: the object supplies
only its override and its own deletion.

An Ephemeral instance ends with its object only if someone deleted that very object. If the object
went with its CRD, or is just missing from a list, the instance stays and is written again.
"""

import logging

from pulsegate.health import Health
from pulsegate.kube.api import INSTANCES, Api, Json
from pulsegate.kube.cache import Cache, key_of
from pulsegate.kube.controllers.deletions import Deletions
from pulsegate.kube.controllers.events import Events
from pulsegate.kube.controllers.instance_writes import (
    InstanceObject,
    InstanceWrites,
    registered_spec,
)
from pulsegate.kube.objects import read_object
from pulsegate.kube.status import InstanceStatus, timestamp
from pulsegate.kube.writer import Priority, Writer
from pulsegate.registry.instance import Cause, Change, Instance, Key
from pulsegate.registry.spec import InstanceSpec, Lifecycle
from pulsegate.replicas.ledger import Ledger

log = logging.getLogger(__name__)

EDIT_UNDONE = Cause(
    "EditUndone",
    "A client registered this instance, so an edit to anything but spec.override is put back. "
    "To declare it, delete it and apply it while the client is stopped",
)


class Instances:
    def __init__(
        self, api: Api, ledger: Ledger, health: Health, writer: Writer, events: Events
    ) -> None:
        self.cache = Cache(api, INSTANCES, self._read)
        self._ledger = ledger
        self._registry = ledger.registry
        self.writes = InstanceWrites(self.cache, ledger, writer, events)
        self._events = events
        self.deletions = Deletions(api, ledger, health, self.writes.mark)
        ledger.revert = self._revert
        self.cache.subscribe(self._on_object, self._on_missing)
        self._registry.subscribe(self._on_change)

    # Specs are most of our memory, so the registry and the cache share each where they can.

    def _read(self, body: Json) -> InstanceObject:
        return _sharing(
            read_object(InstanceSpec, InstanceStatus, body), self._registry.get(key_of(body))
        )

    def _on_change(self, change: Change) -> None:
        if self._registry.following and (stored := self.cache.get(change.after.key)):
            self.cache.swap(change.after.key, _sharing(stored.value, change.after))

    # What objects say.

    def take_over(self) -> None:
        """Square a new leader's copy, which may be empty or behind, with what is stored."""
        registry = self._registry
        self.writes.reset()
        self._ledger.catch_up_with(stored.stamp or 0 for _, stored in self.cache.items())
        for key in list(filter(self._ledger.has_vanished, self._ledger.deletions)):
            registry.forget(key)
        self._ledger.deletions.clear()
        for key in registry.keys:
            if self.cache.get(key) is None:
                self.writes.mark(key, Priority.CREATE)
                if (instance := registry.get(key)) and (instance.declared or instance.persistent):
                    self.writes.disputed.add(key)
        for key, stored in self.cache.items():
            registry.loading = registry.get(key) is None
            if spec := registered_spec(stored):
                self._square(key, spec, stored)
                self.writes.mark(key, Priority.TRANSITION)
            else:
                self._on_object(key, None, stored)
        registry.loading = False

    def _square(self, key: Key, spec: InstanceSpec, stored: InstanceObject) -> None:
        instance = self._registry.get(key)
        if self._was_removed(key, stored):
            self.writes.tombstones.add(key)
        elif instance is None or instance.declared or self._is_newer(key, stored):
            self._restore(key, spec, stored)
        elif spec.lifecycle is not instance.spec.lifecycle or (
            not instance.persistent
            and self._is_outdated(key, stored)
            and not self._is_of_this_life(stored, instance)
        ):
            self.writes.tombstones.add(key)
        elif spec.override != instance.spec.override:
            self.writes.disputed.add(key)
        if key in self.writes.tombstones or key in self.writes.disputed:
            self.writes.mark(key, Priority.UNREPEATED)

    def _revert(self, key: Key) -> None:
        instance, stored = self._registry.get(key), self.cache.get(key)
        spec = stored and registered_spec(stored.value)
        if self._registry.following or (instance and instance.declared):
            return
        if instance and not instance.persistent:
            self._registry.amend(key, override=self.writes.stored_override(key))
        elif stored and spec and spec.lifecycle is Lifecycle.PERSISTENT:
            self.writes.tombstones.discard(key)
            if instance is None or instance.spec != spec:
                self._restore(key, spec, stored.value)
        else:
            self._registry.deregister(key)

    def _on_object(self, key: Key, old: InstanceObject | None, new: InstanceObject | None) -> None:
        if self._registry.following:
            self.writes.reset()
            self._note_deletion(key, old, new)
            return
        if new and not new.deleting and key in self._ledger.deletions:
            # A new object has its name, so the CRD is not going.
            self.deletions.confirm(key)
            self.writes.tombstones.discard(key)
        if new is None or new.deleting:
            if key in self.writes.tombstones:
                self.writes.tombstones.remove(key)
            elif old and not old.deleting and not self._has_said_more(key, old):
                self._on_deleted(key)
        elif isinstance(new.spec, Cause):
            self.writes.tombstones.discard(key)
            if old is None or old.spec != new.spec:
                self._registry.forget(key)
                self._events.warn(self.cache, key, new.spec)
        else:
            self._take(key, old, new.spec, new)
        # Whatever else we sent was conditional on an earlier version, so it can no longer land.
        self.writes.sent.pop(key, None)
        self.writes.mark(key, Priority.TRANSITION)

    def _on_missing(self, key: Key, old: InstanceObject) -> None:
        if key in self.writes.tombstones or not self._is_ephemeral(key):
            self._on_object(key, old, None)
        else:
            self.writes.sent.pop(key, None)
            self.writes.mark(key, Priority.CREATE)

    def forget_namespace(self, namespace: str) -> None:
        if not self._registry.following:
            for instance in self._registry.of_namespace(namespace):
                self._registry.forget(instance.key)
        self.writes.forget_namespace(namespace)

    def _on_deleted(self, key: Key) -> None:
        if self._is_ephemeral(key):
            self._suspect_deletion(key, self._ledger.stamps.get(key, 0))
        else:
            self._registry.forget(key)

    def _suspect_deletion(self, key: Key, stamp: int) -> None:
        self._ledger.deletions[key] = stamp
        if self._is_ephemeral(key):
            self.deletions.check(key)

    def _is_ephemeral(self, key: Key) -> bool:
        instance = self._registry.get(key)
        return instance is not None and instance.spec.lifecycle is Lifecycle.EPHEMERAL

    def _note_deletion(
        self, key: Key, old: InstanceObject | None, new: InstanceObject | None
    ) -> None:
        instance = self._registry.get(key)
        if new and not new.deleting:
            self._ledger.deletions.pop(key, None)
        elif old and instance:
            copied = self._ledger.copied_at if self._is_of_this_life(old, instance) else 0
            self._suspect_deletion(key, max(old.stamp or 0, copied))

    def _is_of_this_life(self, stored: InstanceObject, instance: Instance) -> bool:
        """Rather than of an earlier instance with its name, which had yet to be deleted."""
        lease = stored.status.lease
        if lease and lease.registration_time and instance.registration_time:
            return lease.registration_time == timestamp(instance.registration_time)
        return not self._is_outdated(instance.key, stored)

    def _is_outdated(self, key: Key, stored: InstanceObject) -> bool:
        return (stored.stamp or 0) < self._ledger.stamps.get(key, 0)

    def _has_said_more(self, key: Key, deleted: InstanceObject) -> bool:
        """A leader that took our place unnoticed may have deleted it, not knowing of this."""
        instance = self._registry.get(key)
        return bool(
            instance
            and instance.spec.lifecycle is Lifecycle.EPHEMERAL
            and instance.spec != deleted.spec
            and self._is_outdated(key, deleted)
        )

    def _is_newer(self, key: Key, stored: InstanceObject) -> bool:
        return (stored.stamp or 0) > self._ledger.stamps.get(key, 0)

    def _was_removed(self, key: Key, stored: InstanceObject) -> bool:
        return key in self._ledger.removals and (stored.stamp or 0) <= self._ledger.stamps[key]

    def _restore(self, key: Key, spec: InstanceSpec, stored: InstanceObject) -> None:
        status = stored.status
        self._registry.restore(status.instance(key, spec), status.renewal_time)
        self._ledger.note(key, max(stored.stamp or 0, self._ledger.stamps.get(key, 0)))

    def _take(
        self, key: Key, earlier: InstanceObject | None, spec: InstanceSpec, stored: InstanceObject
    ) -> None:
        if spec.lifecycle is Lifecycle.DECLARED:
            self.writes.tombstones.discard(key)
        if key in self.writes.tombstones:
            return
        instance = self._registry.get(key)
        if spec.lifecycle is Lifecycle.EPHEMERAL and self._was_removed(key, stored):
            # An earlier leader's last write.
            self.writes.tombstones.add(key)
        elif instance is None:
            self._restore(key, spec, stored)
        elif spec.lifecycle is Lifecycle.DECLARED:
            self._registry.declare(key, spec)
        elif self._is_newer(key, stored):
            self._restore(key, spec, stored)
        elif spec.lifecycle is not instance.spec.lifecycle:
            self.writes.tombstones.add(key)
        # Memory may already have moved on from a write of our own.
        elif spec not in (sent := self.writes.sent.get(key, ())):
            old = registered_spec(earlier)
            if spec.override != (old.override if old else None):
                self._registry.amend(key, override=spec.override)
            by_hand = earlier and earlier.stamp == stored.stamp
            if old and by_hand and not any(_same_record(spec, known) for known in (old, *sent)):
                log.warning("%s: %s", key, EDIT_UNDONE.message)
                self._events.warn(self.cache, key, EDIT_UNDONE)


def _sharing(stored: InstanceObject, instance: Instance | None) -> InstanceObject:
    same = instance and instance.spec == stored.spec
    return stored._replace(spec=instance.spec) if instance and same else stored


def _same_record(one: InstanceSpec, other: InstanceSpec) -> bool:
    return one.model_copy(update={"override": other.override}) == other
