"""The log of the registry: one line for each transition, and none for a heartbeat."""

import logging

from pulsegate.registry.instance import Change
from pulsegate.registry.registry import Registry

log = logging.getLogger("pulsegate")


def follow(registry: Registry) -> None:
    def write(change: Change) -> None:
        instance, namespace = change.after, change.after.key.namespace
        if change.began_preservation:
            log.warning("%s entered self-preservation: %s", namespace, instance.cause.message)
        if change.is_transition:
            ready, cause = instance.readiness
            verdict = "ready" if ready else "not ready"
            log.info("%s is %s, %s: %s", instance.key, instance.phase, verdict, cause.message)
        if change.ended_preservation:
            log.info("%s left self-preservation", namespace)

    registry.subscribe(write)
