"""What an application says about an instance, and how to look at it again."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

from pydantic import ValidationError

from pulsegate.client.connection import TIMEOUT, Connection
from pulsegate.client.errors import Away
from pulsegate.client.probe import Look, Probe
from pulsegate.protocols.native.messages import Registration
from pulsegate.registry.problems import explain

T = TypeVar("T")

# A function is asked again every interval.
Live: TypeAlias = T | Look[T]


class Fields(TypedDict, total=False):
    address: Live[str | None]
    host_name: Live[str | None]
    port: int | None
    # By name, or as pairs. The first is the main one, unless `port` is given.
    ports: Mapping[str, int] | Sequence[tuple[str, int]]
    metadata: Mapping[str, str]
    weight: float
    interval: Live[float]
    timeout: Live[float | None]
    evict_after: Live[float | None]


_LEASE_FIELDS = {
    "interval": "intervalSeconds",
    "timeout": "timeoutSeconds",
    "evict_after": "evictAfterSeconds",
}


class Record:
    def __init__(self, connection: Connection, fields: Mapping[str, Any]) -> None:
        self._connection = connection
        self._fields: dict[str, Any] = {}
        self._own_address: str | None = None
        self.update(fields)
        self.current = _build({"service": fields["service"], "lifecycle": fields["lifecycle"]})

    def update(self, fields: Mapping[str, Any]) -> None:
        changes = {name: Probe(v) if callable(v) else v for name, v in fields.items()}
        merged = self._fields | changes
        if not any(isinstance(value, Probe) for value in merged.values()):
            _build(merged)
        self._fields = merged

    async def look(self) -> None:
        values = {
            name: await value.ask(TIMEOUT) if isinstance(value, Probe) else value
            for name, value in self._fields.items()
        }
        if "address" not in values and not values["pod_ref"]:
            with contextlib.suppress(Away):
                self._own_address = await self._connection.local_address()
            values["address"] = self._own_address
        self.current = _build(values)

    async def complete(self) -> Registration:
        """The current record. Raises Away if our own address is not known yet."""
        if "address" in self._fields or self.current.pod_ref or self.current.address:
            return self.current
        self._own_address = await self._connection.local_address()
        self.current = self.current.model_copy(update={"address": self._own_address})
        return self.current


def _build(values: Mapping[str, Any]) -> Registration:
    """Raises ValueError for whatever the registry would refuse."""
    fields = {name: value for name, value in values.items() if value is not None}
    lease = {wire: fields.pop(name) for name, wire in _LEASE_FIELDS.items() if name in fields}
    ports = [{"port": fields.pop("port")}] if "port" in fields else []
    named = fields.pop("ports", ())
    pairs = named.items() if isinstance(named, Mapping) else named
    ports += [{"name": name or None, "port": port} for name, port in pairs]
    try:
        return Registration.model_validate(fields | {"lease": lease, "ports": ports})
    except ValidationError as error:
        raise ValueError(explain(error)) from None
