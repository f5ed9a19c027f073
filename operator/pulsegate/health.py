"""The health of this replica and of each namespace: named states, and what each allows.

The Kubernetes edge reports each fault here under its source, and clears it when it ends. A fault
of the whole installation makes the replica Degraded. A fault in one namespace changes the state of
that namespace alone. Where several states apply, the first in its table is the one that counts.

Readiness depends only on whether this replica has a registry to answer from. If it depended on
the cluster too, one accident would take every replica out of the Service at once.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from pulsegate.errors import NotFound, Refusal, Unavailable

LOADING = "pulsegate is loading the registry"
SHUTTING_DOWN = "pulsegate is shutting down"
FULLY_IMPAIRED = 1_000_000


class ReplicaState(StrEnum):
    STOPPED = "Stopped"
    STARTING = "Starting"
    # It has no current copy of the leader's registry.
    CUT_OFF = "CutOff"
    DRAINING = "Draining"
    # The API server, a CRD, a cluster-wide right or the Lease has gone since it loaded.
    DEGRADED = "Degraded"
    HEALTHY = "Healthy"


class ReplicaRules(NamedTuple):
    ready: bool
    answers: bool
    expires: bool
    writes: bool


REPLICA_RULES = {
    ReplicaState.STOPPED: ReplicaRules(ready=False, answers=False, expires=False, writes=True),
    ReplicaState.STARTING: ReplicaRules(ready=False, answers=False, expires=False, writes=False),
    ReplicaState.CUT_OFF: ReplicaRules(ready=False, answers=False, expires=False, writes=False),
    ReplicaState.DRAINING: ReplicaRules(ready=False, answers=True, expires=False, writes=True),
    ReplicaState.DEGRADED: ReplicaRules(ready=True, answers=True, expires=False, writes=False),
    ReplicaState.HEALTHY: ReplicaRules(ready=True, answers=True, expires=True, writes=True),
}


class NamespaceState(StrEnum):
    # It is deleted, or terminating.
    GONE = "Gone"
    # A watch has yet to list it.
    NOT_LOADED = "NotLoaded"
    # A watch is broken: for lack of a right, or for any other reason.
    FORBIDDEN = "Forbidden"
    UNWATCHED = "Unwatched"
    REFUSING_WRITES = "RefusingWrites"
    # The watch of its credential Secrets is broken.
    STALE_LOGINS = "StaleLogins"


class NamespaceRules(NamedTuple):
    # What its requests get. With None they are answered from memory.
    refusal: type[Refusal] | None
    writes: bool


# In every state, its instances expire in memory as usual.
NAMESPACE_RULES = {
    # Its instances are dropped, so any write is for a new namespace of the same name.
    NamespaceState.GONE: NamespaceRules(refusal=NotFound, writes=True),
    NamespaceState.NOT_LOADED: NamespaceRules(refusal=Unavailable, writes=False),
    NamespaceState.FORBIDDEN: NamespaceRules(refusal=None, writes=False),
    NamespaceState.UNWATCHED: NamespaceRules(refusal=None, writes=False),
    NamespaceState.REFUSING_WRITES: NamespaceRules(refusal=None, writes=True),
    NamespaceState.STALE_LOGINS: NamespaceRules(refusal=None, writes=True),
}


class Source(StrEnum):
    """What a fault was found in. Causes come before their effects. A watch has its kind's name."""

    API_SERVER = "ApiServer"
    ACCESS = "Access"
    CRDS = "CRDs"
    RIGHTS = "Rights"
    PEER_SECRET = "PeerSecret"
    NAMESPACE = "Namespace"
    PODS = "Pod"
    INSTANCES = "ServiceInstance"
    REGISTRIES = "ServiceRegistry"
    SERVICES = "Service"
    SLICES = "EndpointSlice"
    SECRETS = "Secret"
    WRITES = "Writes"
    LEASE = "Lease"


S = TypeVar("S", ReplicaState, NamespaceState)


class Status(NamedTuple, Generic[S]):
    state: S
    reason: str


_HEALTHY = Status(ReplicaState.HEALTHY, "")
_STATE_ORDER = list(NAMESPACE_RULES)


