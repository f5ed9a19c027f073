"""A TCP relay on loopback that can be made to fail."""

import asyncio
import contextlib
import ssl
from collections.abc import Callable

from sandbox.process import free_port


def http_response(status: int, body: bytes = b"") -> bytes:
    headers = f"Retry-After: 1\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"HTTP/1.1 {status} Injected\r\n{headers}\r\n\r\n".encode() + body


class Wire:
    def __init__(
        self, upstream: int, tls: ssl.SSLContext | None = None, source: str = "127.0.0.1"
    ) -> None:
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        # Given a connection's first bytes, says whether its traffic vanishes, as in a partition.
        self.drops: Callable[[bytes], bool] = lambda first: False
        # Given a request's bytes, may give a response to send in place of the server's.
        self.answers: Callable[[bytes], bytes | None] = lambda request: None
        self._upstream = upstream
        self._tls = tls
        self._source = source
        # Each with its first bytes.
        self._connections: dict[object, tuple[asyncio.Task[None], bytes]] = {}

    async def open(self) -> None:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", self._port)

    def reset(self, *marks: bytes) -> None:
        """Break each connection whose first bytes contain all of `marks`."""
        for connection, first in self._connections.values():
            if all(mark in first for mark in marks):
                connection.cancel()

    def close(self) -> None:
        self._server.close()
        self.reset()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._connect(reader, writer))
        self._connections[writer] = (task, b"")
        task.add_done_callback(lambda _: self._connections.pop(writer))

    async def _connect(
        self, from_client: asyncio.StreamReader, client: asyncio.StreamWriter
    ) -> None:
        async def relay(
            chunk: bytes, source: asyncio.StreamReader, to: asyncio.StreamWriter
        ) -> None:
            with contextlib.suppress(OSError), contextlib.closing(to):
                while chunk := chunk or await source.read(65536):
                    while self.drops(first):
                        await asyncio.sleep(0.05)
                    if to is not client and (answer := self.answers(chunk)):
                        return client.write(answer)
                    to.write(chunk)
                    chunk = b""
            return None

        with contextlib.suppress(OSError), contextlib.closing(client):
            first = await from_client.read(65536)
            self._connections[client] = (self._connections[client][0], first)
            from_server, server = await asyncio.open_connection(
                "127.0.0.1", self._upstream, ssl=self._tls, local_addr=(self._source, 0)
            )
            await asyncio.gather(relay(first, from_client, server), relay(b"", from_server, client))
