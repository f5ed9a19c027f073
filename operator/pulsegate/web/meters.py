"""Counts requests and their times. prometheus-client's locks would cost a beat a tenth more."""

from bisect import bisect_left
from collections import defaultdict

BOUNDS = (0.0001, 0.00025, 0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0)


class Meter:
    __slots__ = ("buckets", "seconds", "statuses")

    def __init__(self) -> None:
        # A series that appears only with the first failure would hide that one from `rate`.
        self.statuses = defaultdict(int, dict.fromkeys((200, 401, 403, 404, 500, 503), 0))
        # One for each bound, and one for the rest.
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0

    def note(self, status: int, seconds: float) -> None:
        self.statuses[status] += 1
        self.buckets[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds


# By protocol and method.
Meters = defaultdict[tuple[str, str], Meter]
