"""What every client must do. Each program in programs/ shows its view at /instances/SERVICE."""

import contextlib
import signal
from asyncio import to_thread

import aiohttp

from sandbox.process import until
from tests.support import LASTING, becomes, stays

# The lease that each program asks for. It beats and fetches every second.
LEASE_SECONDS = 5

ODD_METADATA = {
    "1st key/of: <many>": "no XML name",
    "prometheus.io/scrape": "true",
    "": "no key",
    "@class": "no class",
    "$": "no text",
    "empty": "",
    "control\x01": "\x00\x01\x1b\r\n\t",
    "markup": '<a b="c">&amp; ]]> \'</a>',
    "clé-键-🔑": "non-ASCII key",
    "greeting": "grüß 世界 🌍",
    "large": "x" * 100_000,
}


class Client:
    def __init__(self, process, port):
        self.process = process
        self.port = port

    async def get(self, path, read=aiohttp.ClientResponse.json):
        """The answer, or nothing while there is no good one."""
        self.process.check_running()
        with contextlib.suppress(aiohttp.ClientError):
            url = f"http://127.0.0.1:{self.port}{path}"
            async with aiohttp.request("GET", url, raise_for_status=True) as response:
                return await read(response)
        return None

    async def finds(self, service, *ids):
        """Wait until it knows just these instances, and return them."""
        found = None

        async def read():
            nonlocal found
            found = await self.get(f"/instances/{service}")
            return None if found is None else set(found)

        await becomes(read, set(ids), timeout=120)
        return found

    async def leave(self):
        # In a thread, because its last requests go through a relay on this loop.
        await to_thread(self.process.stop, signal.SIGTERM)


async def add(fleet, name, **spec):
    """Register an instance of `orders` through the own API. Nothing connects to its address."""
    spec = {"address": "203.0.113.9", "ports": [{"port": 8080}], "lease": LASTING} | spec
    assert (await fleet.register(name, **spec)).status == 200


async def listed(fleet):
    return (await fleet.call("GET", "/services/caller")).body["instances"]


def count(fleet):
    async def read():
        return len(await listed(fleet))

    return read


async def registers(client, fleet):
    await client.finds("caller", "me")
    (instance,) = await until(lambda: listed(fleet))
    assert instance["address"] == "127.0.0.1"
    assert [port["port"] for port in instance["ports"]] == [client.port]
    assert instance["metadata"]["team"] == "blue"


async def discovers(client, fleet):
    await add(fleet, "plain", metadata={"zone": "west"})
    found = await client.finds("orders", "plain")
    assert found["plain"] == {"host": "203.0.113.9", "port": 8080, "metadata": {"zone": "west"}}

    # At another address, since eureka-js-client tells instances apart by host and port.
    await add(fleet, "odd", address="203.0.113.10", metadata=ODD_METADATA)
    found = await client.finds("orders", "plain", "odd")
    for key in ("greeting", "markup", "large"):
        assert found["odd"]["metadata"][key] == ODD_METADATA[key]

    await fleet.deregister("plain")
    await client.finds("orders", "odd")


async def outlives_its_lease(fleet, relay):
    await relay.sees("PUT")
    earlier = len(relay.statuses("PUT"))
    await stays(count(fleet), 1, LEASE_SECONDS + 1)
    # Registering over and over would keep it listed too.
    assert set(relay.statuses("PUT")[earlier:]) == {200}


async def returns_when_forgotten(fleet, relay):
    (instance,) = await listed(fleet)
    earlier = len(relay.statuses("PUT"))
    await fleet.deregister(instance["name"])
    await until(lambda: 404 in relay.statuses("PUT")[earlier:])
    await relay.sees("PUT")
    assert len(await listed(fleet)) == 1


async def leaves(client, fleet, relay):
    # Just after a beat, since a beat that crosses the cancellation registers it again.
    await relay.sees("PUT")
    await client.leave()
    assert relay.statuses("DELETE") == [200]
    await becomes(count(fleet), 0)
