"""The leases, and the indexes that find them."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from operator import attrgetter
from typing import Generic, TypeVar

from pulsegate.registry.instance import Instance, Key, Phase
from pulsegate.registry.lease import Lease
from pulsegate.registry.sharing import Scope

G = TypeVar("G", bound=Hashable)
M = TypeVar("M", bound=Hashable)
V = TypeVar("V")


def discard(groups: dict[G, dict[M, V]], group: G, member: M) -> V:
    """Take a member out of its group, and the group out if it was the last."""
    value = groups[group].pop(member)
    if not groups[group]:
        del groups[group]
    return value


class Index(Generic[G]):
    """Leases in groups, each in order of arrival. An empty group takes no memory."""

    def __init__(self, group_of: Callable[[Instance], G | None]) -> None:
        self.group_of = group_of
        self.groups: dict[G, dict[Lease, None]] = {}

    def __getitem__(self, group: G) -> Collection[Lease]:
        return self.groups.get(group, ())

    def newest(self, group: G | None) -> Lease | None:
        return next(reversed(self.groups[group])) if group in self.groups else None

    def move(self, lease: Lease, before: Instance | None, after: Instance | None) -> None:
        old = self.group_of(before) if before else None
        new = self.group_of(after) if after else None
        if old == new:
            return
        if old is not None:
            discard(self.groups, old, lease)
        if new is not None:
            self.groups.setdefault(new, {})[lease] = None


def _endpoint(instance: Instance) -> tuple[str, str, str, int | None] | None:
    host, port = instance.spec.address or instance.spec.host_name, instance.spec.main_port
    return (instance.key.namespace, instance.service, host, port) if host else None


def _preserved_in(instance: Instance) -> str | None:
    return instance.key.namespace if instance.phase is Phase.PRESERVED else None


# The fields of a spec that decide its groups.
_indexed = attrgetter("service", "instance_id", "pod_ref", "address", "host_name", "ports", "nacos")


class Table:
    def __init__(self) -> None:
        self.leases: dict[Key, Lease] = {}
        self.by_namespace = Index(lambda instance: instance.key.namespace)
        self.by_service = Index(lambda instance: (instance.key.namespace, instance.service))
        self.by_id = Index(lambda instance: (instance.key.namespace, instance.service, instance.id))
        self.by_pod = Index(lambda instance: instance.pod_key)
        self.by_endpoint = Index(_endpoint)
        self.by_address = Index(lambda instance: instance.spec.address)
        self.preserved = Index(_preserved_in)
        # By service, the namespaces that have it.
        self.homes: dict[str, dict[str, None]] = {}
        # How many beat to an Eureka peer.
        self.copies = 0
        self.phases = Counter[Phase]()
        # Of each namespace's specs, in bytes.
        self.sizes: dict[str, int] = {}

    def move(self, lease: Lease, before: Instance | None, after: Instance | None) -> None:
        """Follow a lease from one state to the next. None means that it is not in the table."""
        if before:
            self.phases[before.phase] -= 1
            self.copies -= before.spec.peer is not None
        if after:
            self.phases[after.phase] += 1
            self.copies += after.spec.peer is not None
            self.leases[after.key] = lease
        elif before:
            del self.leases[before.key]
        if not (before and after and before.spec is after.spec):
            namespace, size = lease.instance.key.namespace, after.spec.size if after else 0
            if total := self.sizes.pop(namespace, 0) + size - lease.size:
                self.sizes[namespace] = total
            lease.size = size
        self.preserved.move(lease, before, after)
        if not (before and after and _indexed(before.spec) == _indexed(after.spec)):
            for index in (
                self.by_namespace,
                self.by_service,
                self.by_id,
                self.by_pod,
                self.by_endpoint,
                self.by_address,
            ):
                index.move(lease, before, after)
            if after:
                self.homes.setdefault(after.service, {})[after.key.namespace] = None
            if before and (before.key.namespace, before.service) not in self.by_service.groups:
                discard(self.homes, before.service, before.key.namespace)

    def namesakes(self, scope: Scope, service: str, instance_id: str) -> list[Lease]:
        homes = scope.among(self.homes.get(service, ()))
        return [lease for home in homes for lease in self.by_id[home, service, instance_id]]
