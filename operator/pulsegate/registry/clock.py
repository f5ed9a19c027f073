"""The time that leases run on."""

from collections.abc import Callable

SWEEP_PERIOD = 0.1
# Above the period, so that an ordinary late sweep loses no time; below the slack of the shortest
# lease (0.6 s), so that a stall can expire nobody.
LONGEST_STEP = 0.3


class Clock:
    """Monotonic time that stands still while we do.

    It runs at most `LONGEST_STEP` past the last tick. So a stall of the process, a slow start or
    a time without the right to judge is given back to every lease, at no cost per lease.
    """

    def __init__(self, monotonic: Callable[[], float], wall: Callable[[], float]) -> None:
        self.wall = wall
        self._monotonic = monotonic
        self._offset = monotonic()
        self._limit = 0.0

    def now(self) -> float:
        now = self._monotonic() - self._offset
        return now if now < self._limit else self._limit

    def tick(self) -> float:
        running = self._monotonic() - self._offset
        now = min(running, self._limit)
        self._offset += running - now
        self._limit = now + LONGEST_STEP
        return now
