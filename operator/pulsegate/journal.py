"""The log of the registry: one line for each transition, and none for a heartbeat."""

import logging

from pulsegate.registry.instance import Change
from pulsegate.replicas.replica import Replica

log = logging.getLogger("pulsegate")


class Journal:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._standing = ""
        replica.registry.subscribe(self._follow)

    def note_standing(self, problem: str | None) -> None:
        epoch, leader = self._replica.term
        leading = self._replica.leader is not None
        role = "leading" if leading else f"following {leader.name if leader else 'nobody'}"
        standing = f"not ready: {problem}" if problem else f"ready, {role} in epoch {epoch}"
        if standing != self._standing:
            self._standing = standing
            if problem:
                log.warning("%s", standing)
            else:
                log.info("%s, with %d instances", standing, len(self._replica.registry.keys))

    def _follow(self, change: Change) -> None:
        if not self._replica.registry.deciding:
            return
        instance, namespace = change.after, change.after.key.namespace
        if change.began_preservation:
            log.warning("%s entered self-preservation: %s", namespace, instance.cause.message)
        if change.is_transition:
            ready, cause = instance.readiness
            verdict = "ready" if ready else "not ready"
            log.info("%s is %s, %s: %s", instance.key, instance.phase, verdict, cause.message)
        if change.ended_preservation:
            log.info("%s left self-preservation", namespace)
