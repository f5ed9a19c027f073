"""Self-preservation: did an expired instance go quiet with a crowd?"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from math import inf

from pulsegate.registry.instance import PRESERVED, Cause
from pulsegate.registry.lease import Lease, Tally
from pulsegate.registry.spec import SelfPreservation

# Instances whose last beats lie further apart than this did not fall to the same fault.
CROWD_WINDOW = 120.0


class Census:
    """Who renews and who is silent, arranged to answer each question in O(log n).

    The answer depends only on how long the asker has been unheard. Another instance has a say
    once that time reaches its own timeout: before then, it could not have shown the same fault.
    A silent one is in the crowd for a range of such times, so the crowd is the ranges that have
    opened, less those that have closed.
    """

    def __init__(self, leases: Iterable[Lease], now: float) -> None:
        self._renewing: list[float] = []
        self._opens: list[float] = []
        self._closes: list[float] = []
        for lease in leases:
            if not lease.counts:
                continue
            timeout, unheard = lease.timeout, now - lease.last_beat
            if not lease.silent(now):
                self._renewing.append(timeout)
            elif timeout <= unheard + CROWD_WINDOW:
                self._opens.append(max(timeout, unheard - CROWD_WINDOW))
                self._closes.append(unheard + CROWD_WINDOW)
        for times in (self._renewing, self._opens, self._closes):
            times.sort()

    def tally(self, unheard: float) -> Tally:
        crowd = bisect_right(self._opens, unheard) - bisect_left(self._closes, unheard)
        return Tally(bisect_right(self._renewing, unheard), crowd)


class Jury:
    """Answers for one moment. It takes each census when it first needs it, and only once."""

    def __init__(
        self, now: float, leases_in: Callable[[str], Iterable[Lease]], everyone: Iterable[Lease]
    ) -> None:
        self._now = now
        self._leases_in = leases_in
        self._everyone = everyone
        self._by_namespace: dict[str, Census] = {}

    def excuse(self, lease: Lease, policy: SelfPreservation) -> Cause | None:
        """Why this expired instance should be kept, if it should."""
        instance = lease.instance
        if not policy.enabled or not lease.counts or (instance.pod and instance.pod.node_lost):
            return None

        unheard = self._now - lease.last_beat
        renewing, crowd = lease.tally = self._census(instance.key.namespace).tally(unheard)
        if (
            crowd >= policy.min_silent
            and 100 * renewing < policy.threshold_percent * (renewing + crowd)
            and (unheard < policy.max_duration_seconds or not renewing)
        ):
            return _below_threshold(renewing, crowd, policy.threshold_percent)
        if not renewing:
            renewing, crowd = self._census_of_all.tally(unheard)
            if not renewing and crowd >= policy.min_silent:
                return _because(
                    f"0 of {crowd} instances were renewing across all namespaces (0%), "
                    "so the fault is probably pulsegate's"
                )
        return None

    def _census(self, namespace: str) -> Census:
        if namespace not in self._by_namespace:
            self._by_namespace[namespace] = Census(self._leases_in(namespace), self._now)
        return self._by_namespace[namespace]

    @cached_property
    def _census_of_all(self) -> Census:
        return Census(self._everyone, self._now)


def kept_for(lease: Lease, policy: SelfPreservation, now: float) -> float:
    """How much longer a Preserved instance stays, if nothing changes."""
    doubted_since = lease.doubted_since
    if doubted_since is None:
        if not (lease.tally and lease.tally.renewing):
            return inf
        doubted_since = lease.last_beat + policy.max_duration_seconds
    return max(0, doubted_since + lease.instance.terms.timeout - now)


# A crowd shares its few answers.
@lru_cache(maxsize=256)
def _below_threshold(renewing: int, crowd: int, threshold: float) -> Cause:
    return _because(
        f"{renewing} of {renewing + crowd} instances were renewing "
        f"({100 * renewing // (renewing + crowd)}%), below the threshold of {threshold:g}%"
    )


def _because(evidence: str) -> Cause:
    return Cause(PRESERVED.reason, f"Many fell silent at once, so they are kept: {evidence}")
