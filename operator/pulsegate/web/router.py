"""Routes for aiohttp's low-level server, which spares a beat the cost of a framework."""

import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from time import perf_counter
from typing import NamedTuple
from urllib.parse import unquote

import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError

from pulsegate.errors import Refusal
from pulsegate.web.meters import Meter, Meters
from pulsegate.web.reply import JSON
from pulsegate.web.turnstile import Turnstile

HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": 'Basic realm="pulsegate"'},
    429: {"Retry-After": "10"},
    503: {"Retry-After": "1"},
}

_PATH_SYNTAX = re.compile(r"\{.*?\}|[][/.]")

Handler = Callable[..., Awaitable[web.StreamResponse]]


class Route(NamedTuple):
    method: str
    # `{name}` is one segment, `{name...}` one or more, and `[/part]` may be left out. The handler
    # gets the request, and then each name's text, or None.
    path: str
    handler: Handler
    # Heartbeats, and what else must not wait at the turnstile.
    urgent: bool = False


class Router:
    """Tries routes in the order given. Doubled and trailing slashes make no difference.

    Those whose protocol has no name are counted in no metric.
    """

    def __init__(
        self,
        routes_by_protocol: Mapping[str, Iterable[Route]],
        meters: Meters,
        turnstile: Turnstile,
    ) -> None:
        # Whether each answer asks its client to reconnect, which takes it to another replica.
        self.draining = False
        self._turnstile = turnstile
        self._routes: dict[str, list[tuple[re.Pattern[str], Handler, bool, Meter]]] = {}
        for protocol, routes in routes_by_protocol.items():
            for method, path, handler, urgent in routes:
                pattern = re.compile(_PATH_SYNTAX.sub(_as_regex, path) + "/*+")
                meter = meters[protocol, method] if protocol else Meter()
                self._routes.setdefault(method, []).append((pattern, handler, urgent, meter))

    def server(self) -> web.Server:
        log = logging.getLogger(__name__)
        log.addFilter(_is_our_fault)
        # Some of Nacos's clients put all their metadata into the URL.
        return web.Server(self.handle, access_log=None, logger=log, max_line_size=64 * 1024)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        for pattern, handler, urgent, meter in self._routes.get(request.method, ()):
            if match := pattern.fullmatch(path):
                parts = match.groups()
                if "%" in path:
                    parts = tuple(part and unquote(part) for part in parts)
                started = perf_counter()
                try:
                    if not urgent:
                        await self._turnstile.enter(reading=request.method == "GET")
                    response = await handler(request, *parts)
                except Refusal as refusal:
                    response = error_response(refusal.status, str(refusal))
                except Exception:
                    meter.note(500, perf_counter() - started)
                    raise
                # A stream takes as long as its client likes.
                if type(response) is web.StreamResponse:
                    meter.statuses[200] += 1
                else:
                    meter.note(response._status, perf_counter() - started)
                if self.draining:
                    response.force_close()
                return response
        return self._no_route(path)

    def _no_route(self, path: str) -> web.Response:
        allowed = ", ".join(
            method
            for method, routes in self._routes.items()
            if any(pattern.fullmatch(path) for pattern, *_ in routes)
        )
        if not allowed:
            return error_response(404, "no such route: /openapi.json lists them")
        response = error_response(405, f"this route takes {allowed}")
        response.headers["Allow"] = allowed
        return response


def _as_regex(token: re.Match[str]) -> str:
    if token[0].startswith("{"):
        return "(.*[^/])" if "..." in token[0] else "([^/]++)"
    return {"/": "/++", "[": "(?:", "]": ")?", ".": r"\."}[token[0]]


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Malformed HTTP gets its 400. aiohttp would also log it, with any credential that it held."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


def error_response(status: int, message: str) -> web.Response:
    response = web.Response(body=orjson.dumps({"error": message}), status=status, headers=JSON)
    response.headers.update(HEADERS_BY_STATUS.get(status, {}))
    if status == 503:
        # Another replica may be able to answer.
        response.force_close()
    return response
