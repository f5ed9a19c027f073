"""The registry as some Eureka clients see it: who is listed, and the recent changes for deltas."""

import itertools
from collections import Counter, OrderedDict
from functools import lru_cache

from pulsegate.protocols.eureka import encode
from pulsegate.protocols.eureka.encode import Format
from pulsegate.protocols.eureka.shelf import CACHE_LIFETIME, Entry, Shelf, plain, section
from pulsegate.protocols.eureka.status import status_of
from pulsegate.registry.instance import ALIVE, Change, Instance
from pulsegate.registry.limits import ROOM_PER_INSTANCE
from pulsegate.registry.nacos_spec import OPEN_PARTITION
from pulsegate.registry.registry import Registry
from pulsegate.registry.sharing import Scope
from pulsegate.registry.table import discard
from pulsegate.web.reply import Reply

# A client that fetches less often than this may miss a change.
DELTA_WINDOW = 180.0
MOST_DELETIONS = 20_000

# A route, and a name.
Vip = tuple[str, str]


class Catalog:
    def __init__(self, registry: Registry, scope: Scope) -> None:
        self._registry = registry
        self._clock = registry.clock
        self._scope = scope
        self._statuses = Counter[str]()
        # py-eureka-client skips a delta whose version it has seen, so a restart repeats none.
        versions = itertools.count(encode.milliseconds(self._clock.wall()))
        self.listed = Shelf(registry, lambda: (1, _hashcode(self._statuses)))
        self._recent = Shelf(
            registry, lambda: (2 + next(versions) % 2_000_000_000, _hashcode(self._statuses))
        )
        self._changed_at = OrderedDict[tuple[str, str], float]()
        self._services_by_id: dict[str, tuple[str, ...]] = {}
        self._vips: dict[Vip, dict[tuple[str, str], Entry]] = {}
        # Each with the time at which it is too old.
        self._vip_documents: dict[Vip, dict[Format, tuple[float, Reply]]] = {}
        # No history is known, so the first window's deltas add everyone. A client that has missed a
        # deletion then counts one too many, and fetches all anew.
        for namespace in scope.among(registry.namespaces):
            for instance in registry.of_namespace(namespace):
                self._update(instance)

    # Answers.

    @property
    def recent(self) -> Shelf:
        self._forget_old_changes()
        return self._recent

    def has_vip(self, vip: Vip) -> bool:
        return vip in self._vips

    def vip(self, vip: Vip, form: Format) -> Reply:
        documents = self._vip_documents.setdefault(vip, {}) if vip in self._vips else {}
        if form not in documents or documents[form][0] <= self._clock.now():
            apps, statuses = dict[str, list[Entry]](), Counter[str]()
            for (service, _), entry in self._vips.get(vip, {}).items():
                apps.setdefault(service, []).append(entry)
                statuses[status_of(entry.instance)] += 1
            sections = [section(*app, form, self._registry) for app in apps.items()]
            reply = plain(form.applications(-1, _hashcode(statuses), sections), form)
            documents[form] = (self._clock.now() + CACHE_LIFETIME, reply)
        return documents[form][1]

    def instance(self, service: str | None, instance_id: str, form: Format) -> Reply | None:
        """With no service, the first that has this id."""
        service = service or self._services_by_id.get(instance_id, ("",))[0]
        if entry := self.listed.apps.get(service, {}).get(instance_id):
            return plain(form.document(b"instance", entry.encoded(form, self._registry)), form)
        return None

    # Following the registry.

    def follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if before and (before.service, before.id) != (after.service, after.id):
            self._update(before)
        self._update(after)

    def _update(self, changed: Instance) -> None:
        if changed.spec.nacos and changed.spec.partition != OPEN_PARTITION:
            return
        name = service, instance_id = changed.service, changed.id
        holder = self._registry.holder(self._scope, service, instance_id)
        old = self.listed.apps.get(service, {}).get(instance_id)
        now = encode.milliseconds(self._clock.wall())
        if holder and holder.phase in ALIVE:
            if old and _looks_the_same(holder, old.instance):
                return
            modified = old and old.instance.spec.override != holder.spec.override
            new = latest = Entry(holder, "MODIFIED" if modified else "ADDED", now)
        elif old:
            new, latest = None, Entry(_slim(old.instance), "DELETED", now)
        else:
            return
        self.listed.put(service, instance_id, new)
        self._index(name, old, new)
        self._note_change(name, latest)
        self._forget_old_changes()

    def _index(self, name: tuple[str, str], old: Entry | None, new: Entry | None) -> None:
        service, instance_id = name
        if old:
            self._statuses[status_of(old.instance)] -= 1
            for vip in _vips_of(old.instance):
                discard(self._vips, vip, name)
                self._vip_documents.pop(vip, None)
        if new:
            self._statuses[status_of(new.instance)] += 1
            for vip in _vips_of(new.instance):
                self._vips.setdefault(vip, {})[name] = new
                self._vip_documents.pop(vip, None)
        if not (old and new):
            others = [s for s in self._services_by_id.pop(instance_id, ()) if s != service]
            if new or others:
                self._services_by_id[instance_id] = (*others, service) if new else tuple(others)

    def _note_change(self, name: tuple[str, str], entry: Entry) -> None:
        self._recent.put(*name, entry)
        self._changed_at[name] = self._clock.now()
        self._changed_at.move_to_end(name)

    def _forget_old_changes(self) -> None:
        changes, oldest = self._changed_at, self._clock.now() - DELTA_WINDOW
        too_many = (
            len(changes) > MOST_DELETIONS and len(changes) - MOST_DELETIONS > self._statuses.total()
        )
        while changes and (too_many or next(iter(changes.values())) < oldest):
            self._recent.put(*changes.popitem(last=False)[0], None)
        # As after a restart: everyone is added, so a client that missed a deletion notices.
        for service, app in self.listed.apps.items() if too_many else ():
            for instance_id, entry in app.items():
                self._note_change((service, instance_id), entry)


def _slim(instance: Instance) -> Instance:
    """No limit counts what has been deleted, so little of it is kept."""
    if instance.spec.size <= ROOM_PER_INSTANCE:
        return instance
    bare: dict[str, object] = {"metadata": {}, "eureka": None, "override": None}
    return instance._replace(spec=instance.spec.model_copy(update=bare))


def _looks_the_same(new: Instance, old: Instance) -> bool:
    return new.revision == old.revision and new == old._replace(phase=new.phase, cause=new.cause)


def _vips_of(instance: Instance) -> frozenset[Vip]:
    return _vips(*encode.vip_addresses(instance))


@lru_cache(maxsize=4096)
def _vips(plain: str | None, secure: str | None) -> frozenset[Vip]:
    lists = {"vips": plain or "", "svips": secure or ""}
    return frozenset((route, name) for route in lists for name in lists[route].split(",") if name)


def _hashcode(statuses: Counter[str]) -> str:
    return "".join(f"{status}_{count}_" for status, count in sorted(statuses.items()) if count)
