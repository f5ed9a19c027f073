"""Messages as bytes. Replicas of two releases meet in each upgrade, so either may say more."""

from typing import Any, get_args

import orjson
from pydantic import TypeAdapter

from pulsegate.registry.instance import Instance, Pod
from pulsegate.replicas.messages import Message

_KINDS: dict[bytes, TypeAdapter[Any]] = {
    kind.__name__.encode(): TypeAdapter(kind) for kind in get_args(Message)
}
_POD = Instance._fields.index("pod")


def encode(message: Message) -> bytes:
    kind = type(message).__name__.encode()
    return b"%s %s" % (kind, _KINDS[kind].dump_json(message, exclude_defaults=True))


def decode(text: bytes) -> Message | None:
    """None for a kind of message that we do not know."""
    kind, _, body = text.partition(b" ")
    if kind not in _KINDS:
        return None
    fields = orjson.loads(body)
    # Named tuples go as arrays, and grow only at their end.
    for _, _, instance in fields.get("records", ()):
        if instance:
            del instance[len(Instance._fields) :]
            if instance[_POD]:
                del instance[_POD][len(Pod._fields) :]
    message: Message = _KINDS[kind].validate_python(fields, extra="ignore")
    return message
