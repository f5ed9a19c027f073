"""Who is in the registry: the questions that it answers, and the one place where they change."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from pulsegate.registry import expiry
from pulsegate.registry.clock import Clock
from pulsegate.registry.instance import ALIVE, Change, Instance, Key, Phase, service_key
from pulsegate.registry.lease import Lease, Schedule
from pulsegate.registry.sharing import Scope
from pulsegate.registry.table import Table


class Headcount(NamedTuple):
    instances: int
    renewing: int
    preserved: int


class Roll:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.sequence = 0
        # Who has beaten since someone last took them from here, longest ago first.
        self.renewed = OrderedDict[Key, None]()
        self._table = Table()
        self._schedule = Schedule()
        self._listeners: list[Callable[[Change], None]] = []

    def subscribe(self, listener: Callable[[Change], None]) -> None:
        """Call `listener` with each change, in order. It may read, but must give no command."""
        self._listeners.append(listener)

    def get(self, key: Key) -> Instance | None:
        lease = self._table.leases.get(key)
        return lease.instance if lease else None

    def lease(self, key: Key) -> Lease | None:
        """Only to be read."""
        return self._table.leases.get(key)

    def leases(self, namespace: str, service: str | None = None) -> list[Lease]:
        if service is None:
            return list(self._table.by_namespace[namespace])
        return list(self._table.by_service[namespace, service_key(service)])

    def renewal_time(self, key: Key) -> float | None:
        lease = self._table.leases.get(key)
        return lease.renewal_time if lease else None

    def unheard_for(self, key: Key) -> float:
        return self.clock.now() - self._table.leases[key].last_beat

    def with_id(self, namespace: str, service: str, instance_id: str) -> Instance | None:
        """`service` is a `service_key`. If objects share an id, the first that is alive has it."""
        found = None
        for lease in self._table.by_id.groups.get((namespace, service, instance_id), ()):
            if lease.instance.phase in ALIVE:
                return lease.instance
            found = found or lease.instance
        return found

    def of_namespace(self, namespace: str) -> list[Instance]:
        return [lease.instance for lease in self.leases(namespace)]

    def of_service(self, namespace: str, service: str) -> list[Instance]:
        return [lease.instance for lease in self.leases(namespace, service)]

    def seen_from(self, scope: Scope, service: str) -> Iterator[Instance]:
        """`service` is a `service_key`."""
        for namespace in scope.among(self._table.homes.get(service, ())):
            yield from (lease.instance for lease in self._table.by_service[namespace, service])

    def of_pod(self, key: Key) -> list[Instance]:
        return [lease.instance for lease in self._table.by_pod[key] if lease.instance.pod]

    def at_endpoint(self, namespace: str, service: str, host: str, port: int) -> list[Instance]:
        leases = self._table.by_endpoint[namespace, service, host, port or None]
        return [lease.instance for lease in leases]

    def at_address(self, address: str) -> list[Instance]:
        """Those that give it in their spec, rather than take it from their pod."""
        return [lease.instance for lease in self._table.by_address[address]]

    def namespaces_with(self, service: str) -> list[str]:
        """`service` is a `service_key`."""
        return list(self._table.homes.get(service, ()))

    def holder(self, scope: Scope, service: str, instance_id: str) -> Instance | None:
        """Eureka has one record for an id. Among namespaces, it is the first that is Ready."""
        found = [lease.instance for lease in self._table.namesakes(scope, service, instance_id)]
        if len(found) > 1:
            return max(found, key=lambda each: (each.phase in ALIVE, each.ready))
        return found[0] if found else None

    @property
    def keys(self) -> Collection[Key]:
        return self._table.leases

    @property
    def namespaces(self) -> Collection[str]:
        """Those that have an instance."""
        return self._table.by_namespace.groups

    @property
    def services(self) -> Collection[str]:
        return self._table.homes

    @property
    def phases(self) -> Mapping[Phase, int]:
        return self._table.phases

    def preserving(self, namespace: str) -> bool:
        return namespace in self._table.preserved.groups

    def headcount(self, namespace: str) -> Headcount:
        now, leases = self.clock.now(), self._table.by_namespace[namespace]
        renewing = sum(not lease.silent(now) and lease.counts for lease in leases)
        return Headcount(len(leases), renewing, len(self._table.preserved[namespace]))

    def _next_look(self, lease: Lease, now: float) -> float:
        return expiry.next_look(
            lease, now, len(self._table.preserved[lease.instance.key.namespace])
        )

    def _record(self, lease: Lease, after: Instance, *, removed: bool = False) -> None:
        key = after.key
        before = lease.instance if key in self._table.leases else None
        if after == before and not removed:
            return

        lease.become(after)
        was_preserving = self.preserving(key.namespace)
        self._table.move(lease, before, None if removed else after)
        preserving = self.preserving(key.namespace)
        if removed:
            self._schedule.cancel(key)
            self.renewed.pop(key, None)
        else:
            self._schedule.no_later_than(key, self._next_look(lease, self.clock.now()))

        self.sequence += 1
        began, ended = preserving > was_preserving, preserving < was_preserving
        change = Change(self.sequence, before, after, removed, began, ended)
        for listener in self._listeners:
            listener(change)
