"""The Ready instances of each service, encoded once and kept current by the registry's changes."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import orjson

from pulsegate.errors import TooMany
from pulsegate.gateway.gateway import Gateway
from pulsegate.gateway.http import JSON
from pulsegate.gateway.reply import Reply
from pulsegate.protocols.native.messages import Endpoint
from pulsegate.registry.instance import Change, Instance, service_key
from pulsegate.registry.table import discard


@dataclass(eq=False)
class Listing:
    entries: dict[str, bytes]
    watches: set["Watch"] = field(default_factory=set)
    reply: Reply | None = None

    def put(self, name: str, entry: bytes | None) -> None:
        if entry == self.entries.get(name):
            return
        if entry:
            self.entries[name] = entry
        else:
            del self.entries[name]
        self.reply = None
        for watch in self.watches:
            watch.notice(name)


class Watch:
    """One reader's place in a listing. It keeps names, not events, so a slow one costs little."""

    def __init__(self, listing: Listing) -> None:
        self.woken = asyncio.Event()
        self._listing = listing
        self._changed: set[str] | None = None

    def notice(self, name: str) -> None:
        if self._changed is not None:
            self._changed.add(name)
            if len(self._changed) > len(self._listing.entries) + 1000:
                self._changed = None
        self.woken.set()

    def next_line(self) -> bytes:
        entries, changed = self._listing.entries, self._changed
        self._changed = set()
        self.woken.clear()
        if changed is None:
            return _line(b"snapshot", entries.values(), [])
        present = (entries[name] for name in changed if name in entries)
        return _line(b"update", present, [name for name in changed if name not in entries])


class Directory:
    def __init__(self, gateway: Gateway, most_watches: int) -> None:
        self._registry = gateway.registry
        self._sharing = gateway.sharing
        self._hints = gateway.hints
        self._most_watches = most_watches
        self._watches = Counter[str]()
        # By service and by the namespace that asked. Nobody pays for the encoding of the rest.
        self._listings: dict[str, dict[str, Listing]] = {}
        self._registry.subscribe(self._follow)

    def reply(self, namespace: str, service: str) -> Reply:
        service = service_key(service)
        listing = self._listing(service, namespace)
        if listing.reply is None:
            document = b'{"instances":[%s]}' % b",".join(listing.entries.values())
            listing.reply = Reply(document, JSON)
            self._drop_if_idle(service, namespace)
        return listing.reply

    @contextlib.contextmanager
    def watch(self, namespace: str, service: str) -> Iterator[Watch]:
        if self._watches[namespace] >= self._most_watches:
            raise TooMany(
                f"the namespace {namespace} is at its limit of {self._most_watches:,} watches"
            )
        service = service_key(service)
        listing = self._listing(service, namespace)
        listing.watches.add(watch := Watch(listing))
        self._watches[namespace] += 1
        try:
            yield watch
        finally:
            if count := self._watches.pop(namespace) - 1:
                self._watches[namespace] = count
            listing.watches.remove(watch)
            self._drop_if_idle(service, namespace)

    def wake_watches(self) -> None:
        for listings in self._listings.values():
            for listing in listings.values():
                for watch in listing.watches:
                    watch.woken.set()

    def _listing(self, service: str, viewer: str) -> Listing:
        listings = self._listings.setdefault(service, {})
        if viewer not in listings:
            listings[viewer] = listing = Listing({})
            for namespace in self._sharing.scope(viewer).among(self._registry.namespaces):
                for instance in self._registry.of_service(namespace, service):
                    _put(listing, viewer, instance, listed=instance.ready)
            if not listing.entries:
                self._hints.nothing_found(viewer, service)
        return listings[viewer]

    def _drop_if_idle(self, service: str, viewer: str) -> None:
        listing = self._listings[service][viewer]
        if not listing.entries and not listing.watches:
            discard(self._listings, service, viewer)

    def _follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if before and before.service != after.service:
            self._tell_viewers(before, listed=False)
        self._tell_viewers(after, listed=after.ready)

    def _tell_viewers(self, instance: Instance, *, listed: bool) -> None:
        if listings := self._listings.get(service := instance.service):
            for viewer in self._sharing.scope(instance.key.namespace).among(listings):
                _put(listings[viewer], viewer, instance, listed=listed)
                self._drop_if_idle(service, viewer)


def _put(listing: Listing, viewer: str, instance: Instance, *, listed: bool) -> None:
    name = instance.key.name if instance.key.namespace == viewer else str(instance.key)
    listing.put(name, Endpoint.of(instance, name).model_dump_json().encode() if listed else None)


def _line(kind: bytes, entries: Iterable[bytes], removed: list[str]) -> bytes:
    fields = (kind, b",".join(entries), orjson.dumps(removed))
    return b'{"type":"%s","instances":[%s],"removed":%s}\n' % fields
