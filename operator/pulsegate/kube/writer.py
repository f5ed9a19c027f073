"""The one way to the API server's storage: within a budget, only as leader, and fair to tenants.

The writer is handed keys, never payloads, so a burst of changes to one object costs one write.
Namespaces take turns, and within one the most urgent job goes first. When a write fails, its job
backs off, and so does its whole namespace, which then sends one write at a time.
"""

import asyncio
import contextlib
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Awaitable, Callable
from enum import IntEnum

from aiolimiter import AsyncLimiter

from pulsegate.health import Health, NamespaceState, Source, Status
from pulsegate.kube.errors import ApiError
from pulsegate.registry.instance import Key

# A namespace's writes in flight. A failure leaves it one, and each success gives one back.
SLOTS_PER_NAMESPACE = 8
# With this many writes in flight, only a namespace that has none may start another...
SHARED_SLOTS = 32
# ...up to this many.
MAX_IN_FLIGHT = 96
FIRST_JOB_BACKOFF = 0.25
MAX_JOB_BACKOFF = 4.0
FIRST_NAMESPACE_BACKOFF = 0.05
MAX_NAMESPACE_BACKOFF = 1.0
# A namespace is refusing writes from this many failures on, until none of its jobs is failing.
FAILURES_TO_REPORT = 3
# How often jobs that may not go yet are looked at again.
POLL_PERIOD = 0.05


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


