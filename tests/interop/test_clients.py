"""Eureka's clients for Python, Node and Go, against a standalone server."""

import sys

import pytest

from sandbox.fleet import Fleet
from sandbox.process import Process, free_port
from tests.interop import builds, clients
from tests.interop.relay import Relay

COMMANDS = {
    "py-eureka-client": lambda *given: [sys.executable, builds.PROGRAMS / "py_client.py", *given],
    "eureka-js-client": lambda *given: ["node", builds.js(), *given],
    "fargo-xml": lambda *given: [builds.fargo(), *given, "xml"],
    "fargo-json": lambda *given: [builds.fargo(), *given, "json"],
}


@pytest.fixture
async def relay(standalone):
    async with Relay(standalone.port) as relay:
        yield relay


@pytest.fixture(params=COMMANDS)
def start(request, relay, tmp_path, keep):
    def start(root):
        port = free_port()
        command = COMMANDS[request.param](f"http://127.0.0.1:{relay.port}{root}", "me", str(port))
        return clients.Client(keep(Process(command, tmp_path / "client.log")), port)

    return start


async def test_a_client_registers_beats_returns_and_leaves(start, standalone, relay):
    client = start("/eureka")
    async with Fleet(standalone.url, "default") as fleet:
        await clients.registers(client, fleet)
        await clients.outlives_its_lease(fleet, relay)
        await clients.returns_when_forgotten(fleet, relay)
        await clients.leaves(client, fleet, relay)


async def test_a_client_discovers_its_namespace_even_with_an_odd_neighbour(start, api):
    client = start("/namespaces/shop/eureka")
    await clients.registers(client, api)
    await clients.discovers(client, api)
