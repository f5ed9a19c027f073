"""Lets a few requests through in each pass of the loop, so that no heartbeat waits for many."""

import asyncio
import time
from collections import deque

from pulsegate.errors import Unavailable

PER_PASS = 16
LONGEST_WAIT_TO_READ = 2.0


class Turnstile:
    def __init__(self) -> None:
        self._passed = 0
        self._waiting = deque[asyncio.Future[None]]()

    async def enter(self, *, reading: bool) -> None:
        """A client goes on with the list that it has, so a read is the first thing to be shed."""
        if not self._passed:
            asyncio.get_running_loop().call_soon(self._next_pass)
        if self._passed < PER_PASS and not self._waiting:
            self._passed += 1
            return
        since = time.monotonic()
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        await turn
        if reading and time.monotonic() - since > LONGEST_WAIT_TO_READ:
            raise Unavailable("pulsegate is overloaded, and puts heartbeats first: try again")

    def _next_pass(self) -> None:
        self._passed = min(len(self._waiting), PER_PASS)
        for _ in range(self._passed):
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
        if self._passed:
            asyncio.get_running_loop().call_soon(self._next_pass)
