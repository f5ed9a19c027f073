"""The Ready instances of each service, encoded once and kept current by the registry's changes."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import orjson

from pulsegate.gateway.http import JSON
from pulsegate.gateway.reply import Reply
from pulsegate.protocols.native.messages import Endpoint
from pulsegate.registry.instance import Change, Instance, service_key
from pulsegate.registry.registry import Registry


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
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # Only services that someone has asked for: nobody pays for the encoding of the rest.
        self._listings: dict[tuple[str, str], Listing] = {}
        registry.subscribe(self._follow)

    def reply(self, namespace: str, service: str) -> Reply:
        key = (namespace, service_key(service))
        listing = self._listing(key)
        if listing.reply is None:
            document = b'{"instances":[%s]}' % b",".join(listing.entries.values())
            listing.reply = Reply(document, JSON)
            self._drop_if_idle(key)
        return listing.reply

    @contextlib.contextmanager
    def watch(self, namespace: str, service: str) -> Iterator[Watch]:
        key = (namespace, service_key(service))
        listing = self._listing(key)
        listing.watches.add(watch := Watch(listing))
        try:
            yield watch
        finally:
            listing.watches.remove(watch)
            self._drop_if_idle(key)

    def wake_watches(self) -> None:
        for listing in self._listings.values():
            for watch in listing.watches:
                watch.woken.set()

    def _listing(self, key: tuple[str, str]) -> Listing:
        if key not in self._listings:
            instances = self._registry.of_service(*key)
            self._listings[key] = Listing({i.key.name: _encode(i) for i in instances if i.ready})
        return self._listings[key]

    def _drop_if_idle(self, key: tuple[str, str]) -> None:
        if not self._listings[key].entries and not self._listings[key].watches:
            del self._listings[key]

    def _follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if before and before.service != after.service:
            self._put(before, listed=False)
        self._put(after, listed=after.ready)

    def _put(self, instance: Instance, *, listed: bool) -> None:
        key = (instance.key.namespace, instance.service)
        if listing := self._listings.get(key):
            listing.put(instance.key.name, _encode(instance) if listed else None)
            self._drop_if_idle(key)


def _encode(instance: Instance) -> bytes:
    return Endpoint.of(instance).model_dump_json().encode()


def _line(kind: bytes, entries: Iterable[bytes], removed: list[str]) -> bytes:
    fields = (kind, b",".join(entries), orjson.dumps(removed))
    return b'{"type":"%s","instances":[%s],"removed":%s}\n' % fields
