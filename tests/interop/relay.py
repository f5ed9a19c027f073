"""Passes a client's bytes to the server unchanged, and notes what was asked and answered."""

import asyncio
import contextlib
import re
from typing import NamedTuple

from sandbox.process import until

HOST = "127.0.0.1"
# No client pipelines, so each request and each answer starts a chunk.
REQUEST = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.1\r\n")
ANSWER = re.compile(rb"HTTP/1\.1 ([2-5]\d\d) ")
REFUSAL = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Exchange(NamedTuple):
    method: str
    path: str
    status: int


class Relay:
    def __init__(self, *ports):
        """With several ports, each delta is asked of the next."""
        self._ports = ports
        self._deltas = 0
        self._connections = set()
        self._refusing = False
        self.exchanges = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, HOST, 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)
        print(*self.exchanges, sep="\n")

    def statuses(self, method, ending=""):
        """The answers so far to such requests, in order."""
        return [
            each.status
            for each in self.exchanges
            if each.method == method and each.path.rstrip("/").endswith(ending)
        ]

    async def sees(self, method, ending="", status=200, times=1):
        """Wait for that many more such exchanges."""
        before = self.statuses(method, ending).count(status)
        await until(lambda: self.statuses(method, ending).count(status) >= before + times)

    @contextlib.asynccontextmanager
    async def between_two_fetches(self):
        """Refuses deltas meanwhile. After a 500, Java's client just tries again later."""
        self._refusing = True
        await self.sees("GET", "/delta", 500)
        yield
        self._refusing = False

    def _accept(self, reader, writer):
        self._connections.add(asyncio.create_task(self._connect(reader, writer)))

    async def _connect(self, from_client, to_client):
        asked, servers = [], {}

        async def pass_answers(from_server):
            with contextlib.suppress(OSError), contextlib.closing(to_client):
                while chunk := await from_server.read(65536):
                    if answer := ANSWER.match(chunk):
                        self.exchanges.append(Exchange(*asked, int(answer[1])))
                    to_client.write(chunk)

        async with contextlib.AsyncExitStack() as stack:
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            stack.enter_context(contextlib.suppress(OSError))
            stack.callback(to_client.close)
            while chunk := await from_client.read(65536):
                if request := REQUEST.match(chunk):
                    asked[:] = request[1].decode(), request[2].decode().partition("?")[0]
                    self._deltas += asked[1].endswith("/delta")
                    if self._refusing and asked[1].endswith("/delta"):
                        self.exchanges.append(Exchange(*asked, 500))
                        to_client.write(REFUSAL)
                        return
                    port = self._ports[self._deltas % len(self._ports)]
                    if port not in servers:
                        from_server, servers[port] = await asyncio.open_connection(HOST, port)
                        stack.callback(servers[port].close)
                        tasks.create_task(pass_answers(from_server))
                servers[port].write(chunk)
