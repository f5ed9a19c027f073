"""What pulsegate writes for people to read: the status of each of its two kinds."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field

from pulsegate.registry.fields import Model
from pulsegate.registry.instance import (
    EXPIRED,
    LAPSED,
    NEEDS_NO_BEAT,
    NEVER_HEARD,
    PRESERVED,
    PROBE_FAILED,
    RENEWING,
    Cause,
    Instance,
    Key,
    Phase,
    Pod,
    Readiness,
)
from pulsegate.registry.roll import Headcount
from pulsegate.registry.spec import InstanceSpec, Lifecycle, State, Terms


def timestamp(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(round(seconds, 3), UTC)


def _seconds(time: datetime | None) -> float | None:
    # Anyone who may write a status can give a time that is past the last year once it is in UTC.
    return min(max(time.timestamp(), 0), 2**37) if time else None


class Status(Model):
    # What a later release adds must not stop an earlier one, after a rollback.
    model_config = ConfigDict(extra="ignore")


class Condition(Status):
    type: str
    """Ready: the instance is handed to callers. Published: present only as False, when a Service
    that asks for the instance cannot have it. Probed: the same, when its probe cannot be made."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, in a sentence."""
    last_transition_time: AwareDatetime
    """When the status last changed."""

    @classmethod
    def of(cls, kind: str, readiness: Readiness, previous: Self | None) -> Self:
        status: Literal["True", "False"] = "True" if readiness.ready else "False"
        since = datetime.now(UTC).replace(microsecond=0)
        if previous and previous.status == status:
            since = previous.last_transition_time
        reason, message = readiness.cause
        return cls(
            type=kind, status=status, reason=reason, message=message, last_transition_time=since
        )


class LeaseStatus(Status):
    last_renewal_time: AwareDatetime | None = None
    """A recent heartbeat. It is sampled within a write budget, so in a large fleet it lags."""
    interval_seconds: float
    """The interval in force."""
    timeout_seconds: float
    """The timeout in force."""
    evict_after_seconds: float
    """The time to eviction in force."""
    registration_time: AwareDatetime | None = None
    """When it was first heard from, or heard from again after an eviction."""
    up_time: AwareDatetime | None = None
    """When it first became Ready after that."""
    eviction_time: AwareDatetime | None = None
    """When it was evicted."""


_KEYED_BY_TYPE: dict[str, Any] = {
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
}
_USUAL_CAUSE = {
    Phase.PENDING: NEVER_HEARD,
    Phase.HEALTHY: RENEWING,
    Phase.UNHEALTHY: EXPIRED,
    Phase.PRESERVED: PRESERVED,
    Phase.EVICTED: LAPSED,
}


