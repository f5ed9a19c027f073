"""Server CPU per request of Eureka's protocol, beside the real Eureka server."""

import asyncio
import contextlib
import json
import sys
import time
from typing import Any, NamedTuple

import aiohttp

from benchmarks.load import SERIAL, Contender, bare, compare, request
from pulsegate.protocols.eureka.catalog import DELTA_WINDOW
from sandbox.cluster import Cluster, running_cluster
from sandbox.eureka import Eureka, record
from sandbox.java import SpringApp, start_eureka
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart, install_crds

SIZES = (50, 5000, 20_000)
PER_APP = 50
JVM_WARM_SECONDS = 15
# Eureka's default serves a stale copy for 30 s, which is not the same work as showing a change.
FRESH: dict[str, object] = {"eureka.server.use-read-only-response-cache": "false"}
AS_JAVA = {"Accept": "application/json", "Accept-Encoding": "gzip"}


def instance(number: int, **fields: Any) -> dict[str, Any]:
    app, host = f"APP-{number // PER_APP}", f"pod-{number * 2654435761 % 2**32:08x}"
    url = f"http://{host}:8080/"
    return (
        record(
            f"{host}:{app.lower()}:8080",
            app,
            hostName=host,
            ipAddr=f"203.0.113.{number % 256}",
            homePageUrl=url,
            statusPageUrl=url + "actuator/info",
            healthCheckUrl=url + "actuator/health",
            lastDirtyTimestamp=str(1_700_000_000_000 + number * 7919),
            leaseInfo={"renewalIntervalInSecs": 3600, "durationInSecs": 10800},
        )
        | fields
    )


async def fill(url: str, headers: dict[str, str], size: int) -> None:
    async with Eureka(f"{url}/eureka", headers) as eureka:
        for each in map(instance, range(size)):
            answer = await eureka.call("POST", f"/apps/{each['app']}", json={"instance": each})
            assert answer.status == 204, answer


class Pair(NamedTuple):
    """The two servers, with the same instances."""

    cluster: Cluster
    size: int
    real: SpringApp
    ours: Pulsegate
    headers: dict[str, str]

    async def fetch(self, url: str, path: str) -> bytes:
        async with (
            aiohttp.ClientSession(auto_decompress=False) as session,
            session.get(url + path, headers=self.headers, raise_for_status=True) as response,
        ):
            return await response.read()

    def get(self, path: str) -> str:
        return request("GET", path, self.headers)

    def post(self, each: dict[str, Any]) -> str:
        headers = self.headers | {"Content-Type": "application/json"}
        return request(
            "POST", f"/eureka/apps/{each['app']}", headers, json.dumps({"instance": each})
        )

    async def row(self, name: str, requests: list[str], answer: bytes = b"", per: int = 1) -> None:
        """`per` requests make one operation. Those go one after another, on one connection."""
        connections = 16 if per == 1 else 1
        with contextlib.ExitStack() as stack:
            contenders = {
                "real": Contender(
                    self.real, self.real.port, requests, connections, JVM_WARM_SECONDS
                ),
                "ours": Contender(self.ours, self.ours.port, requests, connections),
            }
            if per == 1:
                contenders["bare"] = Contender(
                    *await bare(self.cluster, "low", stack, answer), requests
                )
            cost = {who: each * per for who, each in (await compare(contenders, rounds=3)).items()}
        floor = f"{cost['bare']:,.0f}" if "bare" in cost else ""
        figures = f"{cost['real']:,.0f} | {cost['ours']:,.0f} | {cost['real'] / cost['ours']:.1f}x"
        print(f"| {name} | {self.size:,} | {figures} | {floor} |", flush=True)

    async def reads(self, name: str, *paths: str) -> None:
        answer = await self.fetch(self.ours.url, paths[0])
        await self.row(name, [self.get(path) for path in paths], answer)


async def start_real(
    cluster: Cluster, size: int, stack: contextlib.ExitStack, **more: Any
) -> SpringApp:
    real = start_eureka(cluster.folder, heap="1g", **more)
    stack.callback(real.stop)
    await real.answers("/eureka/apps")
    await fill(real.url, {}, size)
    return real


async def start_pair(cluster: Cluster, size: int, stack: contextlib.ExitStack) -> Pair:
    real = await start_real(cluster, size, stack)
    ns = await Namespace.create(cluster)
    login = await ns.add_login("login", "bench", "a password of some length")
    await install_chart(ns, writeRate=1000, limits={"instances": 1_000_000})
    ours = await Pulsegate.from_release(ns)
    stack.callback(ours.stop)
    await ours.ready()
    before = ours.cpu_seconds
    await fill(ours.url, login, size)
    await ns.all_healthy(size)
    stored = (ours.cpu_seconds - before) / size * 1e6
    print(f"| Register, answered and stored | {size:,} | | {stored:,.0f} | | |", flush=True)
    pair = Pair(cluster, size, real, ours, login | AS_JAVA)
    await pair.fetch(ours.url, "/eureka/apps/delta")
    return pair


async def measure_beats(pair: Pair) -> None:
    beats = [
        request(
            "PUT",
            f"/eureka/apps/{each['app']}/{each['instanceId']}"
            f"?status=UP&lastDirtyTimestamp={each['lastDirtyTimestamp']}",
            pair.headers,
        )
        for each in map(instance, range(pair.size))
    ]
    await pair.row("Heartbeat", beats)


async def measure_reads(pair: Pair) -> None:
    await pair.reads("One app", *(f"/eureka/apps/APP-{n}" for n in range(pair.size // PER_APP)))
    await pair.reads("Whole registry", "/eureka/apps/")


async def measure_writes(pair: Pair, stack: contextlib.ExitStack) -> None:
    pair.real.stop()
    pair = pair._replace(real=await start_real(pair.cluster, pair.size, stack, properties=FRESH))
    changes = [pair.post(instance(n, lastDirtyTimestamp=SERIAL)) for n in range(pair.size)]
    then_all = [each for change in changes for each in (change, pair.get("/eureka/apps/"))]
    await pair.row("A change, then the whole registry", then_all, per=2)
    await pair.row("Register a changed record", changes)
    if pair.size == 5000:
        new = [pair.post(instance(n, instanceId=f"pod-{SERIAL}:8080")) for n in range(pair.size)]
        await pair.row("Register a new instance", new)
    pair.real.stop()
    pair.ours.stop()


async def main(cluster: Cluster, sizes: list[int]) -> None:
    await install_crds(cluster)
    print("| Request | Instances | Eureka, µs | pulsegate, µs | Ratio | Bare, µs |")
    print("|---" * 6 + "|")
    with contextlib.ExitStack() as stack:
        pairs = [await start_pair(cluster, size, stack) for size in sizes]
        # By then the registrations have left both servers' deltas, and both caches.
        quiet = time.monotonic() + DELTA_WINDOW + 65
        for pair in pairs:
            await measure_beats(pair)
            await measure_reads(pair)
        await asyncio.sleep(quiet - time.monotonic())
        for pair in pairs:
            await pair.reads("Delta, nothing changed", "/eureka/apps/delta")
        # From here on only the answers are measured: the cost of storing has its own row.
        cluster.apiserver.freeze()
        for pair in pairs:
            await measure_writes(pair, stack)


if __name__ == "__main__":
    with running_cluster() as cluster:
        asyncio.run(main(cluster, [int(size) for size in sys.argv[1:] or SIZES]))
