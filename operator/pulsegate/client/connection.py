"""Calls to whichever of the servers answers."""

import asyncio
import contextlib
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import aiohttp
from async_lru import alru_cache
from pydantic import ValidationError
from yarl import URL

from pulsegate.client.access import Access
from pulsegate.client.errors import Away, Refused
from pulsegate.protocols.native.messages import Error, WatchEvent
from pulsegate.registry.fields import Model

log = logging.getLogger("pulsegate.client")

T = TypeVar("T")
M = TypeVar("M", bound=Model)

TIMEOUT = 5.0
# Two missed keep-alives, and a little.
WATCH_SILENCE = 25.0
LONGEST_LINE = 1 << 28
# However many instances share a client, they take no more connections than this.
MOST_IN_FLIGHT = 32


def backoff(failures: int, longest: float) -> float:
    """Jittered, so that a fleet does not come back in step."""
    return min(0.1 * 2.0 ** min(failures, 16), longest) * random.uniform(0.5, 1)


class Connection:
    def __init__(self, access: Access) -> None:
        self.access = access
        self._servers = [URL(server) for server in access.server]
        self._current = 0
        self._away = False
        self._slots = asyncio.Semaphore(MOST_IN_FLIGHT)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self.local_address = alru_cache(ttl=1)(self._local_address)

    async def close(self) -> None:
        await self.local_address.cache_close()
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        answer: type[M],
        body: Model | None = None,
        timeout: float = TIMEOUT,
    ) -> M:
        async def ask(server: URL) -> M:
            limits = aiohttp.ClientTimeout(timeout)
            async with await self._request(server, method, path, limits, body) as response:
                return _parse(server, answer, await response.read() or b"{}")

        async with self._slots:
            return await self._fail_over(ask)

    async def watch(self, path: str) -> AsyncIterator[WatchEvent]:
        """Yields until the stream breaks, and then raises Away."""
        limits = aiohttp.ClientTimeout(connect=TIMEOUT, sock_read=WATCH_SILENCE)

        async def open_stream(server: URL) -> aiohttp.ClientResponse:
            async with asyncio.timeout(TIMEOUT):
                return await self._request(server, "GET", path, limits)

        async with await self._fail_over(open_stream) as stream:
            with contextlib.suppress(aiohttp.ClientError, OSError):
                while line := await stream.content.readline(max_line_length=LONGEST_LINE):
                    yield _parse(stream.url.origin(), WatchEvent, line)
        raise Away("the watch ended")

    async def _local_address(self) -> str:
        """Our address on the way to the registry. Connecting a UDP socket sends nothing."""
        problem = None
        for server in self._servers[self._current :] + self._servers[: self._current]:
            try:
                transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
                    asyncio.DatagramProtocol, remote_addr=(server.raw_host or "", server.port or 0)
                )
            except OSError as error:
                problem = f"{server}: {error}"
            else:
                with contextlib.closing(transport):
                    return str(transport.get_extra_info("sockname")[0])
        raise self._note_away(Away(problem))

    async def _fail_over(self, ask: Callable[[URL], Awaitable[T]]) -> T:
        """Start with the server that answered last, and give each one try."""
        first, count = self._current, len(self._servers)
        problems: list[Exception] = []
        for index in ((first + step) % count for step in range(count)):
            server = self._servers[index]
            try:
                answer = await ask(server)
            except Refused as refusal:
                if refusal.status:
                    self._note_answer(index)
                    raise
                problems.append(refusal)
            except aiohttp.ClientSSLError as error:
                problems.append(Refused(f"{server}: {error}"))
            except (Away, aiohttp.ClientError, OSError) as error:
                problems.append(Away(f"{server}: {_in_words(error)}"))
            except Exception as error:  # Whatever it is, it must not end a loop of beats.
                problems.append(Refused(f"cannot ask {server}: {_in_words(error)}"))
            else:
                self._note_answer(index)
                return answer
        if any(isinstance(problem, Away) for problem in problems):
            raise self._note_away(Away("; ".join(map(str, problems))))
        raise problems[0]

    async def _request(
        self,
        server: URL,
        method: str,
        path: str,
        limits: aiohttp.ClientTimeout,
        body: Model | None = None,
    ) -> aiohttp.ClientResponse:
        url = f"{str(server).rstrip('/')}/v1/namespaces/{self.access.namespace}/{path}"
        response = await self._session.request(
            method,
            URL(url, encoded=True),
            json=body.as_json() if body else None,
            headers=self.access.headers(),
            timeout=limits,
            allow_redirects=False,
        )
        if response.status < 300:
            return response
        async with response:
            text = await response.read()
        if response.status >= 500 or response.status in (408, 429):
            raise Away(f"it answered {response.status}")
        error = _parse(server, Error, text, response.status).error
        raise Refused(f"{server} answered {response.status}: {error}", response.status)

    def _note_answer(self, index: int) -> None:
        if self._away or index != self._current:
            log.info("reached the registry at %s", self._servers[index])
        self._current, self._away = index, False

    def _note_away(self, away: Away) -> Away:
        if not self._away:
            log.warning("the registry is away, and will be tried again: %s", away)
        self._away = True
        return away


def _parse(server: URL, model: type[M], text: bytes, status: int = 200) -> M:
    try:
        # A newer server may say more.
        return model.model_validate_json(text, extra="ignore")
    except ValidationError:
        raise Refused(f"{server} answered {status}, but not as pulsegate: check the URL") from None


def _in_words(error: Exception) -> str:
    return " ".join(str(error).split()) or "no answer in time"
