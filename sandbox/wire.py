"""A TCP relay on loopback that can be made to fail."""

import asyncio
import contextlib
import ssl
from collections.abc import Callable

from sandbox.process import free_port


class Wire:
    def __init__(
        self, upstream: int, tls: ssl.SSLContext | None = None, source: str = "127.0.0.1"
    ) -> None:
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        # Given a connection's first bytes, says whether its traffic vanishes, as in a partition.
        self.drops: Callable[[bytes], bool] = lambda first: False
        # Every request gets this status instead of its answer.
        self.status: int | None = None
        self._upstream = upstream
        self._tls = tls
        self._source = source
        self._connections: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", self._port)

    def reset(self) -> None:
        for connection in self._connections:
            connection.cancel()

    def close(self) -> None:
        self._server.close()
        self.reset()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._connect(reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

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
                    if self.status and to is not client:
                        head = (
                            f"HTTP/1.1 {self.status} No\r\nRetry-After: 1\r\nContent-Length: 0\r\n"
                        )
                        return client.write(f"{head}Connection: close\r\n\r\n".encode())
                    to.write(chunk)
                    chunk = b""
            return None

        with contextlib.suppress(OSError), contextlib.closing(client):
            first = await from_client.read(65536)
            from_server, server = await asyncio.open_connection(
                "127.0.0.1", self._upstream, ssl=self._tls, local_addr=(self._source, 0)
            )
            await asyncio.gather(relay(first, from_client, server), relay(b"", from_server, client))
