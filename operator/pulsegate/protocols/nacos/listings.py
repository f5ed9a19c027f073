"""Each service's instances as Nacos's clients get them."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import orjson
from cachetools import LRUCache
from pydantic_core import to_json

from pulsegate.errors import Invalid
from pulsegate.gateway.gateway import Gateway
from pulsegate.gateway.views import Views
from pulsegate.protocols.nacos import records
from pulsegate.protocols.nacos.records import Service
from pulsegate.registry.instance import Change, Instance, Key, service_key

T = TypeVar("T")

# How often the clients that get no pushes ask again.
POLL_MILLISECONDS = 3000
MOST_VARIANTS = 16
LONGEST_CLUSTERS = 1024


class Query(NamedTuple):
    viewer: str
    service: Service
    clusters: str = ""
    healthy_only: bool = False

    @classmethod
    def checked(
        cls, viewer: str, service: Service, clusters: str, healthy_only: bool = False
    ) -> "Query":
        if len(clusters) > LONGEST_CLUSTERS:
            raise Invalid(f"clusters: has at most {LONGEST_CLUSTERS:,} characters")
        return cls(viewer, service, clusters, healthy_only)


class Host(NamedTuple):
    instance: Instance
    text: bytes


class Listing:
    def __init__(self, now: Callable[[], int]) -> None:
        self.hosts: dict[Key, Host] = {}
        self.subscribers: dict[Callable[[], None], None] = {}
        self.answers: dict[Hashable, Any] = {}
        # Some clients drop a list unless this has grown, so it runs on the replicas' one clock.
        self.changed_at = now() // 1000 - 1
        self._now = now

    @property
    def empty(self) -> bool:
        return not self.hosts

    @property
    def watched(self) -> bool:
        return bool(self.subscribers)

    def show(self, instance: Instance, *, gone: bool) -> None:
        old, new = self.hosts.get(instance.key), None
        if not gone and records.present(instance) and records.enabled(instance):
            # Not with orjson, each of whose results holds on to 4 KiB.
            new = self.hosts[instance.key] = Host(instance, to_json(records.record(instance)))
        elif old:
            del self.hosts[instance.key]
        if (old and old.text) != (new and new.text):
            self.touch()

    def touch(self) -> None:
        # Unless somebody has seen it, it need not run ahead of the clock.
        self.changed_at = max(self._now() // 1000, self.changed_at + bool(self.answers))
        self.answers.clear()
        for wake in self.subscribers:
            wake()


class Listings:
    def __init__(self, gateway: Gateway) -> None:
        self._sharing = gateway.sharing
        self._registry = gateway.registry
        self._listings = Views(gateway, lambda _: Listing(gateway.now))
        # By viewer and partition, until an instance comes or goes.
        self._names: LRUCache[tuple[str, str, str], list[str]] = LRUCache(256)
        self._registry.subscribe(self._follow)
        self._registry.policies.on_nacos_service = self._follow_settings

    def instances(self, viewer: str, service: Service) -> Iterator[Instance]:
        seen = self._registry.seen_from(self._sharing.scope(viewer), service.key)
        return filter(records.present, seen)

    def names(self, viewer: str, namespace: str, group: str) -> list[str]:
        if (viewer, namespace, group) not in self._names:
            scope, names = self._sharing.scope(viewer), []
            for service in self._registry.services:
                first = next(
                    filter(records.present, self._registry.seen_from(scope, service)), None
                )
                if first and first.spec.partition == (namespace, group):
                    names.append(first.spec.service)
            self._names[viewer, namespace, group] = sorted(names)
        return self._names[viewer, namespace, group]

    def answer(self, query: Query, wrap: Callable[[bytes, bytes], T], *, grouped: bool) -> T:
        """`wrap` gets the ServiceInfo and its hosts alone. Its result is kept until a change."""
        listing = self._listings.open(query.viewer, query.service.key)
        answer: T | None = listing.answers.get((query, wrap))
        if answer is None:
            if len(listing.answers) >= MOST_VARIANTS:
                listing.answers.clear()
            answer = listing.answers[query, wrap] = wrap(*self._encode(listing, query, grouped))
            self._listings.tidy(query.viewer, query.service.key)
        return answer

    def subscribe(self, query: Query, wake: Callable[[], None]) -> None:
        self._listings.open(query.viewer, query.service.key).subscribers[wake] = None

    def unsubscribe(self, query: Query, wake: Callable[[], None]) -> None:
        del self._listings.open(query.viewer, query.service.key).subscribers[wake]
        self._listings.tidy(query.viewer, query.service.key)

    def _encode(self, listing: Listing, query: Query, grouped: bool) -> tuple[bytes, bytes]:
        clusters = set(filter(None, map(str.strip, query.clusters.split(","))))
        hosts = [
            host
            for host in listing.hosts.values()
            if not clusters or records.cluster_of(host.instance) in clusters
        ]
        healthy = [host for host in hosts if host.instance.ready]
        settings = self._registry.policies[query.viewer].nacos_services.get(query.service.path)
        protected = False
        if settings and hosts and not query.healthy_only:
            protected = len(healthy) <= settings.protect_threshold * len(hosts)
        if protected:
            texts = [orjson.dumps(records.record(host.instance, protected=True)) for host in hosts]
        else:
            texts = [host.text for host in (healthy if query.healthy_only else hosts)]
        array = b"[%s]" % b",".join(texts)
        info = {
            "name": query.service.grouped if grouped else query.service.name,
            "groupName": query.service.group,
            "clusters": query.clusters,
            "cacheMillis": POLL_MILLISECONDS,
            "hosts": orjson.Fragment(array),
            "lastRefTime": listing.changed_at,
            "checksum": "",
            "allIPs": False,
            "reachProtectionThreshold": protected,
            "valid": True,
        }
        return orjson.dumps(info), array

    def _follow(self, change: Change) -> None:
        if self._names and _named(change.before) != _named(change.after):
            self._names.clear()

    def _follow_settings(self, namespace: str, path: str) -> None:
        *partition, name = (*path.split("/", 2), "", "")[:3]
        if listing := self._listings.find(namespace, service_key(name, *partition)):
            listing.touch()


def _named(instance: Instance | None) -> tuple[object, ...] | None:
    present = instance and records.present(instance)
    return (instance.spec.service, instance.spec.partition) if instance and present else None