class InstanceStatus(Status):
    phase: Phase | None = None
    """Pending: never heard from. Healthy: its lease is current. Unhealthy: silent past its timeout.
    Preserved: as silent, but kept because many others are too. Evicted: gone."""
    address: str | None = None
    """The IP address that callers get: the spec's, or else the pod's."""
    pod_uid: str | None = None
    """The pod that this status is about. A later one of the same name must beat for itself."""
    reported_state: State | None = None
    """What the client of a Declared instance last said of itself."""
    reported_peer: str | None = None
    """During a migration, the Eureka server that a Declared instance beats to."""
    lease: LeaseStatus | None = None
    """The lease's times."""
    conditions: Annotated[tuple[Condition, ...], Field(json_schema_extra=_KEYED_BY_TYPE)] = ()
    """Ready says whether callers get this instance and, if not, why."""
    observed_generation: int | None = None
    """The generation of the spec that this status answers."""

    @property
    def ready(self) -> Condition | None:
        return self._condition("Ready")

    def _condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def showing(
        self, instance: Instance, generation: int, objections: dict[str, Cause | None]
    ) -> Self:
        """This status, brought up to date in all but `lastRenewalTime`."""
        interval, timeout, evict_after = instance.terms
        others = [c for c in self.conditions if c.type != "Ready" and c.type not in objections]
        others += [
            Condition.of(kind, Readiness(False, cause), self._condition(kind))
            for kind, cause in objections.items()
            if cause
        ]
        return type(self)(
            phase=instance.phase,
            address=instance.address,
            pod_uid=instance.pod.uid if instance.pod else None,
            reported_state=instance.reported_state,
            reported_peer=instance.reported_peer,
            lease=LeaseStatus(
                last_renewal_time=self.lease.last_renewal_time if self.lease else None,
                interval_seconds=interval,
                timeout_seconds=timeout,
                evict_after_seconds=evict_after,
                registration_time=timestamp(instance.registration_time),
                up_time=timestamp(instance.up_time),
                eviction_time=timestamp(instance.eviction_time),
            ),
            conditions=(Condition.of("Ready", instance.readiness, self.ready), *others),
            observed_generation=generation,
        )

    def renewed_at(self, renewal_time: float | None) -> Self:
        if self.lease is None or renewal_time is None:
            return self
        lease = self.lease.model_copy(update={"last_renewal_time": timestamp(renewal_time)})
        return self.model_copy(update={"lease": lease})

    def rejecting(self, cause: Cause, generation: int) -> Self:
        condition = Condition.of("Ready", Readiness(False, cause), self.ready)
        return type(self)(conditions=(condition,), observed_generation=generation)

    @property
    def renewal_time(self) -> float | None:
        return _seconds(self.lease.last_renewal_time) if self.lease else None

    def instance(self, key: Key, spec: InstanceSpec) -> Instance:
        """The instance that this status was written for."""
        # A create drops the status, so a registered object without one had only just been heard.
        declared = spec.lifecycle is Lifecycle.DECLARED
        phase = self.phase or (Phase.PENDING if declared else Phase.HEALTHY)
        cause = _USUAL_CAUSE[phase]
        if phase is Phase.HEALTHY and spec.lifecycle is Lifecycle.PERSISTENT:
            cause = NEEDS_NO_BEAT
        elif phase is Phase.UNHEALTHY and spec.lifecycle is Lifecycle.PERSISTENT:
            cause = PROBE_FAILED
        elif self.ready and (phase is Phase.EVICTED or self.ready.reason == cause.reason):
            cause = Cause(self.ready.reason, self.ready.message)
        pod_uid = self.pod_uid if self.phase or declared else spec.pod_ref and spec.pod_ref.uid
        instance = Instance(
            key,
            spec,
            spec.lease.terms,
            phase,
            cause,
            Pod(pod_uid) if pod_uid else None,
            self.reported_state,
            None if declared else spec.revision,
            reported_peer=self.reported_peer,
        )
        if (lease := self.lease) is None:
            return instance
        return instance._replace(
            terms=Terms(lease.interval_seconds, lease.timeout_seconds, lease.evict_after_seconds),
            registration_time=_seconds(lease.registration_time),
            up_time=_seconds(lease.up_time),
            eviction_time=_seconds(lease.eviction_time),
        )


class Mode(StrEnum):
    NORMAL = "Normal"
    SELF_PRESERVATION = "SelfPreservation"

    @classmethod
    def of(cls, preserving: bool) -> "Mode":
        return cls.SELF_PRESERVATION if preserving else cls.NORMAL


class RegistryStatus(Status):
    mode: Mode | None = None
    """SelfPreservation while any instance of the namespace is Preserved."""
    instances: int | None = None
    """The instances of the namespace, in any phase."""
    renewing: int | None = None
    """Those heard from within half of their timeout."""
    preserved: int | None = None
    """Those that are silent, but kept."""
    observed_generation: int | None = None
    """The generation of the spec in force."""

    @classmethod
    def of(cls, headcount: Headcount, generation: int) -> Self:
        mode = Mode.of(headcount.preserved > 0)
        return cls(mode=mode, observed_generation=generation, **headcount._asdict())
