"""The part of an instance that each heartbeat moves, and the schedule of its deadlines."""

import heapq
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from pulsegate.registry.callers import Caller
from pulsegate.registry.instance import ALIVE, Instance, Key, Phase
from pulsegate.registry.spec import State


class Tally(NamedTuple):
    renewing: int
    crowd: int


@dataclass(slots=True, eq=False)
class Lease:
    instance: Instance
    last_beat: float
    # The wall time of that beat, for people.
    renewal_time: float | None = None
    # Who sent that beat or, if another replica took it, that replica's name.
    sender: Caller | str | None = None
    # Whether a beat has nothing to do but move `last_beat`.
    steady: bool = False
    # What self-preservation last went by.
    tally: Tally | None = None
    # Since when self-preservation has been saying no to a Preserved instance.
    doubted_since: float | None = None
    # When another instance of the service last registered at this one's address and port.
    succeeded_at: float = -inf
    # Of its spec, in bytes.
    size: int = 0
    # From the instance. A census reads them of every lease, and would spend its time on pointers.
    timeout: float = field(init=False)
    _silent_after: float = field(init=False)
    _can_count: bool = field(init=False)

    def __post_init__(self) -> None:
        self.become(self.instance)

    def become(self, instance: Instance) -> None:
        phase, terms = instance.phase, instance.terms
        self.instance, self.timeout = instance, terms.timeout
        self.steady = phase is Phase.HEALTHY and terms == instance.spec.lease.terms
        self._silent_after = -inf if phase is Phase.PRESERVED else terms.timeout / 2
        self._can_count = (
            phase in ALIVE
            and not instance.persistent
            and not instance.pod_missing
            # It is often a client's last word, and can arrive after its deregistration.
            and instance.state is not State.DOWN
        )

    def silent(self, now: float) -> bool:
        return now - self.last_beat >= self._silent_after

    @property
    def counts(self) -> bool:
        """Whether its beats, or their absence, say anything about the network."""
        # A client that restarts under a new name each time must not become a crowd.
        return self._can_count and self.succeeded_at < self.last_beat


class Schedule:
    """Who needs a look, and when.

    A beat never touches it: whoever is looked at too early is simply scheduled again.
    """

    def __init__(self) -> None:
        self._due: dict[Key, float] = {}
        self._heap: list[tuple[float, Key]] = []

    def no_later_than(self, key: Key, when: float) -> None:
        if when >= self._due.get(key, inf):
            return
        self._due[key] = when
        heapq.heappush(self._heap, (when, key))
        if len(self._heap) > 2 * len(self._due) + 1000:
            # Cancelled entries would otherwise wait out their leases, which can last a day.
            self._heap = sorted((when, key) for key, when in self._due.items())

    def cancel(self, key: Key) -> None:
        self._due.pop(key, None)

    def pop_due(self, now: float) -> list[Key]:
        due = []
        while self._heap and self._heap[0][0] <= now:
            when, key = heapq.heappop(self._heap)
            if self._due.get(key) == when:
                del self._due[key]
                due.append(key)
        return due
