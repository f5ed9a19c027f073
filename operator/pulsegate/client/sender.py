"""The one task that speaks for an instance: it registers when the record is dirty, else beats."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable

from aiolimiter import AsyncLimiter

from pulsegate.client.connection import TIMEOUT, Connection, backoff
from pulsegate.client.errors import Away, Refused
from pulsegate.protocols.native.messages import Registration, Renewal, Standing
from pulsegate.registry.spec import DEFAULT_INTERVAL, Lifecycle

log = logging.getLogger("pulsegate.client")

BURST = 2
CHANGES_PER_SECOND = 1


class Sender:
    def __init__(
        self,
        connection: Connection,
        name: str,
        record: Callable[[], Awaitable[Registration]],
        on_registered: Callable[[Standing], None],
    ) -> None:
        self.interval = DEFAULT_INTERVAL
        self.standing: Standing | None = None
        self.problem: Away | Refused | None = None
        # Set after each attempt. Whoever waits for the next one clears it.
        self.attempted = asyncio.Event()
        self._connection = connection
        self._name = name
        self._path = f"instances/{name}"
        self._record = record
        self._on_registered = on_registered
        # The record is dirty while the registry has not acknowledged this revision.
        self._revision = 0
        self._acknowledged: int | None = None
        self._marked = asyncio.Event()
        self._registering = asyncio.Lock()
        self._limit = AsyncLimiter(BURST, BURST / CHANGES_PER_SECOND)
        self.mark_dirty()

    def mark_dirty(self) -> None:
        self._revision = max(self._revision + 1, time.time_ns() // 1_000_000)
        self._marked.set()

    async def run(self) -> None:
        loop, failures = asyncio.get_running_loop(), 0
        while True:
            started, first = loop.time(), self.standing is None
            try:
                await self._send()
            except (Away, Refused) as problem:
                self._note(problem)
                failures += 1
                due = loop.time() + backoff(failures, min(self.interval, DEFAULT_INTERVAL))
            else:
                self._note(None)
                failures = 0
                # Instances that start together should not beat together.
                due = started + self.interval * (random.uniform(0.5, 1) if first else 1)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await self._marked.wait()
                    await self._limit.acquire()

    async def settle(self) -> None:
        """Let a registration on its way arrive, and start no other: it could overtake a DELETE."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._registering.acquire()

    @property
    def _timeout(self) -> float:
        # Once there is a lease, short enough to try another server within it.
        return max(1, min(self.interval, TIMEOUT)) if self.standing else TIMEOUT

    async def _send(self) -> None:
        self._marked.clear()
        if self._acknowledged == self._revision:
            if self.standing and self.standing.lifecycle is Lifecycle.PERSISTENT:
                return
            if await self._beat():
                return
            self._acknowledged = None
        async with self._registering:
            await self._register()

    async def _beat(self) -> bool:
        path = f"{self._path}/heartbeat?revision={self._revision}"
        try:
            renewal = await self._connection.call("PUT", path, Renewal, timeout=self._timeout)
        except Refused as refusal:
            if refusal.status == 404:
                return False
            raise
        self.interval = renewal.interval_seconds
        return True

    async def _register(self) -> None:
        record = await self._record()
        self._marked.clear()
        revision = self._revision
        body = record.model_copy(update={"revision": revision})
        standing = await self._connection.call("PUT", self._path, Standing, body, self._timeout)
        self.interval = standing.interval_seconds
        if standing.revision and standing.revision > revision:
            # An earlier life of this instance had a clock that was ahead of ours.
            self._revision = max(self._revision, standing.revision)
            self.mark_dirty()
            return await self._register()
        self._acknowledged, self.standing = revision, standing
        self._on_registered(standing)
        return None

    def _note(self, problem: Away | Refused | None) -> None:
        # The first attempt's refusal is raised to whoever added the instance.
        is_news = self.standing or self.problem
        if isinstance(problem, Refused) and is_news and str(problem) != str(self.problem):
            log.error("%s is refused, and will be tried again: %s", self._name, problem)
        self.problem = problem
        self.attempted.set()
