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
        self.current = self.update(fields)

    def update(self, fields: Mapping[str, Any]) -> Registration:
        """Raises ValueError for a bad field. The next `look` makes the change current."""
        merged = self._fields | {name: Probe(v) if callable(v) else v for name, v in fields.items()}
        plain = {name: v for name, v in merged.items() if not isinstance(v, Probe)}
        if isinstance(merged.get("interval"), Probe):
            # The lease's other times cannot be judged without it.
            plain |= {"timeout": None, "evict_after": None}
        checked = _build(plain)
        self._fields = merged
        return checked

    async def look(self) -> None:
        values = {
            name: await value.ask(TIMEOUT) if isinstance(value, Probe) else value
            for name, value in self._fields.items()
        }
        if not (values.get("address") or values["pod_ref"]):
            with contextlib.suppress(Away):
                self._own_address = await self._connection.local_address()
            values["address"] = self._own_address
        self.current = _build(values)

    async def complete(self) -> Registration:
        """The current record. Raises Away if our own address is not known yet."""
        if not (self.current.address or self.current.pod_ref):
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
