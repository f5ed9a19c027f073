"""What the registry knows of an instance, and the one answer to "is it Ready?"."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from pulsegate.registry.nacos_spec import OPEN_PARTITION, ProbeKind
from pulsegate.registry.spec import InstanceSpec, Lifecycle, Override, State, Terms


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Phase(StrEnum):
    PENDING = "Pending"
    HEALTHY = "Healthy"
    UNHEALTHY = "Unhealthy"
    PRESERVED = "Preserved"
    EVICTED = "Evicted"


ALIVE = frozenset({Phase.HEALTHY, Phase.PRESERVED})


class Cause(NamedTuple):
    """Why something is so, in the form of a Kubernetes condition."""

    reason: str
    message: str


NEVER_HEARD = Cause("AwaitingHeartbeat", "No heartbeat has arrived yet")
RENEWING = Cause("Renewing", "Heartbeats arrive on time")
NEEDS_NO_BEAT = Cause("Persistent", "A persistent instance needs no heartbeat")
EXPIRED = Cause("LeaseExpired", "No heartbeat arrived within the lease's timeout")
PRESERVED = Cause("Preserved", "It is silent, but self-preservation keeps it")
LAPSED = Cause("Evicted", "No heartbeat arrived within the lease's evictAfterSeconds")
DISCONNECTED = Cause(LAPSED.reason, "Its client closed its connection")
PROBE_FAILED = Cause("ProbeFailed", "Its last three probes failed")
DEREGISTERED = Cause("Deregistered", "The instance has deregistered")
DELETED = Cause("Deleted", "Its ServiceInstance was deleted")
REPLACED = Cause("Replaced", "A newer registration took its place")
POD_GONE = Cause("PodGone", "Its pod no longer exists")
POD_TERMINATING = Cause("PodTerminating", "Its pod is terminating")
POD_FINISHED = Cause("PodFinished", "Its pod has finished")
POD_NOT_FOUND = Cause("PodNotFound", "The pod that spec.podRef names does not exist")
POD_NOT_READY = Cause("ContainersNotReady", "Its pod's containers are not ready")
OVERRIDDEN = Cause("Overridden", "An administrator set spec.override.outOfService")

_NO_OVERRIDE = Override()


class Pod(NamedTuple):
    uid: str
    ip: str | None = None
    # Not the pod's own Ready, which may be waiting for us.
    containers_ready: bool = False
    ended: Cause | None = None
    node_lost: bool = False
    # Of the other family, in a dual-stack cluster.
    second_ip: str | None = None
    host_network: bool = False
    # Sorts by age.
    created: str = ""
    # What it is an instance of, if it says no more than that it lives.
    service: str = ""

    @property
    def ips(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.ip, self.second_ip)))


class Readiness(NamedTuple):
    ready: bool
    cause: Cause


class Instance(NamedTuple):
    """An instance between two changes. A heartbeat on time makes no new one."""

    key: Key
    spec: InstanceSpec
    terms: Terms
    phase: Phase
    cause: Cause
    pod: Pod | None = None
    # What the client of a Declared instance said, as we never write its spec.
    reported_state: State | None = None
    # That of the client's newest registration, for a Declared instance too.
    revision: int | None = None
    # Wall times, for people.
    registration_time: float | None = None
    up_time: float | None = None
    eviction_time: float | None = None
    reported_peer: str | None = None

    @property
    def obstacle(self) -> Cause | None:
        """Why callers do not get this instance, if so: for discovery, status and pods alike."""
        if self.phase not in ALIVE:
            return self.cause
        if self.out_of_service:
            return OVERRIDDEN
        if self.pod_missing:
            return POD_NOT_FOUND
        if self.pod and not self.pod.containers_ready:
            return POD_NOT_READY
        if (state := self.state) is not State.UP:
            return Cause(f"Reported{state}", f"The instance says it is {state}")
        return None

    @property
    def ready(self) -> bool:
        return self.obstacle is None

    @property
    def readiness(self) -> Readiness:
        obstacle = self.obstacle
        return Readiness(obstacle is None, obstacle or self.cause)

    @property
    def state(self) -> State:
        if self.spec.state is State.UP:
            return self.reported_state or State.UP
        return self.spec.state

    @property
    def peer(self) -> str | None:
        """The Eureka server that it beats to, if it does not beat to us."""
        return self.reported_peer if self.declared else self.spec.peer

    def as_said(self, peer: str | None) -> InstanceSpec:
        """The registration that would leave it as it is."""
        said = {"state": self.state, "revision": self.revision, "override": None, "peer": peer}
        return self.spec.model_copy(update=said | {"lifecycle": Lifecycle.EPHEMERAL})

    @property
    def service(self) -> str:
        return service_of(self.spec)

    @property
    def id(self) -> str:
        """What Eureka's and Nacos's clients know it by, within its service."""
        return self.spec.instance_id or self.key.name

    @property
    def address(self) -> str | None:
        return self.spec.address or (self.pod.ip if self.pod else None)

    @property
    def host_name(self) -> str | None:
        """The one that it gave, unless callers could not resolve that."""
        name, pod = self.spec.host_name, self.spec.pod_ref
        return (
            None if name and pod and self.address and names_only_its_pod(name, pod.name) else name
        )

    @property
    def weight(self) -> float:
        weight = (self.spec.override or _NO_OVERRIDE).weight
        return self.spec.weight if weight is None else weight

    @property
    def metadata(self) -> dict[str, str]:
        return self.spec.metadata | (self.spec.override or _NO_OVERRIDE).metadata

    @property
    def out_of_service(self) -> bool:
        return self.spec.override is not None and self.spec.override.out_of_service

    @property
    def overridden(self) -> bool:
        return self.spec.override is not None and self.spec.override != _NO_OVERRIDE

    @property
    def declared(self) -> bool:
        return self.spec.lifecycle is Lifecycle.DECLARED

    @property
    def persistent(self) -> bool:
        return self.spec.lifecycle is Lifecycle.PERSISTENT

    @property
    def probed(self) -> bool:
        probe = self.spec.probe
        if probe is None or probe.type is ProbeKind.NONE:
            return False
        return self.declared or (self.persistent and not self.spec.pod_ref)

    @property
    def pod_key(self) -> Key | None:
        return Key(self.key.namespace, self.spec.pod_ref.name) if self.spec.pod_ref else None

    @property
    def pod_missing(self) -> bool:
        return self.spec.pod_ref is not None and self.pod is None


class Change(NamedTuple):
    """One step in the registry's history. A removal's `after` is the instance's last state."""

    sequence: int
    before: Instance | None
    after: Instance
    removed: bool
    # Whether this made the first Preserved instance of its namespace, or took the last.
    began_preservation: bool
    ended_preservation: bool

    @property
    def is_transition(self) -> bool:
        before, after = self.before, self.after
        if not before or before.phase is not after.phase:
            return True
        return (before.obstacle or before.cause) != (after.obstacle or after.cause)


