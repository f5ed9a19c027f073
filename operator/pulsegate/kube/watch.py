"""Keeps one cache current for one namespace, or for all of them.

    list ---> open a stream ---> current ---> the stream ends ---> open the next, from its version
     ^                                                |
     +---------------- pause <--- a failure <---------+

From a failure until a new stream has stayed open, the watch is broken, and `Health` knows it.
kopf reads the streams, in its own thread; all of this runs in the main loop.
"""

import asyncio
import time
from typing import Any

from pulsegate.health import LOADING, Health, Source
from pulsegate.kube.api import Json
from pulsegate.kube.cache import Cache
from pulsegate.kube.errors import ApiError, Failure

FIRST_BACKOFF = 0.1
# Short, because a deleted pod stays listed for as long as we do not watch.
MAX_BACKOFF = 2.0
# The API server accepts some watches only to send an error as their first event.
TRIAL_PERIOD = 0.2
# A replica starts without a namespace whose list has failed this often in a row: for about 12 s.
MAX_FAILURES_AT_START = 10


class Watch:
    def __init__(
        self, cache: Cache[Any], namespace: str, health: Health, after: "Watch | None"
    ) -> None:
        """It lists nothing until the watch `after` has."""
        self.kind = cache.kind
        self.namespace = namespace
        self.path = cache.kind.collection(namespace)
        self.cache = cache
        self.current = False
        self.heard_at = time.monotonic()
        self._health = health
        self._after = after
        self._loaded = asyncio.Event()
        # Where the next stream starts. None if it needs a list first.
        self._version: int | None = None
        self._listed_version = 0
        self._list_seconds = 0.0
        self._error: ApiError | None = None
        self._failures = 0
        self._trial: asyncio.TimerHandle | None = None
        self._report(LOADING)

    @property
    def forbidden(self) -> bool:
        """Whether it lacks its right, or waits for the first list of a watch that does."""
        if self._after and not self._after._loaded.is_set():
            return self._after.forbidden
        return self._error is not None and self._error.failure is Failure.NO_RIGHT

    @property
    def hopeless(self) -> bool:
        """Whether a replica that is starting should no longer wait for it."""
        return self.forbidden or self._failures >= MAX_FAILURES_AT_START

    async def next_query(self) -> dict[str, str]:
        """Wait until a stream can be opened, and return what to ask for."""
        if self._after:
            await self._after._loaded.wait()
        await self._back_off()
        while self._version is None:
            if not await self._list():
                await self._back_off()
        query = {"watch": "true", "allowWatchBookmarks": "true"}
        return query | self.cache.selection | {"resourceVersion": str(self._version)}

    async def accept_stream(self) -> bool:
        """False if a list has become due while the stream was being opened."""
        if self._version is None:
            return False
        self.heard_at = time.monotonic()
        if not self.current:
            self._trial = asyncio.get_running_loop().call_later(TRIAL_PERIOD, self._recover)
        return True

    def deliver(self, event: Json) -> None:
        body = event["object"]
        # kopf may still have had it in a queue while we listed.
        if int(body["metadata"]["resourceVersion"]) > self._listed_version:
            self.cache.observe(body, deleted=event["type"] == "DELETED")

    def ended(self, version: int) -> None:
        """A stream has ended, with nothing lost up to this version."""
        self._failures = 0
        if self._version is not None:
            self._version = version

    def fail(self, error: ApiError, version: int | None = None) -> None:
        """`version` is the last that the stream brought, if it is known."""
        # A list is the last thing that a busy API server needs. But one that was away for more
        # than a moment may have been restored meanwhile.
        resumes = error.failure is Failure.THROTTLED or (error.status >= 500 and not self._failures)
        if self._trial:
            self._trial.cancel()
        self._version = version if resumes and self._version is not None else None
        self.current, self._error = False, error
        self._failures += 1
        where = f" in {self.namespace}" if self.namespace else ""
        self._report(f"cannot watch {self.kind.plural}{where}: {error}")

    async def _back_off(self) -> None:
        if self._error:
            backoff = min(FIRST_BACKOFF * 2 ** min(self._failures - 1, 10), MAX_BACKOFF)
            # If only the streams fail, we must not keep the API server listing all the time.
            backoff += self._list_seconds if self._failures > 1 else 0
            await asyncio.sleep(max(backoff, self._error.retry_after))

    async def _list(self) -> bool:
        started = time.monotonic()
        try:
            self._version = self._listed_version = await self.cache.relist(self.namespace)
        except ApiError as error:
            self._list_seconds = 0
            self.fail(error)
            return False
        self._list_seconds = time.monotonic() - started
        self._loaded.set()
        return True

    def _recover(self) -> None:
        self.current, self._error = True, None
        self._report(None)

    def _report(self, reason: str | None) -> None:
        self._health.report_watch(
            self.namespace,
            Source(self.kind.name),
            reason,
            loaded=self._loaded.is_set(),
            forbidden=self.forbidden,
        )
