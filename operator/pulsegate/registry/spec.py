"""What users write: the specs of a ServiceInstance and of a ServiceRegistry.

The CRDs and the OpenAPI document are generated from these models, docstrings included. A check
that no schema can state has its CEL twin beside it, so `kubectl apply` refuses what the API does.
"""

from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    model_validator,
)

from pulsegate.registry.eureka_spec import EurekaSpec
from pulsegate.registry.fields import (
    ONE_LINE,
    Address,
    Label,
    Metadata,
    Model,
    Name,
    Numerous,
    Weight,
    Word,
    cel,
)
from pulsegate.registry.nacos_spec import OPEN_PARTITION, NacosService, NacosSpec, Probe

DEFAULT_INTERVAL = 5.0
SHORTEST_INTERVAL = 0.5
LONGEST_INTERVAL = 3600.0
LONGEST_LEASE = 86400.0


class Lifecycle(Word):
    DECLARED = "Declared"
    EPHEMERAL = "Ephemeral"
    PERSISTENT = "Persistent"


class State(Word):
    UP = "Up"
    DOWN = "Down"
    STARTING = "Starting"
    OUT_OF_SERVICE = "OutOfService"
    UNKNOWN = "Unknown"


REPEATED_PORT_NAME = "two ports have the same name"


class Port(Model):
    name: Label | None = None
    """What callers know this port by, such as http."""
    port: int = Field(ge=1, le=65535)
    """The port number."""


class PodRef(Model):
    name: Name
    """The name of a pod in the same namespace."""
    uid: Annotated[str, Field(max_length=64, pattern=ONE_LINE)] | None = None
    """Ties the instance to this very pod, and not to a later one of the same name."""


class Terms(NamedTuple):
    """A lease's times in seconds, with the defaults filled in."""

    interval: float
    timeout: float
    evict_after: float

    @property
    def expiry(self) -> float:
        # The margin keeps a last beat from racing the deadline.
        return self.timeout + self.interval / 5


@lru_cache(maxsize=1024)
def _terms(interval: float, timeout: float | None, evict_after: float | None) -> Terms:
    timeout = timeout or round(3 * interval, 9)
    return Terms(interval, timeout, evict_after or min(2 * timeout, LONGEST_LEASE))


SHORT_TIMEOUT = "timeoutSeconds must be at least twice intervalSeconds (which defaults to 5)"
EARLY_EVICTION = "evictAfterSeconds must be at least timeoutSeconds (which defaults to 3 intervals)"
_INTERVAL = f"(has(self.intervalSeconds) ? self.intervalSeconds : {DEFAULT_INTERVAL})"
_TIMEOUT = f"(has(self.timeoutSeconds) ? self.timeoutSeconds : 3.0 * {_INTERVAL})"


class LeaseSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            (f"{_TIMEOUT} >= 2.0 * {_INTERVAL}", SHORT_TIMEOUT),
            (
                f"!has(self.evictAfterSeconds) || self.evictAfterSeconds + 0.0005 >= {_TIMEOUT}",
                EARLY_EVICTION,
            ),
        )
    )

    interval_seconds: float = Field(DEFAULT_INTERVAL, ge=SHORTEST_INTERVAL, le=LONGEST_INTERVAL)
    """How often the instance beats. Default: 5."""
    timeout_seconds: Annotated[float, Field(ge=1, le=LONGEST_LEASE)] | None = None
    """The silence after which it is Unhealthy: at least two intervals. Default: three."""
    evict_after_seconds: Annotated[float, Field(ge=1, le=LONGEST_LEASE)] | None = None
    """The silence after which it is Evicted: at least the timeout. Default: twice that."""

    @property
    def terms(self) -> Terms:
        return _terms(self.interval_seconds, self.timeout_seconds, self.evict_after_seconds)

    @staticmethod
    @lru_cache(maxsize=1024)
    def nearest(interval: float, timeout: float, evict_after: float | None = None) -> "LeaseSpec":
        """For protocols whose own servers take any times."""
        interval = min(max(interval, SHORTEST_INTERVAL), LONGEST_INTERVAL)
        timeout = min(max(timeout, 2 * interval), LONGEST_LEASE)
        if evict_after is not None:
            evict_after = min(max(evict_after, timeout), LONGEST_LEASE)
        return LeaseSpec(
            interval_seconds=interval, timeout_seconds=timeout, evict_after_seconds=evict_after
        )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        # Not from `terms`, which is rounded: the API server's arithmetic must agree with ours.
        timeout = self.timeout_seconds or 3 * self.interval_seconds
        if timeout < 2 * self.interval_seconds:
            raise ValueError(SHORT_TIMEOUT)
        if self.evict_after_seconds and self.evict_after_seconds + 0.0005 < timeout:
            raise ValueError(EARLY_EVICTION)
        return self


