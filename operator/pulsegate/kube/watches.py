"""Keeps caches current: kopf watches, and we list."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from typing import Any, cast
from urllib.parse import urlsplit

import aiohttp
import kopf

from pulsegate.kube.api import EVERYWHERE, Api, ApiError
from pulsegate.kube.cache import Cache

log = logging.getLogger(__name__)

# Its one warning is that it has no signals outside the main thread, which is as we want it.
logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)

# It would log each retry of an outage, which the Lease's renewal reports once.
logging.getLogger("kopf._cogs.clients.watching").setLevel(logging.CRITICAL)

# Short, because a deleted pod stays listed for as long as we do not watch.
LONGEST_BACKOFF = 4


class Watches:
    """kopf lists before each fresh watch, but says neither when the list is complete nor what
    has vanished since the last, and spends a task on every object in it. So its list is narrowed
    to nothing, which still yields a version to watch from, and serves as the cue for ours.
    Ours is the later of the two, so nothing falls between the list and the watch.
    """

    def __init__(self, api: Api, caches: Sequence[Cache[Any]], namespaces: Sequence[str]) -> None:
        self._api = api
        self._caches = caches
        self._namespaces = namespaces
        self._loop = asyncio.get_running_loop()
        self._scopes = [(cache, scope) for cache in caches for scope in namespaces or [EVERYWHERE]]
        self._cues = {
            cache.kind.collection(scope): asyncio.Event() for cache, scope in self._scopes
        }
        # By path, each watch's latest stream, how much it had brought, and when that last grew.
        self._streams: dict[str, aiohttp.StreamReader] = {}
        self._heard = dict.fromkeys(self._cues, (0, time.monotonic()))

    def ages(self) -> dict[str, float]:
        """By kind, how long the API server has been silent on the stalest of its watches."""
        now, ages = time.monotonic(), dict[str, float]()
        for cache, scope in self._scopes:
            age = now - self._heard[cache.kind.collection(scope)][1]
            ages[cache.kind.name] = max(age, ages.get(cache.kind.name, 0))
        return ages

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Return once every cache is complete."""
        # kopf ends on lasting API errors, and cancels every task of its loop as it goes.
        threading.Thread(target=self._keep_kopf_running, name="kopf", daemon=True).start()
        tasks.create_task(self._listen())
        await asyncio.gather(*(self._list_on_cue(*scope) for scope in self._scopes))
        for scope in self._scopes:
            tasks.create_task(self._keep_listing(*scope))

    async def _listen(self) -> None:
        """kopf passes on no bookmarks, and they are all that a quiet watch brings."""
        while True:
            await asyncio.sleep(1)
            for path, stream in self._streams.items():
                if stream.total_bytes != self._heard[path][0]:
                    self._heard[path] = (stream.total_bytes, time.monotonic())

    def _on_stream(self, path: str, stream: aiohttp.StreamReader) -> None:
        self._streams[path], self._heard[path] = stream, (0, time.monotonic())

    async def _keep_listing(self, cache: Cache[Any], namespace: str) -> None:
        while True:
            await self._list_on_cue(cache, namespace)

    async def _list_on_cue(self, cache: Cache[Any], namespace: str) -> None:
        cue = self._cues[cache.kind.collection(namespace)]
        await cue.wait()
        backoff = 1
        while True:
            cue.clear()
            try:
                return await cache.relist(namespace)
            except ApiError as error:
                log.warning("cannot list %s: %s", cache.kind.plural, error)
                await asyncio.sleep(max(backoff, error.retry_after))
                backoff = min(2 * backoff, LONGEST_BACKOFF)

    # The rest runs in kopf's thread.

    def _keep_kopf_running(self) -> None:
        backoff = 1
        while not self._loop.is_closed():
            started = time.monotonic()
            try:
                asyncio.run(self._run_kopf())
            except Exception as error:
                log.warning("the watches stopped, and will start again: %r", error)
            steady = time.monotonic() - started > 60
            backoff = 1 if steady else min(2 * backoff, LONGEST_BACKOFF)
            time.sleep(backoff)

    async def _run_kopf(self) -> None:
        handlers = kopf.OperatorRegistry()
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True
        settings.posting.enabled = False
        settings.process.ultimate_exiting_timeout = None
        settings.queueing.idle_timeout = 0.1
        settings.networking.error_backoffs = [0.5] * 20
        settings.watching.connect_timeout = 10
        settings.watching.reconnect_backoff = 0.5
        for cache in self._caches:
            self._forward_events(cache, handlers, settings)
        kopf.on.login(registry=handlers)(self._login)
        await kopf.operator(
            registry=handlers,
            settings=settings,
            standalone=True,
            # Left to find one, kopf asks for our user's name, which a container may not have.
            identity=cast(Any, "pulsegate"),
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
        )

    def _forward_events(
        self, cache: Cache[Any], handlers: kopf.OperatorRegistry, settings: kopf.OperatorSettings
    ) -> None:
        group, version, plural, _ = cache.kind
        if cache.selector:
            settings.watching.label_selectors[group, version, plural] = cache.selector

        @kopf.on.event(group, version, plural, id=plural, registry=handlers)
        async def forward(event: kopf.RawEvent, **_: Any) -> None:
            body, deleted = dict(event["object"]), event["type"] == "DELETED"
            self._loop.call_soon_threadsafe(lambda: cache.observe(body, deleted=deleted))

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        client = self._api.client
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=client.rest_client.ssl_context),
            proxy=client.configuration.proxy,
            middlewares=[self._intercept],
        )
        return kopf.AiohttpSession(server=client.configuration.host, aiohttp_session=session)

    async def _intercept(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        configuration = self._api.client.configuration
        request.server_hostname = configuration.tls_server_name
        # Asked for each request, as the token rotates.
        if token := (await configuration.auth_settings()).get("BearerToken"):
            request.headers["Authorization"] = token["value"]

        # The server's URL may have a path of its own, as behind Rancher.
        path = request.url.path.removeprefix(urlsplit(configuration.host).path.rstrip("/"))
        cue = None if "watch" in request.url.query else self._cues.get(path)
        if cue:
            request.url = request.url.update_query(fieldSelector="metadata.name=-")
        response = await send(request)
        if cue and response.ok:
            self._loop.call_soon_threadsafe(cue.set)
        elif path in self._cues and response.ok:
            self._loop.call_soon_threadsafe(self._on_stream, path, response.content)
        if response.status in (403, 404):
            self._loop.call_soon_threadsafe(self._api.denied.set)
        return response