class Health:
    def __init__(self, cut_off: Callable[[], str | None]) -> None:
        """`cut_off` says why this replica's copy of the registry is not current, if it is not."""
        self.loaded = self.draining = self.stopped = False
        # Whether this replica has long been more impaired than another, so its faults are its own.
        self.worse_than_peer = False
        self._cut_off = cut_off
        self._faults: dict[Source, str] = {}
        self._namespaces: dict[str, dict[Source, Status[NamespaceState]]] = {}
        # Namespaces' watches that fail here, and might work at another replica.
        self._failing_watches: set[tuple[str, Source]] = set()

    # Reports. None clears the source's fault.

    def report(self, source: Source, reason: str | None) -> None:
        if reason:
            self._faults[source] = reason
        else:
            self._faults.pop(source, None)

    def report_namespace(
        self, namespace: str, source: Source, status: Status[NamespaceState] | None
    ) -> None:
        faults = self._namespaces.setdefault(namespace, {})
        if status:
            faults[source] = status
        else:
            faults.pop(source, None)
        if not faults:
            del self._namespaces[namespace]

    def report_watch(
        self, namespace: str, source: Source, reason: str | None, *, loaded: bool, forbidden: bool
    ) -> None:
        """With no namespace, it is a watch of the whole cluster."""
        if not namespace:
            self.report(source, reason)
            return
        if source is Source.SECRETS:
            state = NamespaceState.STALE_LOGINS
        elif not loaded:
            state = NamespaceState.NOT_LOADED
        else:
            state = NamespaceState.FORBIDDEN if forbidden else NamespaceState.UNWATCHED
        self.report_namespace(namespace, source, Status(state, reason) if reason else None)
        if reason in (None, LOADING) or forbidden or source is Source.SECRETS:
            self._failing_watches.discard((namespace, source))
        else:
            self._failing_watches.add((namespace, source))

    # The replica.

    @property
    def status(self) -> Status[ReplicaState]:
        if self.stopped:
            return Status(ReplicaState.STOPPED, SHUTTING_DOWN)
        if not self.loaded:
            return Status(ReplicaState.STARTING, self._first_fault or self._first_namespace_fault)
        if reason := self._cut_off():
            return Status(ReplicaState.CUT_OFF, reason)
        if self.draining:
            return Status(ReplicaState.DRAINING, SHUTTING_DOWN)
        return Status(ReplicaState.DEGRADED, self._first_fault) if self._faults else _HEALTHY

    @property
    def allows(self) -> ReplicaRules:
        return REPLICA_RULES[self.status.state]

    @property
    def unready_reason(self) -> str | None:
        state, reason = self.status
        return None if REPLICA_RULES[state].ready else reason

    @property
    def refusal_reason(self) -> str | None:
        """Why no request is answered, if none is."""
        state, reason = self.status
        return None if REPLICA_RULES[state].answers else reason

    @property
    def impairment(self) -> int:
        """How much of a leader's work this replica could not do. The least impaired should lead.

        An unrenewed Lease or a tenant's lost right does not count: no replica would do better.
        """
        return (
            FULLY_IMPAIRED if self._faults.keys() - {Source.LEASE} else len(self._failing_watches)
        )

    def has_fault(self, source: Source) -> bool:
        return source in self._faults

    @property
    def _first_fault(self) -> str:
        return next((self._faults[source] for source in Source if source in self._faults), "")

    @property
    def _first_namespace_fault(self) -> str:
        statuses = filter(None, map(self.of_namespace, self._namespaces))
        return next((status.reason for status in statuses if status.reason != LOADING), LOADING)

    # Namespaces.

    def of_namespace(self, namespace: str) -> Status[NamespaceState] | None:
        """None if all is well with it."""
        if faults := self._namespaces.get(namespace):
            in_order = (faults[source] for source in Source if source in faults)
            return min(in_order, key=lambda status: _STATE_ORDER.index(status.state))
        return None

    def degraded_namespaces(self) -> dict[str, Status[NamespaceState]]:
        """For people. A fault of the replica breaks things in every namespace, and says more."""
        names = sorted(self._namespaces) if self.loaded and not self._faults else ()
        return {name: status for name in names if (status := self.of_namespace(name))}

    def is_gone(self, namespace: str) -> bool:
        return Source.NAMESPACE in self._namespaces.get(namespace, ())

    def refusal_in(self, namespace: str) -> Refusal | None:
        status = self.of_namespace(namespace)
        if status and (refusal := NAMESPACE_RULES[status.state].refusal):
            return refusal(f"the namespace {namespace} cannot be served: {status.reason}")
        return None

    def why_not_writable(self, namespace: str) -> str | None:
        state, reason = self.status
        if not REPLICA_RULES[state].writes:
            return reason
        status = self.of_namespace(namespace)
        return status.reason if status and not NAMESPACE_RULES[status.state].writes else None

    def is_stale(self, watch: Source, namespace: str | None) -> bool:
        """Whether a namespace's objects may be changing unseen. None asks about any namespace.

        While the API server is away for everyone they cannot, so memory is as good as a watch.
        """
        if not (self._faults or self._namespaces):
            return False
        if Source.API_SERVER in self._faults and not self.worse_than_peer:
            return False
        if watch in self._faults:
            return True
        names = self._namespaces if namespace is None else (namespace,)
        return any(watch in self._namespaces.get(n, ()) and not self.is_gone(n) for n in names)
