"""The registry as some Eureka clients see it: its documents, and the recent changes for deltas."""

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from isal import isal_zlib

from pulsegate.gateway.reply import Reply
from pulsegate.protocols.eureka import encode
from pulsegate.protocols.eureka.encode import Format
from pulsegate.protocols.eureka.status import status_of
from pulsegate.registry.instance import ALIVE, Change, Instance
from pulsegate.registry.limits import ROOM_PER_INSTANCE
from pulsegate.registry.nacos_spec import OPEN_PARTITION
from pulsegate.registry.registry import Registry
from pulsegate.registry.sharing import Scope
from pulsegate.registry.table import discard

T = TypeVar("T")

# A client that fetches less often than this may miss a change.
DELTA_WINDOW = 180.0
# A change drops what it outdates at once. This only keeps lastRenewalTimestamp from lagging far.
CACHE_LIFETIME = 30.0
MOST_DELETIONS = 20_000

_EVERYTHING, _DELTA = "everything", "delta"


@dataclass(slots=True, eq=False)
class Entry:
    instance: Instance
    action: str
    updated: int
    # The record in each format, cut in two at the number that every heartbeat changes.
    halves: dict[Format, tuple[bytes, bytes]] = field(default_factory=dict)
    # Worked out once, for when it is added and for when it is removed.
    status: str = ""
    vips: frozenset[tuple[str, str]] = frozenset()


class Catalog:
    def __init__(self, registry: Registry, scope: Scope) -> None:
        self._registry = registry
        self._clock = registry.clock
        self._scope = scope
        self._apps: dict[str, dict[str, Entry]] = {}
        self._vips: dict[tuple[str, str], dict[Entry, None]] = {}
        self._statuses = Counter[str]()
        self._recent = OrderedDict[tuple[str, str], tuple[float, Entry]]()
        # Encoded parts and whole answers, by what they are about and then by their form.
        self._cache: dict[Hashable, dict[Hashable, Any]] = {}
        self._cache_expiry = 0.0
        # py-eureka-client skips a delta whose version it has seen, so a restart repeats none.
        self._versions = itertools.count(encode.milliseconds(self._clock.wall()))
        # No history is known, so the first window's deltas add everyone. A client that has missed a
        # deletion then counts one too many, and fetches all anew.
        for namespace in scope.among(registry.namespaces):
            for instance in registry.of_namespace(namespace):
                self._update(instance)

    def follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if before and (before.service, before.id) != (after.service, after.id):
            self._update(before)
        self._update(after)

    # Answers.

    def everything(self, form: Format, gzip: bool) -> Reply:
        def build() -> Reply:
            sections = [self._section(service, form) for service in self._apps]
            return _reply(form.applications(1, _hashcode(self._statuses), sections), form, gzip)

        return self._cached(_EVERYTHING, (form, gzip), build)

    def delta(self, form: Format, gzip: bool) -> Reply:
        def build() -> Reply:
            self._forget_old_changes()
            # Java adopts an app that it does not know whole, so deletions must come last to stick.
            entries = sorted(
                (e for _, e in self._recent.values()), key=lambda e: e.action == "DELETED"
            )
            version = 2 + next(self._versions) % 2_000_000_000
            sections = self._sections(entries, form)
            return _reply(
                form.applications(version, _hashcode(self._statuses), sections), form, gzip
            )

        return self._cached(_DELTA, (form, gzip), build)

    def has_vip(self, route: str, name: str) -> bool:
        return (route, name) in self._vips

    def vip(self, route: str, name: str, form: Format) -> Reply:
        entries = self._vips.get((route, name), {})

        def build() -> Reply:
            hashcode = _hashcode(Counter(entry.status for entry in entries))
            return _reply(form.applications(-1, hashcode, self._sections(entries, form)), form)

        return self._cached((route, name), form, build) if entries else build()

    def application(self, service: str, form: Format) -> Reply | None:
        def build() -> Reply:
            return _reply(form.document(b"application", self._section(service, form)), form)

        return (
            self._cached(("app", service), (form, "reply"), build)
            if service in self._apps
            else None
        )

    def instance(self, service: str | None, instance_id: str, form: Format) -> Reply | None:
        """With no service, the first that has this id."""
        apps = self._apps.values() if service is None else [self._apps.get(service, {})]
        entry = next((app[instance_id] for app in apps if instance_id in app), None)
        return (
            _reply(form.document(b"instance", self._encoded(entry, form)), form) if entry else None
        )

    # Encoding.

    def _cached(self, topic: Hashable, variant: Hashable, build: Callable[[], T]) -> T:
        if (now := self._clock.now()) >= self._cache_expiry:
            self._cache, self._cache_expiry = {}, now + CACHE_LIFETIME
        variants: dict[Hashable, T] = self._cache.setdefault(topic, {})
        if variant not in variants:
            variants[variant] = build()
        return variants[variant]

    def _section(self, service: str, form: Format) -> bytes:
        entries = self._apps[service].values()
        return self._cached(("app", service), form, lambda: self._sections(entries, form)[0])

    def _sections(self, entries: Iterable[Entry], form: Format) -> list[bytes]:
        by_service: dict[str, list[bytes]] = {}
        for entry in entries:
            by_service.setdefault(entry.instance.service, []).append(self._encoded(entry, form))
        return [form.application(service.upper(), parts) for service, parts in by_service.items()]

    def _encoded(self, entry: Entry, form: Format) -> bytes:
        if form not in entry.halves:
            whole = form.instance(encode.record(entry.instance, entry.action, entry.updated, -1))
            head, _, tail = whole.partition(form.renewal_marker + b"-1")
            entry.halves[form] = (head + form.renewal_marker, tail)
        head, tail = entry.halves[form]
        renewed = encode.milliseconds(self._registry.renewal_time(entry.instance.key))
        return b"%s%d%s" % (head, renewed or entry.updated, tail)

    # Following the registry.

    def _update(self, changed: Instance) -> None:
        if changed.spec.nacos and changed.spec.partition != OPEN_PARTITION:
            return
        service, instance_id = changed.service, changed.id
        holder = self._registry.holder(self._scope, service, instance_id)
        self._show(service, instance_id, holder if holder and holder.phase in ALIVE else None)

    def _show(self, service: str, instance_id: str, instance: Instance | None) -> None:
        old = self._apps.get(service, {}).get(instance_id)
        now = encode.milliseconds(self._clock.wall())
        if instance:
            if old and _looks_the_same(instance, old.instance):
                return
            modified = old and old.instance.spec.override != instance.spec.override
            new = latest = Entry(instance, "MODIFIED" if modified else "ADDED", now)
        elif old:
            new, latest = None, Entry(_slim(old.instance), "DELETED", now)
        else:
            return

        if old:
            self._remove(service, instance_id)
        if new:
            self._add(service, instance_id, new)
        self._recent.pop((service, instance_id), None)
        self._recent[service, instance_id] = (self._clock.now(), latest)
        self._forget_old_changes()
        for topic in (_EVERYTHING, _DELTA, ("app", service)):
            self._cache.pop(topic, None)

    def _add(self, service: str, instance_id: str, entry: Entry) -> None:
        details = encode.details(entry.instance)
        entry.status = status_of(entry.instance)
        entry.vips = _vips(details.vip_address, details.secure_vip_address)
        self._apps.setdefault(service, {})[instance_id] = entry
        self._statuses[entry.status] += 1
        for vip in entry.vips:
            self._vips.setdefault(vip, {})[entry] = None
            self._cache.pop(vip, None)

    def _remove(self, service: str, instance_id: str) -> None:
        entry = discard(self._apps, service, instance_id)
        self._statuses[entry.status] -= 1
        for vip in entry.vips:
            discard(self._vips, vip, entry)
            self._cache.pop(vip, None)

    def _forget_old_changes(self) -> None:
        oldest = self._clock.now() - DELTA_WINDOW
        while self._recent and next(iter(self._recent.values()))[0] < oldest:
            self._recent.popitem(last=False)
        if len(self._recent) > self._statuses.total() + MOST_DELETIONS:
            # As after a restart: everyone is added, so a client that missed a deletion notices.
            now = self._clock.now()
            self._recent = OrderedDict(
                ((service, instance_id), (now, entry))
                for service, app in self._apps.items()
                for instance_id, entry in app.items()
            )


