"""What both directions share: the words of a batch, and an instance as a peer knows it."""

from typing import Any

from pulsegate.protocols.eureka import encode
from pulsegate.registry.fields import Word
from pulsegate.registry.instance import Instance
from pulsegate.registry.registry import Registry

# In `sid`, which Eureka keeps and never reads. By it, our own records are not copied back.
MARK = "pulsegate"


class Action(Word):
    REGISTER = "Register"
    HEARTBEAT = "Heartbeat"
    CANCEL = "Cancel"
    STATUS_UPDATE = "StatusUpdate"
    DELETE_STATUS_OVERRIDE = "DeleteStatusOverride"


def holder(registry: Registry, service: str, instance_id: str) -> Instance | None:
    return registry.holder(registry.peered, service, instance_id)


def revision_of(instance: Instance) -> int:
    if instance.revision or instance.peer:
        return instance.revision or 0
    return encode.milliseconds(instance.registration_time)


def record(registry: Registry, instance: Instance) -> dict[str, Any]:
    renewed = encode.milliseconds(registry.renewal_time(instance.key))
    mark = {} if instance.peer else {"sid": MARK}
    return encode.record(instance, "ADDED", revision_of(instance), renewed) | mark
