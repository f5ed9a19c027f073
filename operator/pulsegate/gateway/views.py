"""What a protocol has encoded of each service, for each namespace that has asked for it."""

from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

from pulsegate.gateway.gateway import Gateway
from pulsegate.registry.instance import Change, Instance
from pulsegate.registry.table import discard


class View(Protocol):
    def show(self, instance: Instance, *, gone: bool) -> None: ...

    @property
    def empty(self) -> bool: ...

    @property
    def watched(self) -> bool: ...


V = TypeVar("V", bound=View)


class Views(Generic[V]):
    """The registry's changes keep them current. Nobody pays for a service that nobody reads."""

    def __init__(self, gateway: Gateway, new: Callable[[str], V]) -> None:
        """`new` makes an empty view for a namespace."""
        self._registry = gateway.registry
        self._sharing = gateway.sharing
        self._hints = gateway.hints
        self._new = new
        self._views: dict[str, dict[str, V]] = {}
        self._registry.subscribe(self._follow)

    def __iter__(self) -> Iterator[V]:
        return (view for views in self._views.values() for view in views.values())

    def find(self, viewer: str, service: str) -> V | None:
        return self._views.get(service, {}).get(viewer)

    def open(self, viewer: str, service: str) -> V:
        """`service` is a `service_key`. Whoever opens a view, or stops watching it, must `tidy`."""
        views = self._views.setdefault(service, {})
        if (view := views.get(viewer)) is None:
            view = views[viewer] = self._new(viewer)
            for instance in self._registry.seen_from(self._sharing.scope(viewer), service):
                view.show(instance, gone=False)
            if view.empty:
                self._hints.nothing_found(viewer, service)
        return view

    def tidy(self, viewer: str, service: str) -> None:
        view = self._views[service][viewer]
        if view.empty and not view.watched:
            discard(self._views, service, viewer)

    def _follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if self._views:
            if before and before.service != after.service:
                self._show(before, gone=True)
            self._show(after, gone=change.removed)

    def _show(self, instance: Instance, *, gone: bool) -> None:
        if views := self._views.get(service := instance.service):
            for viewer in self._sharing.scope(instance.key.namespace).among(views):
                views[viewer].show(instance, gone=gone)
                self.tidy(viewer, service)
