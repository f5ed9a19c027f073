"""The bodies of the own API."""

from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from pulsegate.registry.fields import Model, Number
from pulsegate.registry.instance import Instance, Phase
from pulsegate.registry.spec import InstanceSpec, Lifecycle, Port


def _without_blanks(value: Any) -> Any:
    """Go and Java write null, "" or {} for a field that was never set."""
    if isinstance(value, list):
        return [_without_blanks(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: v if name == "metadata" else _without_blanks(v) for name, v in value.items()}
    return {name: v for name, v in fields.items() if v not in (None, "", {})}


class Registration(InstanceSpec):
    """A ServiceInstance's spec, as a client may send it."""

    lifecycle: Lifecycle = Lifecycle.EPHEMERAL
    """Ephemeral lives by its heartbeats. Persistent needs none, and stays until it deregisters."""

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, fields: Any) -> Any:
        return _without_blanks(fields)

    @field_validator("lifecycle")
    @classmethod
    def _not_declared(cls, lifecycle: Lifecycle) -> Lifecycle:
        if lifecycle is Lifecycle.DECLARED:
            raise ValueError("must be Ephemeral or Persistent; Declared is for kubectl apply")
        return lifecycle

    def spec(self) -> InstanceSpec:
        return InstanceSpec.model_construct(**self.__dict__)


class Renewal(Model):
    interval_seconds: Number
    """When to beat next. It wins over what the client asked for."""


class Standing(Renewal):
    """How an instance stands with the registry."""

    lifecycle: Lifecycle
    phase: Phase
    ready: bool
    """Whether callers get this instance."""
    reason: str
    message: str
    revision: int | None
    """That of the record in force. If it is higher than the one sent, that was not taken."""

    @classmethod
    def of(cls, instance: Instance) -> Self:
        ready, cause = instance.readiness
        return cls(
            interval_seconds=instance.terms.interval,
            lifecycle=instance.spec.lifecycle,
            phase=instance.phase,
            ready=ready,
            reason=cause.reason,
            message=cause.message,
            revision=instance.revision,
        )


class Endpoint(Model):
    """A Ready instance, as callers see it: with its pod's address, and any override applied."""

    name: str
    """For an instance of another namespace that is shared with ours, `namespace/name`."""
    address: str | None
    host_name: str | None
    ports: tuple[Port, ...]
    weight: Number
    metadata: dict[str, str]

    @property
    def port(self) -> int | None:
        """The main port."""
        return self.ports[0].port if self.ports else None

    @classmethod
    def of(cls, instance: Instance, name: str) -> Self:
        return cls(
            name=name,
            address=instance.address,
            host_name=instance.host_name,
            ports=instance.spec.ports,
            weight=instance.weight,
            metadata=instance.metadata,
        )


class Endpoints(Model):
    instances: list[Endpoint]


class WatchEvent(Endpoints):
    """One line of a watch. An update with nothing in it says that the stream is alive."""

    type: Literal["snapshot", "update"]
    """A snapshot comes first and lists all. An update lists those that are new or changed."""
    removed: list[str]
    """The names of instances that are no longer Ready."""


class Error(Model):
    error: str
    """The cause, in words."""
