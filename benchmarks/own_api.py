"""Server CPU per request of the own API, with credentials on, beside bare aiohttp."""

import asyncio
import contextlib
import json
from functools import partial

from benchmarks.load import Contender, bare, compare, request
from sandbox.cluster import Cluster, running_cluster
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart, install_crds

SIZES = (50, 5000)
PER_SERVICE = 50


def spec(number: int) -> dict[str, object]:
    return {
        "service": f"service-{number // PER_SERVICE}",
        "address": f"2001:db8::{number + 1:x}",
        "ports": [{"name": "http", "port": 8080}],
        "metadata": {"zone": "a", "version": "1.4.2"},
        "lease": {"intervalSeconds": 600},
    }


async def measure(cluster: Cluster, size: int, stack: contextlib.ExitStack) -> dict[str, float]:
    ns = await Namespace.create(cluster)
    token = {"Authorization": f"Bearer {await ns.token()}"}
    login = await ns.add_login("login", "bench", "a password of some length")
    await install_chart(ns, writeRate=1000)
    server = await Pulsegate.from_release(ns)
    stack.callback(server.stop)
    await server.ready()
    async with Fleet(server.url, ns.name, token) as fleet:
        for number in range(size):
            await fleet.register(f"i{number}", **spec(number))
    await ns.all_healthy(size)

    base = f"/v1/namespaces/{ns.name}"

    def beats(headers: dict[str, str]) -> list[str]:
        return [request("PUT", f"{base}/instances/i{n}/heartbeat", headers) for n in range(size)]

    again = [
        request("PUT", f"{base}/instances/i{n}", token, json.dumps(spec(n))) for n in range(size)
    ]
    reads = [
        request("GET", f"{base}/services/service-{n}", token) for n in range(size // PER_SERVICE)
    ]
    application, low_level = [await bare(cluster, kind, stack) for kind in ("application", "low")]
    ours = partial(Contender, server, server.port)
    return await compare(
        {
            "Bare aiohttp `Application`": Contender(*application, beats(token)),
            "Bare aiohttp `web.Server`": Contender(*low_level, beats(token)),
            "Heartbeat, with a token": ours(beats(token)),
            "Heartbeat, with a password": ours(beats(login)),
            f"Discover {PER_SERVICE} instances": ours(reads),
            "Register again, unchanged": ours(again),
        }
    )


async def main(cluster: Cluster) -> None:
    await install_crds(cluster)
    columns = []
    for size in SIZES:
        with contextlib.ExitStack() as stack:
            columns.append(await measure(cluster, size, stack))
    print("| Server CPU per request |", " | ".join(f"{size:,} instances" for size in SIZES), "|")
    print("|---" * (1 + len(SIZES)) + "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.1f} µs" for column in columns), "|")


if __name__ == "__main__":
    with running_cluster() as cluster:
        asyncio.run(main(cluster))
