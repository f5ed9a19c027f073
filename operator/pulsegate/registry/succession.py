"""Which earlier records a registration takes the place of, and which it is too late for."""

from pulsegate.registry.instance import ALIVE, Instance, Key, service_of
from pulsegate.registry.lease import Lease
from pulsegate.registry.sharing import Scope
from pulsegate.registry.spec import InstanceSpec, Lifecycle
from pulsegate.registry.table import Table


def is_outdated(spec: InstanceSpec, instance: Instance) -> bool:
    older = spec.revision is not None and spec.revision < (instance.revision or 0)
    # Another pod's clock has nothing to do with this one's.
    return older and not _of_another_pod(spec, instance) and not _changes_sides(spec, instance)


def with_revision(spec: InstanceSpec, known: Instance | None, now: int) -> InstanceSpec:
    """Date a record that came without one. If it says nothing new, it keeps its old revision."""
    if known is None:
        return spec.model_copy(update={"revision": now})
    repeated = spec.model_copy(update={"revision": known.revision})
    if known.revision and repeated == known.spec.model_copy(update={"override": None}):
        return repeated
    # Our clock may be behind that of the replica that dated the last one.
    return spec.model_copy(update={"revision": max(now, known.revision or 0)})


def _changes_sides(spec: InstanceSpec, instance: Instance) -> bool:
    """From a copy to its own registration, or from our record of its death to a copy."""
    return instance.phase not in ALIVE if spec.peer else instance.peer is not None


def twins(table: Table, peered: Scope, key: Key, spec: InstanceSpec) -> list[Lease]:
    """The same instance under another name, as it was before it moved from Eureka or back."""
    if not ((spec.peer or table.copies) and peered.holds(key.namespace)):
        return []
    return [
        lease
        for lease in table.namesakes(peered, service_of(spec), spec.instance_id or key.name)
        if lease.instance.key != key
        and lease.instance.spec.lifecycle is Lifecycle.EPHEMERAL
        and (spec.peer or lease.instance.peer)
    ]


def is_late_copy(spec: InstanceSpec, twins: list[Lease]) -> bool:
    living = (each.instance for each in twins if each.instance.phase in ALIVE)
    return bool(spec.peer) and any((spec.revision or 0) <= (each.revision or 0) for each in living)


def replaced_by(table: Table, key: Key, spec: InstanceSpec) -> list[Lease]:
    """The name's record from another pod, and the pod's record under another name."""
    if spec.pod_ref is None:
        return []
    replaced = [
        lease
        for lease in table.by_pod[Key(key.namespace, spec.pod_ref.name)]
        if lease.instance.key != key and _succeeds(spec, lease.instance.spec)
    ]
    if (namesake := table.leases.get(key)) and _of_another_pod(spec, namesake.instance):
        replaced.append(namesake)
    return replaced


def _succeeds(new: InstanceSpec, old: InstanceSpec) -> bool:
    """Of two records from one pod."""
    if old.lifecycle is not Lifecycle.EPHEMERAL:
        return False
    return old.stands_for_its_pod or (old.main_port == new.main_port and _role(old) == _role(new))


def _role(spec: InstanceSpec) -> tuple[object, ...]:
    return service_of(spec), spec.eureka is None, spec.nacos is None, ":" in (spec.address or "")


def _of_another_pod(spec: InstanceSpec, instance: Instance) -> bool:
    old, new = instance.spec.pod_ref, spec.pod_ref
    return bool(old and new and (old.name != new.name or old.uid not in (None, new.uid)))
