"""The one way to the API server's storage: by priority, within a budget, and only as leader."""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from enum import IntEnum

from aiolimiter import AsyncLimiter

from pulsegate.kube.api import ApiError
from pulsegate.registry.instance import Key

log = logging.getLogger(__name__)

MOST_IN_FLIGHT = 8
FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 30.0
# A failing API server fails every write alike. One line in this many seconds says as much.
COMPLAINT_PERIOD = 5


class Priority(IntEnum):
    POD = 0
    # Nobody repeats a deregistration or an update, while a lost create is repaired by a beat.
    UNREPEATED = 1
    CREATE = 2
    TRANSITION = 3
    EVENT = 4
    REFRESH = 5


Write = Callable[[], Awaitable[None]]
# Compares what should be with what is stored, at the last moment, and gives the next write.
Planner = Callable[[Key], Write | None]
Job = tuple[Planner, Key]


class Writer:
    """It is handed keys, never payloads, so a burst of changes to one object costs one write."""

    def __init__(
        self, rate: float, following: Callable[[], bool], holding: Callable[[], bool]
    ) -> None:
        """A leader that is not `holding` its Lease keeps its jobs. A follower has none."""
        burst = max(1.0, rate / 5)
        self._budget = AsyncLimiter(burst, burst / rate)
        self._complaints = AsyncLimiter(1, COMPLAINT_PERIOD)
        self._following = following
        self._holding = holding
        self._queues = {priority: OrderedDict[Job, None]() for priority in Priority}
        # A job waits here, and in its queue unless a write of its own is in flight.
        self._waiting: dict[Job, Priority] = {}
        # Since when each has been owed a write, however many have failed. The oldest is first.
        self._owed_since = OrderedDict[Job, float]()
        self.outcomes = {"stored": 0, "failed": 0}
        self._in_flight: dict[Job, Priority] = {}
        self._backoffs: dict[Job, float] = {}
        self._slots = asyncio.Semaphore(MOST_IN_FLIGHT)
        self._marked = asyncio.Event()
        self._paused_until = 0.0

    def mark(self, planner: Planner, key: Key, priority: Priority) -> None:
        if self._following():
            return
        job = (planner, key)
        if (queued := self._waiting.get(job)) is not None:
            if queued <= priority:
                return
            self._queues[queued].pop(job, None)
        self._waiting[job] = priority
        self._owed_since.setdefault(job, time.monotonic())
        if job not in self._in_flight:
            self._queues[priority][job] = None
            self._marked.set()

    def queued(self, priority: Priority) -> int:
        return len(self._queues[priority])

    def backlog(self) -> tuple[dict[str, int], float]:
        """How many writes of each priority wait, and for how long the oldest has."""
        now = time.monotonic()
        flying = Counter(self._in_flight.values())
        depths = {each.name.lower(): self.queued(each) + flying[each] for each in Priority}
        return depths, now - next(iter(self._owed_since.values()), now)

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._in_flight

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._slots.acquire()
                await self._budget.acquire()
                job, priority, write = await self._next()
                self._in_flight[job] = priority
                tasks.create_task(self._send(job, priority, write))

    async def _next(self) -> tuple[Job, Priority, Write]:
        loop = asyncio.get_running_loop()
        while True:
            await self._marked.wait()
            if self._following():
                for queue in self._queues.values():
                    while queue:
                        job, _ = queue.popitem()
                        del self._waiting[job]
                        self._settle(job)
            elif not self._holding() or loop.time() < self._paused_until:
                await asyncio.sleep(0.1)
                continue
            if not any(self._queues.values()):
                self._marked.clear()
                continue
            job, _ = next(filter(None, self._queues.values())).popitem(last=False)
            priority = self._waiting.pop(job)
            planner, key = job
            if write := planner(key):
                return job, priority, write
            self._settle(job)
            await asyncio.sleep(0)

    async def _send(self, job: Job, priority: Priority, write: Write) -> None:
        try:
            await write()
        except ApiError as error:
            self._slots.release()
            self.outcomes["failed"] += 1
            # The job stays in flight meanwhile, so marking it again cannot cut the pause short.
            await self._back_off(job, error)
        else:
            self._slots.release()
            self.outcomes["stored"] += 1
            self._settle(job)
            priority = Priority.TRANSITION if priority is Priority.CREATE else priority
        # One write may call for another, as a create does for a status.
        del self._in_flight[job]
        if self._following():
            self._settle(job)
        self.mark(*job, min(priority, self._waiting.pop(job, priority)))

    def _settle(self, job: Job) -> None:
        self._backoffs.pop(job, None)
        self._owed_since.pop(job, None)

    async def _back_off(self, job: Job, error: ApiError) -> None:
        if error.status == 429:
            self._paused_until = asyncio.get_running_loop().time() + (error.retry_after or 1)
        if self._complaints.has_capacity():
            await self._complaints.acquire()
            log.warning("a write for %s failed, and will be tried again: %s", job[1], error)
        backoff = self._backoffs.get(job, FIRST_BACKOFF)
        self._backoffs[job] = min(2 * backoff, LONGEST_BACKOFF)
        await asyncio.sleep(backoff)
