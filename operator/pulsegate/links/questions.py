"""One replica asks another for what only that one knows, and waits for the answer."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import orjson
from aiohttp import web

from pulsegate.errors import Forbidden, NotFound
from pulsegate.gateway.store import Store
from pulsegate.links.signing import ONLY_FOR_REPLICAS, key_for, opened, signed
from pulsegate.replicas.messages import Peer
from pulsegate.web.requests import read_body
from pulsegate.web.router import Route

PATH = "/peers/questions"
TIMEOUT = 3.0


class Questions:
    def __init__(self, store: Store) -> None:
        # By topic. Each takes and gives what JSON can hold.
        self.answerers: dict[str, Callable[..., Awaitable[object]]] = {}
        self._store = store

    def routes(self) -> list[Route]:
        return [Route("POST", PATH, self._answer)]

    async def ask(self, peer: Peer, topic: str, *arguments: object) -> Any:
        """None if it is away, or of a release that does not know the topic."""
        secret, text = self._store.peer_secret, [self._store.seconds(), topic, *arguments]
        question = signed(key_for(secret, "question", peer.url), orjson.dumps(text))
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT)) as session,
                session.post(
                    peer.url + PATH,
                    data=question,
                    ssl=False,
                    allow_redirects=False,
                    auto_decompress=False,
                ) as response,
            ):
                answer = opened(key_for(secret, "reply", question.hex()), await response.read())
                return answer and orjson.loads(answer)
        return None

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        secret, question = self._store.peer_secret, await read_body(request)
        text = opened(key_for(secret, "question", self._store.replica.me.url), question)
        asked_at, topic, *arguments = orjson.loads(text) if text else (0, "")
        if not text or self._store.seconds() - asked_at > TIMEOUT:
            raise Forbidden(ONLY_FOR_REPLICAS)
        if topic not in self.answerers:
            raise NotFound("this release knows no such question")
        answer = orjson.dumps(await self.answerers[topic](*arguments))
        return web.Response(body=signed(key_for(secret, "reply", question.hex()), answer))
