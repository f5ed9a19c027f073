import asyncio
import json
import time
from typing import NamedTuple

import aiohttp
import pytest
from aiohttp import web

from pulsegate.client import Client
from sandbox.process import free_port


class Call(NamedTuple):
    what: str
    body: dict
    time: float


class Relay:
    """Stands before the real server, to record the calls and to make them fail."""

    def __init__(self, upstream):
        self.upstream = upstream
        self.url = f"http://localhost:{free_port()}"
        self.calls = []
        self.fault = None
        self.faulty = ""
        self.delays = {}
        self.open = asyncio.Event()
        self.open.set()

    def count(self, what):
        return sum(call.what == what for call in self.calls)

    @property
    def states(self):
        return [call.body.get("state", "Up") for call in self.calls if call.what == "register"]

    async def handle(self, request):
        body = await request.read()
        what = {"PUT": "register", "DELETE": "leave", "GET": "read"}[request.method]
        what = "beat" if "heartbeat" in request.path else what
        self.calls.append(Call(what, json.loads(body or "{}"), time.monotonic()))
        await self.open.wait()
        await asyncio.sleep(self.delays.get(what, 0))
        if self.fault and request.path.endswith(self.faulty):
            return web.Response(status=self.fault, text="<html>")
        url = self.upstream + request.path_qs
        async with aiohttp.request(request.method, url, data=body) as answer:
            response = web.Response(status=answer.status, body=await answer.read())
        response.force_close()
        return response


@pytest.fixture
async def relay(standalone):
    relay = Relay(standalone.url)
    runner = web.ServerRunner(web.Server(relay.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(relay.url.rpartition(":")[2])).start()
    yield relay
    await runner.cleanup()


@pytest.fixture
async def client(standalone):
    async with Client(standalone.url, namespace="shop") as client:
        yield client


@pytest.fixture
async def relayed(relay):
    async with Client(relay.url, namespace="shop") as client:
        yield client
