"""Bearer tokens that the API server has vouched for."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from async_lru import alru_cache

from pulsegate.errors import Unauthenticated, Unavailable
from pulsegate.registry.spec import PodRef

RECHECK_PAUSE = 30.0
RECHECKS_PER_SECOND = 10
MOST_WAITING_FOR_REVIEW = 10_000


class Grant(NamedTuple):
    # Each namespace that a credential is good for, and what people know the credential as there.
    namespaces: Mapping[str, str]
    # The pod that a token was made for.
    pod: PodRef | None = None
    # On the dashboard.
    sees_all: bool = False
    # The namespaces in which its Secret is marked for replication.
    replicates_in: Collection[str] = ()


# Gives None for a bad token. It raises Unavailable if it cannot tell.
Review = Callable[[str], Awaitable[Grant | None]]


class Tokens:
    def __init__(self, review: Review, refusal: str) -> None:
        self.known: dict[str, Grant] = {}
        self._review = review
        self._refusal = refusal
        # Callers with the same new token share one review, and a bad token is not asked twice.
        self._first_review = alru_cache(maxsize=4096, ttl=10)(self._review_once)
        self._waiting = Counter[str | None]()

    async def learn(self, token: str, peer: str | None) -> Grant:
        # One address must leave room for the others.
        if self._waiting.total() + self._waiting[peer] >= MOST_WAITING_FOR_REVIEW:
            raise Unavailable("too many new tokens are waiting to be checked")
        self._waiting[peer] += 1
        try:
            grant = await self._first_review(token) if token and token.isascii() else None
        finally:
            if others := self._waiting.pop(peer) - 1:
                self._waiting[peer] = others
        if grant is None:
            raise Unauthenticated(self._refusal)
        self.known[token] = grant
        return grant

    async def recheck(self, on_dropped: Callable[[], None]) -> None:
        """Drop revoked and expired tokens behind the scenes, so that no beat waits for a review.

        While the API server is away a known token stays good: nobody could get a new one.
        """
        while True:
            await asyncio.sleep(RECHECK_PAUSE)
            for token in list(self.known):
                with contextlib.suppress(Unavailable):
                    grant = await self._review(token)
                    self._first_review.cache_invalidate(token)
                    if grant:
                        self.known[token] = grant
                    else:
                        del self.known[token]
                        on_dropped()
                await asyncio.sleep(1 / RECHECKS_PER_SECOND)

    async def _review_once(self, token: str) -> Grant | None:
        return await self._review(token)
