"""One run of kopf, in a thread of its own, on a connection that never shows it an error.

Left to itself, kopf stops every watch when one fails, and does not say when its list is complete
or what has vanished since the last. So each request that it makes for a watch goes through
`_intercept`, which waits until that `Watch` has listed and a stream is open. Each stream goes
through `_Stream`, which passes on only good events. kopf then sees a stream that has ended in the
ordinary way, and asks for the next.

tests/cluster/test_kopf_contract.py checks what this assumes of kopf and aiohttp.
"""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

import aiohttp
import kopf
import orjson

from pulsegate.kube.api import EVERYWHERE, REQUEST_TIMEOUT, Api, Json, Kind
from pulsegate.kube.errors import ApiError
from pulsegate.kube.handlers import kopf_settings
from pulsegate.kube.watch import TRIAL_PERIOD, Watch

T = TypeVar("T")

# Whatever stops kopf is reported once, by whoever starts it again.
logging.getLogger("kopf").setLevel(logging.CRITICAL)

# Each stream is asked to end after this long. Only then do we learn that its connection is dead,
# or that we have lost the right to it.
STREAM_SECONDS = 8
# With many namespaces the streams last longer, so that no more than this are opened.
STREAMS_PER_SECOND = 10
# How late the end of a stream may be.
GRACE = 3
DISCOVERY_TIMEOUT = 10.0
# An event is one line, and aiohttp reads lines of up to twice this.
READ_BUFFER = 2**22


