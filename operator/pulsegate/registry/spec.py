"""What users write: the specs of a ServiceInstance and of a ServiceRegistry.

The CRDs and the OpenAPI document are generated from these models, docstrings included. A check
that no schema can state has its CEL twin beside it, so `kubectl apply` refuses what the API does.
"""

from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
ONE_LINE = r"^[^\x00-\x20\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\x9f])?$"

DEFAULT_INTERVAL = 5.0
SHORTEST_INTERVAL = 0.5
LONGEST_INTERVAL = 3600.0
LONGEST_LEASE = 86400.0


def cel(*rules: tuple[str, str]) -> dict[str, Any]:
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in rules]}


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    def __eq__(self, other: object) -> bool:
        # Each change compares specs, and pydantic's own way is five times as slow.
        return type(other) is type(self) and self.__dict__ == other.__dict__

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Word(StrEnum):
    """An enum that takes `OutOfService`, `OUT_OF_SERVICE` and `outofservice` alike."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        spelling = str(value).replace("_", "").lower()
        return next((word for word in cls if word.lower() == spelling), None)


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


NOT_AN_IP = "must be an IP address; a DNS name goes in hostName"


@lru_cache(maxsize=256)
def canonical_ip(text: str) -> str:
    try:
        address = ip_address(text)
    except ValueError:
        raise ValueError(NOT_AN_IP) from None
    if not isinstance(address, IPv6Address):
        return text
    if address.scope_id:
        raise ValueError("must have no zone (%), which means nothing to other hosts")
    return str(address.ipv4_mapped or address)


def _as_written(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("must be in quotes, since a number cannot tell 1.10 from 1.1")
    return str(value).lower() if isinstance(value, int) else value


Label = Annotated[str, Field(max_length=63, pattern=f"^{DNS_LABEL}$")]
Name = Annotated[str, Field(max_length=253, pattern=f"^{DNS_NAME}$")]
Address = Annotated[
    str,
    Field(max_length=45, json_schema_extra=cel(("isIP(self)", NOT_AN_IP))),
    AfterValidator(canonical_ip),
]
# Whole numbers are written as such, so that a shell script reads 5, not 5.0.
Number = Annotated[float, PlainSerializer(lambda n: int(n) if n % 1 == 0 else n, when_used="json")]
Weight = Annotated[float, Field(ge=0, le=10_000)]
Text = Annotated[str, Field(max_length=131_072), BeforeValidator(_as_written)]
Metadata = Annotated[dict[str, Text], Field(max_length=256)]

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

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        terms = self.terms
        if terms.timeout < 2 * terms.interval:
            raise ValueError(SHORT_TIMEOUT)
        if terms.evict_after + 0.0005 < terms.timeout:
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


class DataCenter(Word):
    MY_OWN = "MyOwn"
    NETFLIX = "Netflix"
    AMAZON = "Amazon"


Note = Annotated[str, Field(max_length=4096)]
# Java's clients fail on a whole document if one number in it is larger.
JAVA_INT = 2**31 - 1


class EurekaSpec(Model):
    ip_addr: Note | None = None
    """As it was sent, if that is not spec.address."""
    port: Annotated[int, Field(ge=-1, le=65535)] | None = None
    """The plain port, as it was sent. Leave it out in a manifest: the ports, the lease and the
    VIPs then follow from the rest of the spec."""
    port_enabled: bool = True
    """Whether the plain port is in use. Default: true."""
    secure_port: int = Field(7002, ge=-1, le=65535)
    """The TLS port. Default: 7002."""
    secure_port_enabled: bool = False
    """Whether the TLS port is in use. Default: false."""
    renewal_interval_in_secs: int = Field(30, ge=1, le=JAVA_INT)
    """As it was sent: spec.lease is what counts. Default: 30."""
    duration_in_secs: int = Field(90, ge=1, le=JAVA_INT)
    """As it was sent: spec.lease is what counts. Default: 90."""
    data_center: DataCenter = DataCenter.MY_OWN
    """The name in dataCenterInfo. Default: MyOwn."""
    data_center_metadata: Metadata = Field(default_factory=dict)
    """The metadata in an Amazon dataCenterInfo."""
    vip_address: Note | None = None
    """The names that Spring's clients find it by, separated by commas."""
    secure_vip_address: Note | None = None
    """The same, for the TLS port."""
    home_page_url: Note | None = None
    """Its home page."""
    status_page_url: Note | None = None
    """Its status page."""
    health_check_url: Note | None = None
    """Its health check. pulsegate never calls it."""
    secure_health_check_url: Note | None = None
    """The same, over TLS."""
    app_group_name: Note | None = None
    """Its group of applications."""
    asg_name: Note | None = None
    """Its AWS auto scaling group, which has no effect."""
    country_id: int = Field(1, ge=-JAVA_INT, le=JAVA_INT)
    """Unused by Eureka, but kept. Default: 1."""
    sid: Note | None = None
    """Unused by Eureka, but kept."""


class InstanceSpec(Model):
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
