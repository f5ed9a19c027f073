import pytest

from sandbox.fleet import Fleet
from sandbox.nacos import Channel, Nacos
from sandbox.server import Pulsegate


@pytest.fixture
async def server(tmp_path, supervise):
    flags = ["--standalone", "--nacos-port=8848", "--allow-cidr=127.0.0.1"]
    server = supervise(Pulsegate(tmp_path, flags))
    await server.ready()
    return server


@pytest.fixture
async def nacos(server):
    async with Nacos(server.nacos_port) as nacos:
        yield nacos


@pytest.fixture
async def own(server):
    async with Fleet(server.url, "default") as fleet:
        yield fleet


@pytest.fixture
async def channel(server):
    async with Channel(server.nacos_port) as channel:
        yield channel