class KopfThread:
    def __init__(self, api: Api, handlers: kopf.OperatorRegistry, watches: Sequence[Watch]) -> None:
        self._api = api
        self._handlers = handlers
        self._watches = {watch.path: watch for watch in watches}
        self._unasked = set(self._watches)
        self._stream_seconds = max(STREAM_SECONDS, len(watches) // STREAMS_PER_SECOND)
        self._main_loop = asyncio.get_running_loop()
        self._loop = asyncio.new_event_loop()
        self._responses: dict[Watch, aiohttp.ClientResponse] = {}
        self._stopped = Future[str]()

    async def run(self) -> str:
        """Return why kopf has stopped. It never should."""
        threading.Thread(target=self._run_loop, name="kopf", daemon=True).start()
        return await asyncio.shield(asyncio.wrap_future(self._stopped))

    def end_streams(self) -> None:
        for response in list(self._responses.values()):
            _call_in(self._loop, response.close)

    # The rest runs in kopf's thread.

    def _run_loop(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._run())
        except BaseException as error:
            if not self._stopped.done():
                self._stopped.set_result(repr(error))

    async def _run(self) -> None:
        client = self._api.client
        async with aiohttp.ClientSession(
            # A kept connection could be dead by the next stream, or show an old certificate.
            connector=aiohttp.TCPConnector(
                limit=0, force_close=True, ssl=client.rest_client.ssl_context
            ),
            proxy=client.configuration.proxy,
            middlewares=[self._intercept],
            read_bufsize=READ_BUFFER,
        ) as session:
            login = kopf.AiohttpSession(server=client.configuration.host, aiohttp_session=session)
            try:
                self._stopped.set_result(await self._operate(login))
            finally:
                await _cancel_other_tasks()

    async def _operate(self, login: kopf.AiohttpSession) -> str:
        namespaces = {watch.namespace for watch in self._watches.values()} - {EVERYWHERE}
        tasks = await kopf.spawn_tasks(
            registry=self._handlers,
            settings=kopf_settings(),
            memo=kopf.Memo(deliver=self._deliver, session=login),
            standalone=True,
            # Left to find one, kopf asks for our user's name, which a container may not have.
            identity=cast(Any, "pulsegate"),
            clusterwide=not namespaces,
            namespaces=namespaces,
        )
        first = asyncio.FIRST_COMPLETED
        done, _ = await asyncio.wait(tasks, timeout=DISCOVERY_TIMEOUT, return_when=first)
        if not done and self._unasked:
            # It looks for kinds only once, so it misses a CRD that is absent just then.
            return f"it does not watch {min(self._unasked)}"
        done, _ = await asyncio.wait(tasks, return_when=first)
        task = done.pop()
        return "it was cancelled" if task.cancelled() else repr(task.exception())

    def _deliver(self, kind: Kind, event: Json) -> None:
        path = kind.collection(event["object"]["metadata"]["namespace"])
        self._tell((self._watches.get(path) or self._watches[kind.collection()]).deliver, event)

    async def _intercept(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if request.method != "GET":
            raise RuntimeError(f"kopf must not write, but tried to {request.method} {request.url}")
        configuration = self._api.client.configuration
        request.server_hostname = configuration.tls_server_name
        # The server's URL may have a path of its own, as behind Rancher.
        path = request.url.path.removeprefix(urlsplit(configuration.host).path.rstrip("/"))
        if (watch := self._watches.get(path)) is None:
            request.headers.update(await self._ask(self._api.headers()))
            return await send(request)

        self._unasked.discard(path)
        while True:
            query = await self._ask(watch.next_query())
            version = int(query["resourceVersion"])
            request.url = request.url.with_query(**query, timeoutSeconds=self._stream_seconds)
            request.headers.update(await self._ask(self._api.headers()))
            try:
                response = await _open(request, send)
            except ApiError as error:
                self._fail(watch, error, version)
                continue
            self._responses[watch] = response
            if not await self._ask(watch.accept_stream()):
                response.close()
                continue
            events = self._events(watch, response.content, version)
            response.content = cast(Any, _Stream(response.content, events))
            return response

    async def _events(
        self, watch: Watch, lines: aiohttp.StreamReader, version: int
    ) -> AsyncIterator[bytes]:
        opened_at, patience = time.monotonic(), self._stream_seconds + GRACE
        try:
            while line := await _read_line(lines, patience):
                version = _version_of(line)
                yield line
            if time.monotonic() - opened_at < TRIAL_PERIOD:
                raise ApiError(0, "the stream ended at once")
        except ApiError as error:
            self._fail(watch, error, version)
        else:
            self._tell(watch.ended, version)

    def _fail(self, watch: Watch, error: ApiError, version: int) -> None:
        self._tell(watch.fail, error, version)
        self._tell(self._api.note_failure, watch.path, error)

    def _tell(self, function: Callable[..., None], *arguments: object) -> None:
        _call_in(self._main_loop, function, *arguments)

    async def _ask(self, question: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(question, self._main_loop)
        )


class _Stream:
    """A response's content, with other lines for kopf to read."""

    def __init__(self, content: aiohttp.StreamReader, lines: AsyncIterator[bytes]) -> None:
        self._content = content
        self._lines = lines

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        return self._lines


def _call_in(
    loop: asyncio.AbstractEventLoop, function: Callable[..., None], *arguments: object
) -> None:
    # kopf's loop is closed once it has stopped, and the main one as the process exits.
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(function, *arguments)


async def _cancel_other_tasks() -> None:
    """A watcher can swallow a cancellation, which is why `kopf.operator` may never return."""
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.1)


async def _open(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT):
            response = await send(request)
            if response.status == 200:
                return response
            async with response:
                retry_after = response.headers.get("Retry-After", "")
                raise ApiError.of(response.status, await response.read(), retry_after)
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError.unanswered(error, REQUEST_TIMEOUT) from None


async def _read_line(lines: aiohttp.StreamReader, timeout: float) -> bytes:
    """Nothing at the end of the stream. A cut loses no event, as the next stream resumes."""
    try:
        async with asyncio.timeout(timeout):
            return await lines.readline()
    except (aiohttp.ClientPayloadError, aiohttp.ClientConnectionError):
        return b""
    except Exception as error:
        raise ApiError.unanswered(error, timeout) from None


def _version_of(line: bytes) -> int:
    try:
        event = orjson.loads(line)
        if event["type"] == "ERROR":
            raise ApiError.of(event["object"]["code"], orjson.dumps(event["object"]))
        return int(event["object"]["metadata"]["resourceVersion"])
    except (ValueError, KeyError, TypeError):
        raise ApiError(0, "the stream holds something other than events") from None
