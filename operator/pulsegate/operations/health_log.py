"""One line in the log for each change in the health of the replica or of a namespace."""

import logging

from pulsegate.health import Health, NamespaceState, ReplicaState
from pulsegate.replicas.replica import Replica

log = logging.getLogger("pulsegate")


class HealthLog:
    def __init__(self, health: Health, replica: Replica) -> None:
        self._health = health
        self._replica = replica
        self._line = ""
        self._namespaces: dict[str, NamespaceState] = {}

    def update(self) -> None:
        self._update_replica()
        degraded = self._health.degraded_namespaces()
        for name, (state, reason) in degraded.items():
            if self._namespaces.get(name) is not state:
                self._namespaces[name] = state
                fields = {"namespace": name, "state": state}
                log.warning("the namespace %s is %s: %s", name, state, reason, extra=fields)
        for name in self._namespaces.keys() - degraded.keys():
            if not self._health.of_namespace(name):
                was, fields = self._namespaces.pop(name), {"namespace": name}
                log.info("the namespace %s is no longer reported as %s", name, was, extra=fields)

    def _update_replica(self) -> None:
        (state, reason), (epoch, leader) = self._health.status, self._replica.term
        following = f"following {leader.name if leader else 'nobody'}"
        line = f"ready, {'leading' if self._replica.leader else following} in epoch {epoch}"
        if not self._health.allows.ready:
            line = f"not ready: {reason}"
        elif state is ReplicaState.DEGRADED:
            line += f", but degraded, so expiry and writes are paused: {reason}"
        if line != self._line:
            self._line, fields = line, {"state": state}
            if state is ReplicaState.HEALTHY:
                count = len(self._replica.registry.keys)
                log.info("%s, with %d instances", line, count, extra=fields)
            else:
                log.warning("%s", line, extra=fields)