class Override(Model):
    out_of_service: bool = False
    """Hides the instance from callers, whatever it reports."""
    shown_as: Literal["Down", "Starting", "Unknown"] | None = None
    """The status that Eureka clients see while it is out of service. Default: OUT_OF_SERVICE."""
    weight: Weight | None = None
    """Replaces the instance's own weight."""
    metadata: Metadata = Field(default_factory=dict)
    """Is laid over the instance's own metadata."""


def _distinct_names(ports: tuple[Port, ...]) -> tuple[Port, ...]:
    names = [port.name for port in ports if port.name]
    if len(set(names)) < len(names):
        raise ValueError(REPEATED_PORT_NAME)
    return ports


Ports = Annotated[
    tuple[Port, ...],
    Field(
        max_length=32,
        json_schema_extra=cel(
            (
                "self.all(p, !has(p.name) || self.exists_one(q, has(q.name) && q.name == p.name))",
                REPEATED_PORT_NAME,
            )
        ),
    ),
    AfterValidator(_distinct_names),
]


class InstanceSpec(Numerous):
    service: str = Field(min_length=1, max_length=512, pattern=ONE_LINE)
    """The service that this is an instance of. Look-ups ignore letter case."""
    address: Address | None = None
    """The IP address that callers use. Default: the pod's."""
    host_name: Annotated[str, Field(max_length=253, pattern=ONE_LINE)] | None = None
    """A DNS name that callers may use instead."""
    ports: Ports = ()
    """The first port is the main one. A worker has none."""
    pod_ref: PodRef | None = None
    """The pod that it runs in, which then gets the condition pulsegate.dev/heartbeat."""
    metadata: Metadata = Field(default_factory=dict)
    """Free-form text for callers, such as a zone or a version."""
    weight: Weight = 1
    """Its share of the traffic, relative to the service's other instances. Default: 1."""
    lease: LeaseSpec = LeaseSpec()
    """How often it beats, and how long it may be silent, counted from its last beat."""
    state: State = State.UP
    """What the instance says of itself. Only Up, the default, is handed to callers."""
    instance_id: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """The id that the client knows itself by, if that is not the object's name."""
    revision: Annotated[int, Field(ge=0, le=2**53)] | None = None
    """When the client last changed this record, in milliseconds on its own clock. A registration
    with a lower revision renews the lease, but replaces nothing."""
    eureka: EurekaSpec | None = None
    """The rest of what an Eureka client sent, to be given back to other Eureka clients."""
    nacos: NacosSpec | None = None
    """Where Nacos's clients find it."""
    peer: Annotated[str, Field(max_length=253, pattern=ONE_LINE)] | None = None
    """During a migration, the Eureka server that it beats to. Only pulsegate sets it."""
    probe: Probe | None = None
    """Has pulsegate connect to it every interval. For a Declared instance, a pass is a heartbeat. A
    Persistent one is Unhealthy after three failures in a row, unless it has a pod to follow."""
    override: Override | None = None
    """An administrator's word. No registration changes it."""
    lifecycle: Lifecycle = Field(
        Lifecycle.DECLARED, json_schema_extra=cel(("self == oldSelf", "lifecycle is immutable"))
    )
    """Declared: someone applied it, and pulsegate neither edits nor deletes it. Ephemeral: a
    client registered it, and it is deleted once evicted. Persistent: a client registered it, and
    it needs no heartbeat."""

    @property
    def main_port(self) -> int | None:
        return self.ports[0].port if self.ports else None

    @property
    def stands_for_its_pod(self) -> bool:
        """A bare heartbeat made it, for a pod that had yet to register anything."""
        return bool(self.pod_ref and self.instance_id and self.instance_id == self.pod_ref.uid)

    @property
    def partition(self) -> tuple[str, str]:
        return (self.nacos.namespace, self.nacos.group) if self.nacos else OPEN_PARTITION

    @property
    def size(self) -> int:
        return len(self.__pydantic_serializer__.to_json(self, exclude_defaults=True))


class SelfPreservation(Model):
    enabled: bool = True
    """False evicts the silent however many they are. Default: true."""
    threshold_percent: float = Field(85, gt=0, le=100)
    """The silent are kept while a smaller share than this is renewing. Default: 85."""
    min_silent: int = Field(3, ge=2, le=1_000_000)
    """The fewest instances that make a crowd. Default: 3."""
    max_duration_seconds: float = Field(900, ge=1, le=LONGEST_LEASE)
    """How long an instance is kept after its last beat, while others renew. Default: 900."""


class RegistrySpec(Model):
    self_preservation: SelfPreservation = SelfPreservation()
    """When many instances fall silent at once, the network is the likelier fault: keep them."""
    nacos_services: Annotated[dict[str, NacosService], Field(max_length=1000)] = Field(
        default_factory=dict
    )
    """Settings of Nacos services, by `namespace/group/service` with the service in lower case.
    Nacos's routes for services write them, and nothing else of this spec."""
