"""Asks the API server which pod has an address, when the watch cannot be relied on to know."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from itertools import filterfalse
from typing import Any

from aiolimiter import AsyncLimiter
from async_lru import alru_cache

from pulsegate.errors import Unavailable
from pulsegate.health import Health, Source
from pulsegate.kube.api import EVERYWHERE
from pulsegate.kube.cache import Cache
from pulsegate.kube.errors import ApiError, Failure
from pulsegate.registry.instance import Key
from pulsegate.registry.pods import PodBook

# The API server has no index of addresses, so a search costs it far more than a read by name.
SEARCHES_PER_SECOND = 5
READS_PER_SECOND = 200
TIMEOUT = 1.0
ANSWER_GOOD_FOR = 2.0
# If we may not search, a pod that has only just started gets this long to show in the watch.
WATCH_DELAY = 0.25


class PodLookup:
    def __init__(
        self,
        cache: Cache[Any],
        pods: PodBook,
        health: Health,
        namespaces: Sequence[str],
        ping: Callable[[], Awaitable[None]],
    ) -> None:
        self._cache = cache
        self._pods = pods
        self._health = health
        self._ping = ping
        self._scopes = list(namespaces) or [EVERYWHERE]
        # A budget for each listed namespace, and one for callers that name none.
        scopes = (EVERYWHERE, *namespaces)
        self._searches = {scope: AsyncLimiter(SEARCHES_PER_SECOND, 1) for scope in scopes}
        self._reads = {scope: AsyncLimiter(READS_PER_SECOND, 1) for scope in self._scopes}
        # A pod that sends many requests is asked about once, and so is a caller that is no pod.
        self._find_once = alru_cache(maxsize=4096, ttl=ANSWER_GOOD_FOR)(self._find)

    async def refresh(self, ip: str, namespace: str | None) -> None:
        """Return once `pods.at(ip)` can be believed, or raise Unavailable.

        If the caller names a namespace, a pod of any other need not be found.
        """
        if self._health.has_fault(Source.API_SERVER) or not await self._find_once(ip, namespace):
            raise Unavailable(
                f"cannot tell just now whether {ip} is a pod's address: "
                "try again, or send a credential"
            )

    async def _find(self, ip: str, namespace: str | None) -> bool:
        if (known := self._pods.at(ip)) and self._is_stale(known.key):
            if not await self._read(known.key):
                # If the API server turns out to be away, nothing can have changed.
                return not self._is_stale(known.key)
            # A terminating pod's object may still show an address that has passed to another.
            current = self._pods.at(ip)
            if current and current.key == known.key and not current.pod.ended:
                return True
        return await self._search(ip, namespace)

    def _is_stale(self, pod: Key) -> bool:
        return self._health.is_stale(Source.PODS, pod.namespace)

    async def _read(self, key: Key) -> bool:
        reads = self._reads.get(key.namespace) or self._reads[EVERYWHERE]
        if not reads.has_capacity():
            return False
        await reads.acquire()
        try:
            await self._cache.refetch(key, TIMEOUT)
        except ApiError as error:
            if error.failure is Failure.UNAVAILABLE:
                await self._ping()
            return False
        return True

    async def _search(self, ip: str, namespace: str | None) -> bool:
        found, unanswered = set[Key](), set[str]()

        async def search(scope: str) -> None:
            with contextlib.suppress(ApiError):
                found.update(await self._cache.search(scope, f"status.podIP={ip}", 2 * TIMEOUT))
                unanswered.remove(scope)

        def is_sure() -> bool:
            if (holder := self._pods.at(ip)) is None:
                return not unanswered
            if not self._is_stale(holder.key):
                return True
            return holder.key in found and not (holder.pod.ended and unanswered)

        budget = namespace if namespace and namespace in self._searches else EVERYWHERE
        unanswered.update([budget] if budget else filterfalse(self._health.is_gone, self._scopes))
        if not self._searches[budget].has_capacity():
            await asyncio.sleep(WATCH_DELAY)
            return is_sure()
        await self._searches[budget].acquire()
        # A pod that has been found does not wait for a namespace that is slow to answer.
        for searching in asyncio.as_completed([search(scope) for scope in unanswered]):
            await searching
            if is_sure():
                break
        return is_sure()
