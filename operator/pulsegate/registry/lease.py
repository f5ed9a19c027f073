"""The part of an instance that each heartbeat moves, and the schedule of its deadlines."""

import heapq
from dataclasses import dataclass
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

    def silent(self, now: float) -> bool:
        instance = self.instance
        return now - self.last_beat >= instance.terms.timeout / 2 or (
            instance.phase is Phase.PRESERVED
        )

    @property
    def counts(self) -> bool:
        """Whether its beats, or their absence, say anything about the network."""
        instance = self.instance
        return (
            instance.phase in ALIVE
            and not instance.persistent
            and not instance.pod_missing
            # It is often a client's last word, and can arrive after its deregistration.
            and instance.state is not State.DOWN
            # A client that restarts under a new name each time must not become a crowd.
            and self.succeeded_at < self.last_beat
        )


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
