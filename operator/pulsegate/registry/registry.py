"""The one mutator: commands go in, and numbered changes come out."""

from collections.abc import Callable
from math import inf

from pulsegate.errors import Conflict
from pulsegate.registry import expiry, succession, transitions
from pulsegate.registry.callers import Caller
from pulsegate.registry.clock import Clock
from pulsegate.registry.instance import (
    DELETED,
    DEREGISTERED,
    DISCONNECTED,
    PROBE_FAILED,
    REPLACED,
    Cause,
    Instance,
    Key,
    Phase,
    Pod,
)
from pulsegate.registry.lease import Lease
from pulsegate.registry.limits import MOST_PER_NAMESPACE, check_room, with_metadata
from pulsegate.registry.pods import PodBook
from pulsegate.registry.policies import Policies
from pulsegate.registry.preservation import Jury
from pulsegate.registry.roll import Roll
from pulsegate.registry.sharing import Scope
from pulsegate.registry.spec import InstanceSpec, PodRef, State


class Registry(Roll):
    def __init__(
        self,
        clock: Clock,
        most_per_namespace: int = MOST_PER_NAMESPACE,
        pods_are_stale: Callable[[str], bool] = lambda namespace: False,
    ) -> None:
        super().__init__(clock)
        self.beats = 0
        # A follower's registry is a copy. It notes beats and pods, and draws no conclusions.
        self.following = False
        # Whether changes only repeat what is stored.
        self.loading = False
        self.pods = PodBook(clock.now, pods_are_stale)
        self.most_per_namespace = most_per_namespace
        self.policies = Policies()
        # The namespaces that are one registry with Eureka peers, if there are any.
        self.peered = Scope(frozenset())
        self.on_renewal: list[Callable[[Instance], None]] = []
        self._beats_lost_at = -inf

    @property
    def deciding(self) -> bool:
        """Whether a change is news, and so worth a line in the log or an Event."""
        return not (self.following or self.loading)

    # What clients say.

    def beat(
        self, key: Key, revision: int | None = None, sender: Caller | None = None
    ) -> Instance | None:
        """Renew a lease. None tells the client to register again: we lack its latest record."""
        lease = self._table.leases.get(key)
        if lease is None:
            return None
        instance = lease.instance
        if lease.steady:
            self._renew(lease)
        elif instance.phase is Phase.EVICTED and not instance.declared:
            return None
        elif self.following:
            self._renew(lease)
            instance = instance._replace(terms=instance.spec.lease.terms)
        else:
            self._hear(lease, instance)
            instance = lease.instance
        self.beats += 1
        lease.sender = sender
        return None if revision and revision > (instance.revision or 0) else instance

    def register(self, key: Key, spec: InstanceSpec) -> Instance:
        """Create or replace a client's record. Under a Declared name, only its state is taken."""
        twins = succession.twins(self._table, self.peered, key, spec)
        if succession.is_late_copy(spec, twins):
            return twins[0].instance
        # Moving must not put back in service what an administrator took out.
        if override := next(filter(None, (each.instance.spec.override for each in twins)), None):
            spec = spec.model_copy(update={"override": override})
        instance = self._register(key, spec)
        # Only now, so that no copy of the registry is ever without it.
        for twin in twins:
            if twin.instance.key in self._table.leases:
                self._remove(twin, REPLACED)
        return instance

    def _register(self, key: Key, spec: InstanceSpec) -> Instance:
        lease = self._table.leases.get(key)
        if lease and succession.is_outdated(spec, lease.instance):
            self._hear(lease, lease.instance)
            return lease.instance
        if lease and lease.instance.declared:
            reported = lease.instance._replace(
                reported_state=spec.state, revision=spec.revision, reported_peer=spec.peer
            )
            self._hear(lease, reported)
            return lease.instance

        pod = self._pod_of(key, spec)
        if spec.pod_ref and pod:
            if pod.ended:
                raise Conflict(f"{key} cannot register. {pod.ended.message}")
            if not spec.pod_ref.uid:
                reference = PodRef(name=spec.pod_ref.name, uid=pod.uid)
                spec = spec.model_copy(update={"pod_ref": reference})
        replaced = succession.replaced_by(self._table, key, spec)
        if lease and lease.instance.spec.lifecycle is not spec.lifecycle and lease not in replaced:
            raise Conflict(
                f"{key} is {lease.instance.spec.lifecycle}, and a lifecycle cannot change: "
                "deregister it first"
            )
        check_room(
            self._table,
            replaced[0].instance.key if replaced else key,
            spec,
            self.most_per_namespace,
        )
        for earlier in replaced:
            self._remove(earlier, REPLACED)

        if lease := self._table.leases.get(key):
            if override := lease.instance.spec.override:
                spec = spec.model_copy(update={"override": override})
            self._hear(lease, lease.instance._replace(spec=spec, pod=pod, revision=spec.revision))
            return lease.instance

        instance = transitions.pending(key, spec)._replace(pod=pod, revision=spec.revision)
        lease = Lease(instance, self.clock.now())
        by_endpoint = self._table.by_endpoint
        if predecessor := by_endpoint.newest(by_endpoint.group_of(instance)):
            predecessor.succeeded_at = lease.last_beat
        self._hear(lease, instance)
        return lease.instance

    def credit(self, key: Key, sender: Caller | str) -> None:
        """Say whose registration it was that has just renewed a lease."""
        if lease := self._table.leases.get(key):
            lease.sender = sender

    def report(self, key: Key, state: State) -> None:
        """Take a client's word on its state, without the rest of a registration."""
        lease = self._table.leases.get(key)
        if lease and lease.instance.declared:
            self._commit(lease, lease.instance._replace(reported_state=state))
        else:
            self.amend(key, state=state)

    def add_metadata(self, key: Key, metadata: dict[str, str]) -> None:
        if (instance := self.get(key)) and not instance.declared:
            grown = with_metadata(instance.spec, metadata)
            check_room(self._table, key, grown, self.most_per_namespace)
            self.amend(key, metadata=grown.metadata)

    def deregister(self, key: Key) -> bool:
        lease = self._table.leases.get(key)
        if lease is None:
            return False
        if lease.instance.declared:
            self._evict(lease, DEREGISTERED)
        else:
            self._remove(lease, DEREGISTERED)
        return True

    def disconnect(self, key: Key, connection: str) -> None:
        """Unlike a deregistration, this keeps an override."""
        lease = self._table.leases.get(key)
        nacos = lease.instance.spec.nacos if lease else None
        if lease and nacos and nacos.connection == connection:
            self._evict(lease, DISCONNECTED)

    def fail_probe(self, key: Key) -> None:
        """Any other instance has a lease to run out."""
        lease = self._table.leases.get(key)
        if lease and lease.instance.persistent and lease.instance.phase is Phase.HEALTHY:
            self._commit(lease, lease.instance._replace(phase=Phase.UNHEALTHY, cause=PROBE_FAILED))

    # What the cluster says.

    def declare(self, key: Key, spec: InstanceSpec) -> None:
        """Take the spec of an object that someone applied or edited."""
        if (lease := self._table.leases.get(key)) and lease.instance.persistent:
            self._remove(lease, REPLACED)
        lease = self._table.leases.get(key) or Lease(
            transitions.pending(key, spec), self.clock.now()
        )
        instance = transitions.edited(lease.instance, spec)
        self._follow_pod(lease, instance._replace(pod=self._pod_of(key, spec)))

    def restore(self, instance: Instance, renewal_time: float | None) -> None:
        """Take back a stored instance. Its phase is kept, and its deadlines start again."""
        lease = self._table.leases.get(instance.key)
        lease = lease or Lease(instance, self.clock.now(), renewal_time)
        self._follow_pod(lease, transitions.edited(instance, instance.spec))

    def amend(self, key: Key, **fields: object) -> None:
        """Change fields of a registered spec, such as its override. This is no beat."""
        if lease := self._table.leases.get(key):
            spec = lease.instance.spec.model_copy(update=fields)
            self._commit(lease, lease.instance._replace(spec=spec))

    def forget(self, key: Key) -> None:
        if lease := self._table.leases.get(key):
            self._remove(lease, DELETED)

    def set_pod(self, key: Key, pod: Pod | None) -> None:
        self.pods.set(key, pod)
        if not self.following:
            for lease in list(self._table.by_pod[key]):
                self._follow_pod(lease, lease.instance)

    # What other replicas say.

    def copy(self, key: Key, instance: Instance | None) -> None:
        lease = self._table.leases.get(key)
        if instance:
            self._record(lease or Lease(instance, self.clock.now()), instance)
        else:
            self.forget(key)

    def copy_renewal_time(self, key: Key, renewal_time: float) -> None:
        # A beat that has yet to be passed on is the later one.
        if (lease := self._table.leases.get(key)) and key not in self.renewed:
            lease.renewal_time = renewal_time

    def beat_elsewhere(self, key: Key, age: float, replica: str, *, revives: bool) -> None:
        """Renew a lease as of a beat that a follower took."""
        lease, when = self._table.leases.get(key), self.clock.now() - age
        if lease is None or when <= lease.last_beat or age > lease.instance.terms.timeout:
            return
        if not lease.steady:
            if lease.instance.phase is Phase.EVICTED and not (revives and lease.instance.declared):
                return
            self._hear(lease, lease.instance)
        if lease.steady:
            self._renew(lease, age)
            lease.sender = replica

    def allow_for_lost_beats(self) -> None:
        """A replica has gone quiet, and may be taking beats that we will never hear of."""
        self._beats_lost_at = self.clock.now()

    def take_over(self) -> None:
        """Go on from this copy. As after a restart, phases are kept and deadlines start again."""
        self.following = False
        for lease in self._table.leases.values():
            lease.last_beat = self.clock.now()

    def disputed_pods(self) -> set[Key]:
        """Those that an earlier leader saw otherwise than we do. Either may be behind."""
        return {
            key
            for key, leases in self._table.by_pod.groups.items()
            for lease in leases
            if lease.instance.pod != self._pod_of(lease.instance.key, lease.instance.spec)
        }

    # What time does.

    def sweep(self) -> None:
        """Judge whoever is due. Call it every `SWEEP_PERIOD`: the clock stops without it."""
        now = self.clock.tick()
        jury = Jury(now, self._table.by_namespace.__getitem__, self._table.leases.values())
        # Every question is asked before any answer is acted on, so their order cannot matter.
        overdue: list[tuple[Lease, Cause | None]] = []
        for key in self._schedule.pop_due(now):
            lease = self._table.leases[key]
            if (deadline := expiry.deadline(lease, self._beats_lost_at)) > now:
                self._schedule.no_later_than(key, deadline)
            else:
                overdue.append(
                    (lease, jury.excuse(lease, self.policies[key.namespace].self_preservation))
                )

        for lease, excuse in overdue:
            instance = lease.instance
            if instance.phase is Phase.EVICTED:
                self._remove(lease, instance.cause)
                continue
            phase, cause = expiry.sentence(lease, excuse, now)
            if phase is instance.phase:
                self._schedule.no_later_than(instance.key, self._next_look(lease, now))
            elif phase is Phase.EVICTED:
                self._evict(lease, cause)
            else:
                self._commit(lease, instance._replace(phase=phase, cause=cause))

    # The steps that commands share.

    def _renew(self, lease: Lease, age: float = 0.0) -> None:
        lease.last_beat = self.clock.now() - age
        lease.renewal_time = self.clock.wall() - age
        self.renewed[lease.instance.key] = None
        for listener in self.on_renewal:
            listener(lease.instance)

    def _hear(self, lease: Lease, instance: Instance) -> None:
        """A real beat: the one thing that improves a phase."""
        if transitions.can_be_heard(instance):
            self._renew(lease)
            self._commit(lease, transitions.heard(instance, self.clock.wall()))

    def _pod_of(self, key: Key, spec: InstanceSpec) -> Pod | None:
        if spec.pod_ref is None:
            return None
        pod = self.pods.get(Key(key.namespace, spec.pod_ref.name))
        return pod if pod and spec.pod_ref.uid in (None, pod.uid) else None

    def _follow_pod(self, lease: Lease, instance: Instance) -> None:
        pod = self._pod_of(instance.key, instance.spec)
        self._commit(lease, transitions.with_pod(instance, pod, self.clock.wall()))

    def _evict(self, lease: Lease, cause: Cause, *, removed: bool = False) -> None:
        self._commit(
            lease, transitions.evicted(lease.instance, cause, self.clock.wall()), removed=removed
        )

    def _remove(self, lease: Lease, cause: Cause) -> None:
        self._evict(lease, cause, removed=True)

    def _commit(self, lease: Lease, after: Instance, *, removed: bool = False) -> None:
        if after.up_time is None and after.ready:
            after = after._replace(up_time=self.clock.wall())
        self._record(lease, after, removed=removed or transitions.leaves_no_trace(after))
