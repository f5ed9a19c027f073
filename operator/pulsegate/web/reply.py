"""An answer that is encoded once and sent any number of times."""

import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import orjson
from aiohttp import HttpVersion11, web

JSON = {"Content-Type": "application/json"}


class Reply(web.StreamResponse):
    """Building and serialising a `web.Response` costs more than all the rest of a heartbeat.

    Headers are written as given, so they must never hold a user's text.
    """

    # `prepare` closes the connections that ask for it.
    keep_alive = True
    _last = False

    def __init__(
        self, body: bytes = b"", headers: dict[str, str] | None = None, status: int = 200
    ) -> None:
        # StreamResponse's own state is for one request, so none of it is set up.
        length = {} if status == HTTPStatus.NO_CONTENT else {"Content-Length": len(body)}
        fields = "".join(
            f"{name}: {value}\r\n" for name, value in {**(headers or {}), **length}.items()
        )
        self._head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{fields}".encode()
        self._status = status
        self.content = body

    def force_close(self) -> None:
        """It holds for every later request too, so it is only for shutting down."""
        self._last = True

    async def prepare(self, request: web.BaseRequest) -> None:
        transport = request.transport
        if transport is None or transport.is_closing():
            return
        last = _date_and_blank_line(int(time.time()))
        if self._last or not request.keep_alive or request.version != HttpVersion11:
            last = b"Connection: close\r\n" + last
            request.protocol.close()
        transport.writelines((self._head, last, self.content))
        if request.protocol.writing_paused:
            await request.writer.drain()

    async def write_eof(self, data: bytes = b"") -> None:
        pass


NO_CONTENT = Reply(status=204)


def json_reply(document: object) -> Reply:
    return Reply(orjson.dumps(document), JSON)


@lru_cache(maxsize=1)
def _date_and_blank_line(second: int) -> bytes:
    return f"Date: {formatdate(second, usegmt=True)}\r\n\r\n".encode()
