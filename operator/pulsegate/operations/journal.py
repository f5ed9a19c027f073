"""The record of transitions, in the log and for the dashboard. A heartbeat is in neither."""

import logging
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from pulsegate.operations.survey import Health
from pulsegate.registry.instance import Cause, Change, Key
from pulsegate.replicas.replica import Replica

log = logging.getLogger("pulsegate")

MOST_REMEMBERED = 10_000
# A follower is told that an instance has gone, but not why.
REMOVED = Cause("Removed", "An earlier leader removed it")


class Transition(NamedTuple):
    time: float
    key: Key
    health: Health
    cause: Cause


class Journal:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._transitions = deque[Transition](maxlen=MOST_REMEMBERED)
        replica.registry.subscribe(self._follow)

    def latest(self, most: int, wanted: Callable[[Key], bool]) -> list[Transition]:
        return list(islice((t for t in reversed(self._transitions) if wanted(t.key)), most))

    def _follow(self, change: Change) -> None:
        registry, instance = self._replica.registry, change.after
        if registry.loading or not change.is_transition:
            return
        key, (ready, cause) = instance.key, instance.readiness
        if not (registry.following and self._replica.doubt):
            why = REMOVED if registry.following and change.removed else cause
            now = registry.clock.wall()
            self._transitions.append(Transition(now, key, Health.of(instance), why))
        if registry.following:
            return
        where = {"namespace": key.namespace}
        if change.began_preservation:
            evidence = instance.cause.message
            log.warning("%s entered self-preservation: %s", key.namespace, evidence, extra=where)
        fields = where | {
            "instance": key.name,
            "service": instance.spec.service,
            "phase": instance.phase,
            "ready": ready,
            "reason": cause.reason,
        }
        verdict = "ready" if ready else "not ready"
        log.info("%s is %s, %s: %s", key, instance.phase, verdict, cause.message, extra=fields)
        if change.ended_preservation:
            log.info("%s left self-preservation", key.namespace, extra=where)
