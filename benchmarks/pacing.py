"""Requests at a set pace, whether or not earlier ones have been answered."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp

# A method, a URL and a body.
Call = tuple[str, str, Any]


class Pace:
    def __init__(self) -> None:
        self.statuses = Counter[int]()
        self.latencies: list[float] = []

    def since_last_asked(self) -> str:
        times, self.latencies = sorted(self.latencies), []
        return (
            f"p99 {times[len(times) * 99 // 100] * 1000:,.0f} ms, worst {times[-1] * 1000:,.0f} ms"
        )


@contextlib.asynccontextmanager
async def paced(
    per_second: float, call: Callable[[int], Call], headers: dict[str, str], **connecting: Any
) -> AsyncIterator[Pace]:
    pace, connector = Pace(), aiohttp.TCPConnector(limit=0, ssl=False, **connecting)

    async def send(number: int) -> None:
        (method, url, body), started = call(number), time.monotonic()
        try:
            async with session.request(method, url, json=body) as response:
                await response.read()
            pace.statuses[response.status] += 1
        except aiohttp.ClientError:
            pace.statuses[0] += 1
        pace.latencies.append(time.monotonic() - started)

    async def keep_pace() -> None:
        due = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for number in itertools.count():
                # Clients do not keep step, and each waking of a server costs more than a request.
                due += random.expovariate(per_second)
                await asyncio.sleep(due - time.monotonic())
                tasks.create_task(send(number))

    async with aiohttp.ClientSession(
        connector=connector, headers=headers, auto_decompress=False
    ) as session:
        # So that a request has to open a connection only if all of these are busy.
        await asyncio.gather(*map(send, range(min(16, int(per_second)))))
        pace.latencies.clear()
        task = asyncio.create_task(keep_pace())
        try:
            yield pace
        finally:
            task.cancel()
            await asyncio.wait([task])