class Backlog:
    """One namespace's jobs."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.slots = SLOTS_PER_NAMESPACE
        # The jobs whose last write failed, each with its next backoff.
        self.failing: dict[Job, float] = {}
        self.failures = 0
        self.backoff = self.resume_at = 0.0
        # Within a priority, the jobs that have failed wait behind those that have not.
        self._queues = defaultdict[tuple[int, bool], OrderedDict[Job, None]](OrderedDict)
        self._failed_priority = -1

    def has_jobs(self) -> bool:
        return any(self._queues.values())

    def count(self, priority: Priority) -> int:
        return len(self._queues[priority, False]) + len(self._queues[priority, True])

    def push(self, job: Job, priority: Priority) -> None:
        self._queues[priority, job in self.failing][job] = None

    def discard(self, job: Job, priority: Priority) -> None:
        self._queues[priority, job in self.failing].pop(job, None)

    def pop(self) -> Job:
        """After a failure a less urgent write goes next: refused creates must not starve others."""
        waiting = sorted(rank for rank, queue in self._queues.items() if queue)
        rank = next((rank for rank in waiting if rank[0] > self._failed_priority), waiting[0])
        return self._queues[rank].popitem(last=False)[0]

    def start(self) -> None:
        self.in_flight += 1
        self._failed_priority = -1

    def succeed(self) -> None:
        self.slots, self.backoff = min(self.slots + 1, SLOTS_PER_NAMESPACE), 0

    def fail(self, job: Job, priority: Priority, retry_after: float) -> float:
        """Returns how long the job must wait."""
        self.failures += 1
        self.slots = 1
        self._failed_priority = priority
        self.backoff = min(2 * self.backoff or FIRST_NAMESPACE_BACKOFF, MAX_NAMESPACE_BACKOFF)
        self.resume_at = time.monotonic() + max(self.backoff, retry_after)
        backoff = self.failing.get(job, FIRST_JOB_BACKOFF)
        self.failing[job] = min(2 * backoff, MAX_JOB_BACKOFF)
        return backoff


class Writer:
    def __init__(
        self,
        rate: float,
        health: Health,
        following: Callable[[], bool],
        holding: Callable[[], bool],
    ) -> None:
        """A leader that is not `holding` its Lease keeps its jobs. A follower has none."""
        self.outcomes = {"stored": 0, "failed": 0}
        burst = max(1.0, rate / 5)
        self._budget = AsyncLimiter(burst, burst / rate)
        self._health = health
        self._following = following
        self._holding = holding
        # The namespace whose turn is next comes first.
        self._backlogs = OrderedDict[str, Backlog]()
        # A job waits here, and in its queue unless it is busy: being written, or backing off.
        self._waiting: dict[Job, Priority] = {}
        self._busy: dict[Job, Priority] = {}
        # Since when each has been due a write, however many have failed. The oldest is first.
        self._due_since = OrderedDict[Job, float]()
        self._in_flight = 0
        self._woken = asyncio.Event()

    def mark(self, planner: Planner, key: Key, priority: Priority) -> None:
        job = (planner, key)
        queued = self._waiting.get(job)
        if self._following() or (queued is not None and queued <= priority):
            return
        if (backlog := self._backlogs.get(key.namespace)) is None:
            backlog = self._backlogs[key.namespace] = Backlog()
        if queued is not None:
            backlog.discard(job, queued)
        self._waiting[job] = priority
        self._due_since.setdefault(job, time.monotonic())
        if job not in self._busy:
            backlog.push(job, priority)
            self._woken.set()

    def queued(self, namespace: str, priority: Priority) -> int:
        backlog = self._backlogs.get(namespace)
        return backlog.count(priority) if backlog else 0

    def depths_and_age(self) -> tuple[dict[str, int], float]:
        """How many writes of each priority wait, and for how long the oldest has."""
        now, counts = time.monotonic(), Counter(self._busy.values())
        for backlog in self._backlogs.values():
            counts.update({priority: backlog.count(priority) for priority in Priority})
        depths = {priority.name.lower(): counts[priority] for priority in Priority}
        return depths, now - next(iter(self._due_since.values()), now)

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._busy

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._budget.acquire()
                tasks.create_task(self._send(*await self._next_write()), name="write")

    async def _next_write(self) -> tuple[Backlog, Job, Write]:
        while True:
            namespace = await self._next_turn()
            backlog = self._backlogs[namespace]
            self._backlogs.move_to_end(namespace)
            planner, key = job = backlog.pop()
            priority = self._waiting.pop(job)
            if not self._following() and (write := planner(key)):
                self._busy[job] = priority
                self._in_flight += 1
                backlog.start()
                return backlog, job, write
            self._settle(backlog, job)
            if not (backlog.has_jobs() or backlog.in_flight or backlog.failing):
                del self._backlogs[namespace]
            await asyncio.sleep(0)

    async def _next_turn(self) -> str:
        while not (namespace := next(filter(self._may_go, self._backlogs), None)):
            self._woken.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_PERIOD if self._waiting else None):
                    await self._woken.wait()
        return namespace

    def _may_go(self, namespace: str) -> bool:
        backlog = self._backlogs[namespace]
        if not backlog.has_jobs():
            return False
        if self._following():
            return True
        slots = 1 if self._in_flight >= SHARED_SLOTS else backlog.slots
        return (
            backlog.in_flight < slots
            and self._in_flight < MAX_IN_FLIGHT
            and time.monotonic() >= backlog.resume_at
            and self._holding()
            and not self._health.why_not_writable(namespace)
        )

    async def _send(self, backlog: Backlog, job: Job, write: Write) -> None:
        priority, pause = self._busy[job], 0.0
        try:
            await write()
        except ApiError as error:
            self.outcomes["failed"] += 1
            pause = backlog.fail(job, priority, error.retry_after)
            if backlog.failures >= FAILURES_TO_REPORT:
                status = Status(NamespaceState.REFUSING_WRITES, f"a write failed: {error}")
                self._health.report_namespace(job[1].namespace, Source.WRITES, status)
        else:
            self.outcomes["stored"] += 1
            # An Event that fails is dropped, so its success says nothing about the namespace.
            if priority is not Priority.EVENT:
                backlog.succeed()
            self._settle(backlog, job)
            priority = Priority.TRANSITION if priority is Priority.CREATE else priority
        self._in_flight -= 1
        backlog.in_flight -= 1
        if pause:
            # The job stays busy meanwhile, so marking it again cannot cut the pause short.
            self._woken.set()
            await asyncio.sleep(pause)
        # One write may call for another, as a create does for a status.
        del self._busy[job]
        priority = self._waiting[job] = min(priority, self._waiting.get(job, priority))
        self._due_since.setdefault(job, time.monotonic())
        backlog.push(job, priority)
        self._woken.set()

    def _settle(self, backlog: Backlog, job: Job) -> None:
        self._due_since.pop(job, None)
        if backlog.failing.pop(job, None) and not backlog.failing:
            backlog.failures = backlog.backoff = 0
            self._health.report_namespace(job[1].namespace, Source.WRITES, None)