def _slim(instance: Instance) -> Instance:
    """No limit counts what has been deleted, so little of it is kept."""
    if instance.spec.size <= ROOM_PER_INSTANCE:
        return instance
    bare: dict[str, object] = {"metadata": {}, "eureka": None, "override": None}
    return instance._replace(spec=instance.spec.model_copy(update=bare))


def _looks_the_same(new: Instance, old: Instance) -> bool:
    return new.revision == old.revision and new == old._replace(phase=new.phase, cause=new.cause)


@lru_cache(maxsize=4096)
def _vips(plain: str | None, secure: str | None) -> frozenset[tuple[str, str]]:
    lists = {"vips": plain or "", "svips": secure or ""}
    return frozenset((route, name) for route in lists for name in lists[route].split(",") if name)


def _hashcode(statuses: Counter[str]) -> str:
    return "".join(f"{status}_{count}_" for status, count in sorted(statuses.items()) if count)


def _reply(pieces: list[bytes], form: Format, gzip: bool = False) -> Reply:
    if not gzip:
        return Reply(b"".join(pieces), form.headers)
    # Piece by piece: the memory for a whole registry costs more than compressing it does.
    packer = isal_zlib.compressobj(2, wbits=16 + isal_zlib.MAX_WBITS)
    packed = b"".join([*map(packer.compress, pieces), packer.flush()])
    return Reply(packed, form.headers | {"Content-Encoding": "gzip"})
