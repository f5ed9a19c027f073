"""Nacos's protocol: CPU per request beside r-nacos, if `rnacos` is on the path, and pushes."""

import asyncio
import contextlib
import shutil
import time
from statistics import median
from urllib.parse import urlencode

import aiohttp

from benchmarks.load import Contender, bare, compare, request
from benchmarks.staging import allow_many_files
from sandbox.cluster import Cluster, running_cluster
from sandbox.nacos import Channel, Nacos
from sandbox.namespace import Namespace
from sandbox.process import Process, free_port, until
from sandbox.server import Pulsegate, install_chart, install_crds

SIZE, PER_SERVICE = 5000, 50
SUBSCRIBERS, CONNECTIONS = 1000, 5000
LASTING = {"preserved.heart.beat.interval": "3600000", "zone": "a"}


def instance(number: int) -> dict[str, str]:
    return {
        "serviceName": f"DEFAULT_GROUP@@app-{number // PER_SERVICE}",
        "ip": f"203.0.113.{number % 250}",
        "port": str(8000 + number // 250),
        "clusterName": "DEFAULT",
        "namespaceId": "public",
    }


async def start_peer(
    cluster: Cluster, program: str, stack: contextlib.ExitStack
) -> tuple[Process, int]:
    port = free_port(1000)
    settings = {
        "RNACOS_SDK_HOST": "127.0.0.1",
        "RNACOS_HTTP_PORT": str(port),
        "RNACOS_GRPC_PORT": str(port + 1000),
        "RNACOS_RAFT_NODE_ADDR": f"127.0.0.1:{port + 1000}",
        "RNACOS_HTTP_CONSOLE_PORT": "0",
        "RNACOS_DATA_DIR": str(cluster.folder / "rnacos"),
        "RNACOS_NAMING_HEALTH_TIMEOUT_SECOND": "3600",
        "RNACOS_NAMING_INSTANCE_TIMEOUT_SECOND": "7200",
        "RUST_LOG": "warn",
    }
    peer = Process([program], cluster.folder / "rnacos.log", settings)
    stack.callback(peer.stop)
    async with Nacos(port) as nacos:

        async def answers() -> bool:
            with contextlib.suppress(aiohttp.ClientError):
                return (await nacos.call("GET", "/operator/metrics")).status == 200
            return False

        await until(answers)
    return peer, port


async def requests(cluster: Cluster, ours: Pulsegate, token: str) -> None:
    print("| Server CPU per request | r-nacos, µs | pulsegate, µs | Ours over theirs | Bare, µs |")
    print("|---" * 5 + "|")
    with contextlib.ExitStack() as stack:
        servers: dict[str, tuple[Process, int]] = {"ours": (ours, ours.nacos_port)}
        if program := shutil.which("rnacos"):
            servers["peer"] = await start_peer(cluster, program, stack)
        for _, port in servers.values():
            async with Nacos(port, accessToken=token) as nacos:
                for number in range(SIZE):
                    await nacos.call(
                        "POST", "/instance", None, metadata=LASTING, **instance(number)
                    )
        await asyncio.sleep(20)

        def path(route: str, params: dict[str, str]) -> str:
            return f"/nacos/v1/ns/instance/{route}?{urlencode(params | {'accessToken': token})}"

        beats = [request("PUT", path("beat", instance(number))) for number in range(SIZE)]
        services = (instance(number)["serviceName"] for number in range(0, SIZE, PER_SERVICE))
        lists = [
            request("GET", path("list", {"serviceName": name, "healthyOnly": "false"}))
            for name in services
        ]
        for name, sent, size in (("A light beat", beats, 64), ("A list of 50", lists, 19_000)):
            all_three = servers | {"bare": await bare(cluster, "low", stack, b" " * size)}
            cost = await compare(
                {who: Contender(*server, sent) for who, server in all_three.items()}
            )
            peer, ratio = (
                (f"{cost['peer']:.0f}", f"{cost['ours'] / cost['peer']:.2f}x")
                if program
                else ("", "")
            )
            print(
                f"| {name} | {peer} | {cost['ours']:.0f} | {ratio} | {cost['bare']:.0f} |",
                flush=True,
            )
        for _, port in servers.values():
            async with Nacos(port, accessToken=token) as nacos:
                listed = await nacos.hosts(serviceName="app-0", healthyOnly="true")
                assert len(listed) == PER_SERVICE, "the lists that were timed were not full"


async def pushes(ours: Pulsegate, token: str) -> None:
    print("\n| Over gRPC | Result |\n|---|---|")
    before = ours.megabytes
    async with contextlib.AsyncExitStack() as stack:

        async def subscriber(service: str) -> Channel:
            channel = await stack.enter_async_context(Channel(ours.nacos_port, token))
            await channel.call("SubscribeServiceRequest", subscribe=True, serviceName=service)
            await channel.pushes.get()
            return channel

        channels = [await subscriber("orders") for _ in range(SUBSCRIBERS)]
        provider = await stack.enter_async_context(Channel(ours.nacos_port, token))
        delays = []
        for number in range(20):
            await asyncio.sleep(0.5)
            started = time.monotonic()
            await provider.register(address := f"203.0.113.{number}")
            for channel in channels:
                await channel.is_pushed({address: True})
            delays.append(1000 * (time.monotonic() - started))
        result = f"median {median(delays):.0f} ms, worst {max(delays):.0f} ms"
        print(f"| From a change until {SUBSCRIBERS:,} subscribers have it | {result} |", flush=True)

        channels += [await subscriber(f"idle-{n % 100}") for n in range(CONNECTIONS - SUBSCRIBERS)]
        cpu = ours.cpu_seconds
        await asyncio.sleep(10)
        assert not any(channel.ended.is_set() for channel in channels)
        result = (
            f"{ours.megabytes:.0f} MB, up from {before:.0f}; "
            f"{(ours.cpu_seconds - cpu) / 10:.0%} of a core when idle"
        )
        print(f"| With {CONNECTIONS:,} open connections | {result} |", flush=True)


async def main(cluster: Cluster) -> None:
    await install_crds(cluster)
    ns = await Namespace.create(cluster)
    await ns.add_login("login", "bench", "a password of some length")
    await install_chart(ns, writeRate=1000)
    ours = await Pulsegate.from_release(ns)
    try:
        await ours.ready()
        async with Nacos(ours.nacos_port) as nacos:
            token = (await nacos.log_in("bench", "a password of some length")).body["accessToken"]
        await requests(cluster, ours, token)
        await pushes(ours, token)
    finally:
        ours.stop()


if __name__ == "__main__":
    allow_many_files()
    with running_cluster() as cluster:
        asyncio.run(main(cluster))
