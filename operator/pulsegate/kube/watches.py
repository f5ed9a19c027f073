"""The watches of some kinds in some namespaces, and the kopf that reads them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import kopf

from pulsegate.health import Health
from pulsegate.kube.api import EVERYWHERE, Api
from pulsegate.kube.cache import Cache
from pulsegate.kube.errors import ApiError
from pulsegate.kube.kopf_thread import KopfThread
from pulsegate.kube.watch import Watch

log = logging.getLogger(__name__)

# If kopf stops this often in a row, each time within STEADY_AFTER, only a new process can help.
MAX_SHORT_RUNS = 5
STEADY_AFTER = 60.0
RESTART_PAUSE = 0.5


class Watches:
    def __init__(
        self,
        api: Api,
        health: Health,
        handlers: kopf.OperatorRegistry,
        caches: Sequence[Cache[Any]],
        namespaces: Sequence[str],
    ) -> None:
        """In each namespace the first cache is filled before the others, which may refer to it."""
        # Set while kopf cannot be kept running.
        self.fatal_error: str | None = None
        self._api = api
        self._handlers = handlers
        self._kopf: KopfThread | None = None
        self._by_namespace: dict[str, list[Watch]] = {}
        for namespace in namespaces or [EVERYWHERE]:
            first = Watch(caches[0], namespace, health, after=None)
            others = (Watch(cache, namespace, health, after=first) for cache in caches[1:])
            self._by_namespace[namespace] = [first, *others]
        self.all = [watch for watches in self._by_namespace.values() for watch in watches]

    @property
    def loading(self) -> bool:
        """A replica starts without a namespace that cannot be loaded, if it has any other."""
        loaded = 0
        for watches in self._by_namespace.values():
            if all(watch.current for watch in watches):
                loaded += 1
            elif not any(watch.hopeless for watch in watches):
                return True
        return loaded == 0

    def start_over(self, why: str) -> None:
        for watch in self.all:
            watch.fail(ApiError(0, why))
        if self._kopf:
            self._kopf.end_streams()

    def clear(self, namespace: str) -> None:
        """A namespace is gone. A watch that still works reports the deletions itself."""
        for watch in self._by_namespace.get(namespace, ()):
            if watch.forbidden:
                watch.cache.clear(namespace)

    async def run(self, until_reachable: Callable[[], Awaitable[None]]) -> None:
        short_runs = 0
        while True:
            await until_reachable()
            self._kopf = KopfThread(self._api, self._handlers, self.all)
            running = asyncio.create_task(self._kopf.run(), name="kopf")
            await asyncio.wait([running], timeout=STEADY_AFTER)
            if running.done():
                short_runs += 1
            else:
                short_runs, self.fatal_error = 0, None
            why = f"kopf has stopped: {await running}"
            log.warning("the watches will start again, as %s", why)
            self.start_over(why)
            if short_runs >= MAX_SHORT_RUNS:
                self.fatal_error = f"{why}, {short_runs} times in a row"
            await asyncio.sleep(RESTART_PAUSE * min(short_runs, MAX_SHORT_RUNS))


def watch_ages(groups: Sequence[Watches]) -> dict[str, float]:
    """By kind, the longest time since a stream was opened. A tenant's missing right is left out."""
    now, ages = time.monotonic(), dict[str, float]()
    for watch in (watch for group in groups for watch in group.all):
        age = 0 if watch.namespace and watch.forbidden else now - watch.heard_at
        ages[watch.kind.name] = max(age, ages.get(watch.kind.name, 0))
    return ages
