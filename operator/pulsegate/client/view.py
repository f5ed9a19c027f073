"""A local copy of a service's Ready instances."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator
from itertools import accumulate
from urllib.parse import quote

from pulsegate.client.connection import Connection, backoff
from pulsegate.client.errors import Away, Refused
from pulsegate.protocols.native.messages import Endpoint, WatchEvent

log = logging.getLogger("pulsegate.client")

LONGEST_BACKOFF = 2.0


class NoInstance(LookupError):
    """The service has no Ready instance with a weight above 0."""


class View:
    """`Client.view` makes one. Reading it never waits, and is safe from any thread."""

    def __init__(self, connection: Connection, service: str) -> None:
        self.service = service
        # False while the registry is away. `instances` is then its last answer.
        self.current = False
        self._connection = connection
        self._by_name: dict[str, Endpoint] = {}
        # One attribute, so that another thread never sees the weights of an earlier list.
        self._choices: tuple[tuple[Endpoint, ...], list[float]] = ((), [])
        self._changed = asyncio.Event()
        self._first_attempt: asyncio.Future[Refused | None] = asyncio.Future()
        self._task = asyncio.create_task(self._follow(), name=f"pulsegate view of {service}")

    @property
    def instances(self) -> tuple[Endpoint, ...]:
        return self._choices[0]

    def pick(self) -> Endpoint:
        """One instance at random, in proportion to the weights."""
        instances, weights = self._choices
        if not weights or not weights[-1]:
            raise NoInstance(f"{self.service} has no Ready instance with a weight above 0")
        return random.choices(instances, cum_weights=weights)[0]

    async def changes(self) -> AsyncIterator[tuple[Endpoint, ...]]:
        """The instances now, and again whenever they differ from those yielded last."""
        while True:
            yield (seen := self.instances)
            if self.instances is seen:
                await self._changed.wait()

    # For the client.

    async def started(self) -> None:
        if refusal := await asyncio.shield(self._first_attempt):
            raise refusal

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _follow(self) -> None:
        path = f"services/{quote(self.service, safe='')}?watch=true"
        failures, told = 0, ""
        while True:
            try:
                async for event in self._connection.watch(path):
                    self._apply(event)
                    self._attempted(None)
                    failures, told = 0, ""
            except Away:
                self._attempted(None)
            except Refused as refusal:
                if self._first_attempt.done() and str(refusal) != told:
                    log.error("the view of %s keeps its last answer: %s", self.service, refusal)
                told = str(refusal)
                self._attempted(refusal)
            self.current = False
            failures += 1
            await asyncio.sleep(backoff(failures, LONGEST_BACKOFF))

    def _attempted(self, refusal: Refused | None) -> None:
        if not self._first_attempt.done():
            self._first_attempt.set_result(refusal)

    def _apply(self, event: WatchEvent) -> None:
        self.current = True
        if event.type == "snapshot":
            self._by_name = {}
        self._by_name |= {instance.name: instance for instance in event.instances}
        for name in event.removed:
            self._by_name.pop(name, None)
        instances = tuple(self._by_name.values())
        if instances != self.instances:
            self._choices = (instances, list(accumulate(each.weight for each in instances)))
            self._changed.set()
            self._changed.clear()
