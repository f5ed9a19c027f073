"""What an instance becomes when something happens to it. `now` is a wall time, for people."""

from pulsegate.registry.instance import (
    ALIVE,
    LAPSED,
    NEEDS_NO_BEAT,
    NEVER_HEARD,
    POD_GONE,
    RENEWING,
    Cause,
    Instance,
    Key,
    Phase,
    Pod,
)
from pulsegate.registry.spec import InstanceSpec, Lifecycle


def pending(key: Key, spec: InstanceSpec) -> Instance:
    return Instance(key, spec, spec.lease.terms, Phase.PENDING, NEVER_HEARD)


def can_be_heard(instance: Instance) -> bool:
    """No beat undoes the end of a pod."""
    if instance.pod:
        return not instance.pod.ended
    return not (instance.phase is Phase.EVICTED and instance.pod_missing)


def heard(instance: Instance, now: float) -> Instance:
    anew = instance.phase in (Phase.EVICTED, Phase.PENDING)
    return instance._replace(
        terms=instance.spec.lease.terms,
        phase=Phase.HEALTHY,
        cause=NEEDS_NO_BEAT if instance.persistent else RENEWING,
        registration_time=now if anew else instance.registration_time,
        up_time=None if anew else instance.up_time,
        eviction_time=None,
    )


def edited(instance: Instance, spec: InstanceSpec) -> Instance:
    """A client learns of a shorter interval from its next beat. Until then, the old terms hold."""
    terms = spec.lease.terms
    if instance.phase in ALIVE and terms.interval < instance.terms.interval:
        terms = instance.terms
    return instance._replace(spec=spec, terms=terms)


def with_pod(instance: Instance, new: Pod | None, now: float) -> Instance:
    """The end of a pod is a confirmed death, which no lease and no crowd can excuse."""
    old, instance = instance.pod, instance._replace(pod=new)
    gone = old and not (new and new.uid == old.uid)
    death = POD_GONE if gone else new.ended if new else None
    if death and instance.phase is not Phase.PENDING:
        return evicted(instance, death, now)
    return instance


def evicted(instance: Instance, cause: Cause, now: float) -> Instance:
    # Only a client that merely fell silent may beat again without repeating what it said.
    if cause != LAPSED:
        instance = instance._replace(reported_state=None, revision=None)
    return instance._replace(
        phase=Phase.EVICTED,
        cause=cause,
        reported_peer=None,
        eviction_time=instance.eviction_time or now,
    )


def leaves_no_trace(instance: Instance) -> bool:
    if instance.phase is not Phase.EVICTED or instance.declared:
        return False
    if instance.spec.lifecycle is Lifecycle.EPHEMERAL:
        return not (instance.overridden and instance.cause.reason == LAPSED.reason)
    # Only that very pod could bring it back.
    pod = instance.spec.pod_ref
    return instance.cause == POD_GONE and pod is not None and pod.uid is not None
