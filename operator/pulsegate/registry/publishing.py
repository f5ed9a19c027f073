"""Which instances stand behind a Kubernetes Service, and in which of its slices."""

import re
from collections.abc import Collection, Iterable, Mapping
from ipaddress import IPv4Network, IPv6Network, ip_address
from itertools import islice
from typing import NamedTuple

from pulsegate.registry.fields import DNS_LABEL
from pulsegate.registry.instance import Cause, Instance
from pulsegate.registry.pods import PodBook
from pulsegate.registry.spec import InstanceSpec

# As the control plane's own. Every node gets the whole slice with each change.
TARGETS_PER_SLICE = 100

_HOST_NAME = re.compile(f"(?=.{{,63}}$){DNS_LABEL}")


class ServicePort(NamedTuple):
    name: str
    # The port behind the Service: its number or, in a Service, perhaps its name.
    target: int | str
    protocol: str = "TCP"
    app_protocol: str | None = None


class Outlet(NamedTuple):
    """A Service that asks for a service's instances."""

    name: str
    service: str
    ports: tuple[ServicePort, ...]
    families: tuple[str, ...]


class Shape(NamedTuple):
    """What all the targets of a slice have in common."""

    family: str
    ports: tuple[ServicePort, ...]


class Target(NamedTuple):
    address: str
    host_name: str | None = None
    # Its name and UID.
    pod: tuple[str, str] | None = None


class Placement(NamedTuple):
    shape: Shape
    target: Target


class Slice(NamedTuple):
    shape: Shape
    targets: frozenset[Target]


class Publisher:
    """Whoever picks a Service's addresses can steer an ingress past any NetworkPolicy. So each must
    be a pod's of that namespace, or in a range that the administrator has allowed.
    """

    def __init__(self, pods: PodBook, allowed: Collection[IPv4Network | IPv6Network]) -> None:
        self._pods = pods
        self._allowed = allowed

    def place(self, instance: Instance, outlet: Outlet) -> Placement | Cause:
        """Where it goes whenever it is Ready, or why it never does."""

        def left_out(reason: str, why: str) -> Cause:
            return Cause(reason, f"It is left out of the Service {outlet.name}: {why}")

        if not (address := instance.address):
            return left_out("NoAddress", "it has no IP address")
        pod, reference = instance.pod, instance.spec.pod_ref
        if pod and not instance.spec.address:
            address = next((each for each in pod.ips if _family(each) in outlet.families), address)
        ip = ip_address(address)
        if ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip.is_multicast:
            return left_out("UnusableAddress", f"Kubernetes routes nothing to {address}")
        own = (reference.name, pod.uid) if reference and pod and address in pod.ips else None
        if not (own or self._may_reach(instance.key.namespace, address)):
            return left_out("AddressNotAllowed", _not_allowed(address))
        if (family := _family(address)) not in outlet.families:
            return left_out("WrongAddressFamily", f"its ipFamilies lack {family}")
        ports = tuple(
            port._replace(target=number)
            for port in outlet.ports
            if (number := _port_behind(port, instance.spec, only=len(outlet.ports) == 1))
        )
        if outlet.ports and not ports:
            return left_out("NoMatchingPort", "it has none of its ports, by name or by number")
        name = instance.key.name if _HOST_NAME.fullmatch(instance.key.name) else None
        return Placement(Shape(family, ports), Target(address, name, own))

    def why_not_probed(self, instance: Instance) -> Cause | None:
        """A probe tells its author what answers on the network, so the same rule holds."""
        address, probe = instance.address, instance.spec.probe
        if not (probe and instance.probed):
            return None
        if not (address and (probe.port or instance.spec.main_port)):
            return Cause("NoAddress", "It is not probed, as it has no IP address or no port")
        if not self._may_reach(instance.key.namespace, address):
            return Cause("AddressNotAllowed", f"It is not probed: {_not_allowed(address)}")
        return None

    def _may_reach(self, namespace: str, address: str) -> bool:
        if resident := self._pods.at(address):
            return resident.key.namespace == namespace
        ip = ip_address(address)
        return any(ip in network for network in self._allowed)


def _not_allowed(address: str) -> str:
    return f"{address} is no pod's of this namespace, and allowCidrs does not let it in"


def _family(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def _port_behind(port: ServicePort, spec: InstanceSpec, *, only: bool) -> int | None:
    by_name = {each.name: each.port for each in spec.ports}
    if isinstance(port.target, str):
        return by_name.get(port.target)
    if port.name in by_name:
        return by_name[port.name]
    if not spec.ports or any(each.port == port.target for each in spec.ports):
        return port.target
    return spec.main_port if only else None


def next_write(
    slices: Mapping[str, Slice], placements: Iterable[Placement]
) -> tuple[str | None, Slice] | None:
    """A slice to rewrite, to delete if it is left empty, or to create if it has no name.

    A target stays in its slice, and a new one goes where there is a write anyway.
    """
    unplaced: dict[Shape, set[Target]] = {}
    for shape, target in placements:
        unplaced.setdefault(shape, set()).add(target)
    kept = {}
    for name, (shape, targets) in sorted(slices.items()):
        kept[name] = targets & unplaced.setdefault(shape, set())
        unplaced[shape] -= targets

    stale = [name for name in kept if kept[name] != slices[name].targets or not kept[name]]
    for name in [*stale, *kept]:
        shape, room = slices[name].shape, max(0, TARGETS_PER_SLICE - len(kept[name]))
        targets = kept[name].union(islice(unplaced[shape], room))
        if targets and targets != slices[name].targets:
            return name, Slice(shape, targets)
    for shape, new in unplaced.items():
        if new:
            return None, Slice(shape, frozenset(islice(new, TARGETS_PER_SLICE)))
    # Last, so that an instance that changes its port is never in no slice.
    return (stale[0], Slice(slices[stale[0]].shape, frozenset())) if stale else None
