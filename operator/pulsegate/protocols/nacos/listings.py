"""Each service's instances as Nacos's clients get them: encoded once, and kept current."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import orjson

from pulsegate.errors import Invalid
from pulsegate.gateway.gateway import Gateway
from pulsegate.protocols.nacos import records
from pulsegate.protocols.nacos.records import Service
from pulsegate.registry.instance import Change, Instance, Key
from pulsegate.registry.table import discard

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


@dataclass(eq=False)
class Listing:
    hosts: dict[Key, Host] = field(default_factory=dict)
    subscribers: dict[Callable[[], None], None] = field(default_factory=dict)
    answers: dict[Hashable, Any] = field(default_factory=dict)
    # Some clients drop a list unless this has grown, so it runs on the clock that replicas share.
    changed_at: int = 0


class Listings:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._registry = gateway.registry
        # By service, and by the namespace that asked.
        self._listings: dict[str, dict[str, Listing]] = {}
        self._registry.subscribe(self._follow)
        self._registry.on_nacos_services = self._follow_settings

    def instances(self, viewer: str, service: Service) -> Iterator[Instance]:
        for namespace in self._gateway.sharing.scope(viewer).among(self._registry.namespaces):
            yield from filter(records.present, self._registry.of_service(namespace, service.key))

    def names(self, viewer: str, namespace: str, group: str) -> list[str]:
        names: dict[str, str] = {}
        for source in self._gateway.sharing.scope(viewer).among(self._registry.namespaces):
            for instance in self._registry.of_namespace(source):
                if instance.spec.partition == (namespace, group) and records.present(instance):
                    names.setdefault(instance.service, instance.spec.service)
        return sorted(names.values())

    def answer(self, query: Query, wrap: Callable[[bytes, bytes], T], *, grouped: bool) -> T:
        """`wrap` gets the ServiceInfo and its hosts alone. Its result is kept until a change."""
        listing = self._listing(query)
        answer: T | None = listing.answers.get((query, wrap))
        if answer is None:
            if len(listing.answers) >= MOST_VARIANTS:
                listing.answers.clear()
            answer = listing.answers[query, wrap] = wrap(*self._encode(listing, query, grouped))
            self._drop_if_idle(query.service.key, query.viewer)
        return answer

    def subscribe(self, query: Query, wake: Callable[[], None]) -> None:
        self._listing(query).subscribers[wake] = None

    def unsubscribe(self, query: Query, wake: Callable[[], None]) -> None:
        del self._listing(query).subscribers[wake]
        self._drop_if_idle(query.service.key, query.viewer)

    def _encode(self, listing: Listing, query: Query, grouped: bool) -> tuple[bytes, bytes]:
        clusters = set(filter(None, map(str.strip, query.clusters.split(","))))
        hosts = [
            host
            for host in listing.hosts.values()
            if not clusters or records.cluster_of(host.instance) in clusters
        ]
        healthy = [host for host in hosts if host.instance.ready]
        settings = self._registry.nacos_services(query.viewer).get(query.service.path)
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

    def _listing(self, query: Query) -> Listing:
        listings = self._listings.setdefault(query.service.key, {})
        if (listing := listings.get(query.viewer)) is None:
            listing = listings[query.viewer] = Listing()
            for instance in self.instances(query.viewer, query.service):
                _put(listing, instance, listed=True)
            self._touch(listing)
            if not listing.hosts:
                self._gateway.hints.nothing_found(query.viewer, query.service.key)
        return listing

    def _drop_if_idle(self, service: str, viewer: str) -> None:
        listing = self._listings[service][viewer]
        if not listing.hosts and not listing.subscribers:
            discard(self._listings, service, viewer)

    def _touch(self, listing: Listing) -> None:
        listing.changed_at = max(self._gateway.now() // 1000, listing.changed_at + 1)
        listing.answers.clear()
        for wake in listing.subscribers:
            wake()

    def _follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if self._listings:
            if before and before.service != after.service:
                self._tell_viewers(before, listed=False)
            self._tell_viewers(after, listed=records.present(after))

    def _tell_viewers(self, instance: Instance, *, listed: bool) -> None:
        if listings := self._listings.get(service := instance.service):
            for viewer in self._gateway.sharing.scope(instance.key.namespace).among(listings):
                if _put(listings[viewer], instance, listed=listed):
                    self._touch(listings[viewer])
                    self._drop_if_idle(service, viewer)

    def _follow_settings(self, namespace: str) -> None:
        for listings in self._listings.values():
            if namespace in listings:
                self._touch(listings[namespace])


def _put(listing: Listing, instance: Instance, *, listed: bool) -> bool:
    """Returns whether clients would see a difference."""
    if not (listed and records.enabled(instance)):
        return listing.hosts.pop(instance.key, None) is not None
    old, text = listing.hosts.get(instance.key), orjson.dumps(records.record(instance))
    listing.hosts[instance.key] = Host(instance, text)
    return old is None or old.text != text
