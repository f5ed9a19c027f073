"""The Ready instances of each service, as the own API lists and streams them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator

import orjson

from pulsegate.errors import TooMany
from pulsegate.gateway.gateway import Gateway
from pulsegate.gateway.views import Views
from pulsegate.protocols.native.messages import Endpoint
from pulsegate.registry.instance import Instance, service_key
from pulsegate.web.reply import JSON, Reply


class Listing:
    def __init__(self, viewer: str) -> None:
        self.entries: dict[str, bytes] = {}
        self.watches: set[Watch] = set()
        self.reply: Reply | None = None
        self._viewer = viewer

    @property
    def empty(self) -> bool:
        return not self.entries

    @property
    def watched(self) -> bool:
        return bool(self.watches)

    def show(self, instance: Instance, *, gone: bool) -> None:
        name = instance.key.name if instance.key.namespace == self._viewer else str(instance.key)
        listed = instance.ready and not gone
        entry = Endpoint.of(instance, name).model_dump_json().encode() if listed else None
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
        self._listings = Views(gateway, Listing)
        self._most_watches = most_watches
        self._watches = Counter[str]()

    def reply(self, namespace: str, service: str) -> Reply:
        service = service_key(service)
        listing = self._listings.open(namespace, service)
        if listing.reply is None:
            document = b'{"instances":[%s]}' % b",".join(listing.entries.values())
            listing.reply = Reply(document, JSON)
            self._listings.tidy(namespace, service)
        return listing.reply

    @contextlib.contextmanager
    def watch(self, namespace: str, service: str) -> Iterator[Watch]:
        if self._watches[namespace] >= self._most_watches:
            raise TooMany(
                f"the namespace {namespace} is at its limit of {self._most_watches:,} watches"
            )
        service = service_key(service)
        listing = self._listings.open(namespace, service)
        listing.watches.add(watch := Watch(listing))
        self._watches[namespace] += 1
        try:
            yield watch
        finally:
            if count := self._watches.pop(namespace) - 1:
                self._watches[namespace] = count
            listing.watches.remove(watch)
            self._listings.tidy(namespace, service)

    def wake_watches(self) -> None:
        for listing in self._listings:
            for watch in listing.watches:
                watch.woken.set()


def _line(kind: bytes, entries: Iterable[bytes], removed: list[str]) -> bytes:
    fields = (kind, b",".join(entries), orjson.dumps(removed))
    return b'{"type":"%s","instances":[%s],"removed":%s}\n' % fields
