"""Asks the API server which pod has an address, when the watch cannot be relied on to know."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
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
        if await self._has_confirmed_pod(ip, searched=False):
            return True
        searched = await self._search(ip, namespace)
        if self._pods.at(ip):
            return await self._has_confirmed_pod(ip, searched=searched)
        return searched

    async def _has_confirmed_pod(self, ip: str, *, searched: bool) -> bool:
        known = self._pods.at(ip)
        if known is None or not self._health.is_stale(Source.PODS, known.key.namespace):
            return known is not None
        if not await self._read(known.key):
            # If the API server turns out to be away, nothing can have changed.
            return not self._health.is_stale(Source.PODS, known.key.namespace)
        current = self._pods.at(ip)
        if current is None or current.key != known.key:
            return False
        # A terminating pod's object may still show an address that has passed to another pod.
        return searched or not current.pod.ended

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
        """Whether it has been searched for wherever it could be."""

        async def search(scope: str) -> bool:
            with contextlib.suppress(ApiError):
                await self._cache.search(scope, f"status.podIP={ip}", 2 * TIMEOUT)
                return True
            return False

        budget = namespace if namespace and namespace in self._searches else EVERYWHERE
        if not self._searches[budget].has_capacity():
            await asyncio.sleep(WATCH_DELAY)
            return False
        await self._searches[budget].acquire()
        scopes = [budget] if budget else self._scopes
        searches = [search(scope) for scope in scopes if not self._health.is_gone(scope)]
        complete, known = True, self._pods.at(ip)
        for answered in asyncio.as_completed(searches):
            complete &= await answered
            # A new pod need not wait for a namespace that is slow to answer.
            if (found := self._pods.at(ip)) and found != known and not found.pod.ended:
                return False
        return complete
