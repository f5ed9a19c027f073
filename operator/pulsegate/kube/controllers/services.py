"""Keeps EndpointSlices for the Services that ask for a service's instances."""

import hashlib
import itertools
from collections.abc import Callable, Iterable
from functools import partial

from pulsegate.kube.api import ENDPOINT_SLICES, SERVICES, Api
from pulsegate.kube.cache import Cache
from pulsegate.kube.controllers import slices
from pulsegate.kube.controllers.events import Events
from pulsegate.kube.controllers.slices import ServiceObject, SliceObject
from pulsegate.kube.writer import Priority, Write, Writer
from pulsegate.registry.instance import Cause, Change, Instance, Key
from pulsegate.registry.publishing import Outlet, Placement, Publisher, Slice, next_write
from pulsegate.registry.registry import Registry
from pulsegate.registry.table import discard


class Services:
    def __init__(
        self, api: Api, registry: Registry, publisher: Publisher, writer: Writer, events: Events
    ) -> None:
        self.cache = Cache(api, SERVICES, slices.read_service)
        self.slices = Cache(api, ENDPOINT_SLICES, slices.read_slice, selector=slices.OURS)
        # Is told of an instance whose reason for being left out may have changed.
        self.on_verdict: Callable[[Key], None] = lambda key: None
        self._registry = registry
        self._publisher = publisher
        self._writer = writer
        self._events = events
        # By namespace and service, the Services that ask for it.
        self._outlets: dict[tuple[str, str], dict[str, Outlet]] = {}
        # By Service, its Ready instances and its slices.
        self._placements: dict[Key, dict[str, Placement]] = {}
        self._slices: dict[Key, dict[str, SliceObject]] = {}
        self.cache.subscribe(self._on_service)
        self.slices.subscribe(self._on_slice)
        registry.subscribe(self._on_change)

    def take_over(self) -> None:
        for key in {*self._placements, *self._slices}:
            self._mark(key)

    def objection(self, instance: Instance) -> Cause | None:
        """Why a Service that asks for this instance cannot have it."""
        if instance.spec.pod_ref and not instance.address:
            # Its Ready condition says what is wrong with its pod.
            return None
        verdicts = (self._publisher.place(instance, each) for each in self._outlets_of(instance))
        return next((verdict for verdict in verdicts if isinstance(verdict, Cause)), None)

    def reconsider(self, address: str) -> None:
        """A pod has taken this address, or given it up."""
        for instance in self._registry.at_address(address):
            if (outlets := self._outlets_of(instance)) or instance.probed:
                self._place(instance, outlets, listed=instance.ready)
                self.on_verdict(instance.key)

    def _outlets_of(self, instance: Instance) -> Iterable[Outlet]:
        outlets = self._outlets.get((instance.key.namespace, instance.service))
        return [outlets[name] for name in sorted(outlets)] if outlets else ()

    def _on_service(
        self, key: Key, old: ServiceObject | Cause | None, new: ServiceObject | Cause | None
    ) -> None:
        if old == new:
            return
        affected = []
        if isinstance(old, ServiceObject):
            discard(self._outlets, (key.namespace, old.outlet.service), key.name)
            del self._placements[key]
            affected += self._registry.of_service(key.namespace, old.outlet.service)
        if isinstance(new, ServiceObject):
            self._outlets.setdefault((key.namespace, new.outlet.service), {})[key.name] = new.outlet
            self._placements[key] = {}
            for instance in self._registry.of_service(key.namespace, new.outlet.service):
                self._place(instance, [new.outlet], listed=instance.ready)
                affected.append(instance)
        elif new:
            self._events.warn(self.cache, key, new)
        for instance in affected:
            self.on_verdict(instance.key)
        self._mark(key)

    def _on_slice(self, key: Key, old: SliceObject | None, new: SliceObject | None) -> None:
        if old:
            discard(self._slices, Key(key.namespace, old.service), key.name)
            self._mark(Key(key.namespace, old.service))
        if new:
            self._slices.setdefault(Key(key.namespace, new.service), {})[key.name] = new
            self._mark(Key(key.namespace, new.service))

    def _on_change(self, change: Change) -> None:
        if not self._outlets:
            return
        before, after = change.before, change.after
        if before and before.service != after.service:
            self._place(before, self._outlets_of(before), listed=False)
        self._place(after, self._outlets_of(after), listed=after.ready)

    def _place(self, instance: Instance, outlets: Iterable[Outlet], *, listed: bool) -> None:
        namespace, name = instance.key
        for outlet in outlets:
            placements = self._placements[key := Key(namespace, outlet.name)]
            old = placements.pop(name, None)
            if listed and isinstance(new := self._publisher.place(instance, outlet), Placement):
                placements[name] = new
            if placements.get(name) != old:
                self._mark(key)

    def _mark(self, key: Key) -> None:
        self._writer.mark(self._plan, key, Priority.POD)

    def _plan(self, key: Key) -> Write | None:
        stored, ours = self.cache.get(key), self._slices.get(key, {})
        # A slice of an earlier Service with this name is about to be collected as garbage.
        current = {n: s.content for n, s in ours.items() if stored and s.owner_uid == stored.uid}
        step = next_write(current, self._placements.get(key, {}).values())
        name, content = step or (next(iter(ours.keys() - current.keys()), None), None)
        if name and (existing := self.slices.get(slice_key := Key(key.namespace, name))):
            if not (content and content.targets):
                return partial(self.slices.delete, slice_key, existing)
            parts = {"/endpoints": slices.endpoints(content, key.namespace)}
            return partial(self.slices.put, slice_key, existing, parts)
        if content and stored and isinstance(stored.value, ServiceObject):
            return self._creation(key, stored.value, stored.uid, content)
        return None

    def _creation(self, key: Key, service: ServiceObject, uid: str, content: Slice) -> Write:
        # Not a random name, so that a create that is sent again makes no second slice.
        digest = hashlib.sha256(f"{uid}{content.shape}".encode()).hexdigest()[:8]
        names = (
            Key(key.namespace, f"{key.name}-{digest}-{number}") for number in itertools.count()
        )
        return partial(
            self.slices.create,
            next(name for name in names if self.slices.get(name) is None),
            slices.slice_metadata(service, uid),
            endpoints=slices.endpoints(content, key.namespace),
            **slices.slice_fields(content),
        )
