"""What silence does to a phase."""

from math import floor, inf

from pulsegate.registry.instance import ALIVE, EXPIRED, LAPSED, Cause, Phase
from pulsegate.registry.lease import Lease
from pulsegate.registry.spec import Lifecycle

# How long an evicted instance is stored for the sake of its override, in case it comes back.
OVERRIDE_RETENTION = 3600.0
# How long a replica that is cut off may go on taking beats, and then being sent connections.
CLIENTS_MOVE_WITHIN = 8.0
ASKED_PER_SECOND = 5000


def deadline(lease: Lease, beats_lost_at: float = -inf) -> float:
    """When silence next matters to this lease."""
    instance = lease.instance
    if instance.persistent or instance.phase is Phase.PENDING:
        return inf
    if instance.phase in ALIVE:
        due = lease.last_beat + instance.terms.expiry
        if instance.phase is Phase.PRESERVED:
            return due
        # One extra timeout at most, so that a replica that comes and goes keeps nobody for ever.
        return max(due, min(due, beats_lost_at) + instance.terms.timeout + CLIENTS_MOVE_WITHIN)
    if instance.phase is Phase.UNHEALTHY:
        return lease.last_beat + instance.terms.evict_after
    if instance.spec.lifecycle is Lifecycle.EPHEMERAL:
        return lease.last_beat + instance.terms.evict_after + OVERRIDE_RETENTION
    return inf


def next_look(lease: Lease, now: float, preserved: int) -> float:
    when = deadline(lease)
    if when <= now and lease.instance.phase is Phase.PRESERVED:
        # All at the same moment, so that they share one census.
        period = 1 + preserved // ASKED_PER_SECOND
        return (floor(now / period) + 1) * period
    return when


def sentence(lease: Lease, excuse: Cause | None, now: float) -> tuple[Phase, Cause]:
    """The phase of a lease that is past its deadline, given self-preservation's answer."""
    instance = lease.instance
    if instance.phase is Phase.UNHEALTHY:
        return Phase.EVICTED, LAPSED
    if instance.phase is Phase.PRESERVED:
        # When a partition heals, its last members get a full timeout to be heard again.
        if excuse:
            lease.doubted_since = None
        elif lease.doubted_since is None:
            lease.doubted_since = now
        if lease.doubted_since is None or now - lease.doubted_since < instance.terms.timeout:
            return instance.phase, instance.cause
    elif excuse:
        lease.doubted_since = None
        return Phase.PRESERVED, excuse
    return Phase.UNHEALTHY, EXPIRED