def service_key(service: str, *partition: str) -> str:
    """A Nacos namespace and group set it apart. They go in hex, as their letter case counts."""
    # Through upper case, which is how Eureka spells every service.
    key = service.upper().casefold()
    if partition and partition != OPEN_PARTITION:
        return f"{key}\n{'/'.join(partition).encode().hex()}"
    return key


def service_of(spec: InstanceSpec) -> str:
    return service_key(spec.service, *spec.partition) if spec.nacos else service_key(spec.service)


def names_only_its_pod(host_name: str, pod_name: str) -> bool:
    """The kubelet cuts a pod's name down to a DNS label. Java falls back on localhost."""
    return host_name.lower() in (pod_name, pod_name[:63].rstrip("-."), "localhost")


def pod_readiness(instances: Iterable[Instance]) -> Readiness:
    """A pod is ready when it has an instance, and all of its instances are Ready."""
    ordered = sorted(instances, key=lambda instance: instance.key)
    if not ordered:
        return Readiness(False, Cause("NoInstance", "No ServiceInstance refers to this pod"))
    for instance in ordered:
        ready, (reason, message) = instance.readiness
        if not ready:
            return Readiness(False, Cause(reason, f"{instance.key.name}: {message}"))
    return Readiness(True, Cause("InstancesReady", "Every ServiceInstance of this pod is Ready"))
