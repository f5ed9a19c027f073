"""Server CPU for each operation, in fleets of each size and shape."""

import asyncio
import contextlib
import itertools
import json
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import aiohttp

from benchmarks.eureka import AS_JAVA, instance
from benchmarks.load import SERIAL, Contender, compare, request
from pulsegate.protocols.nacos.records import INTERVAL
from pulsegate.registry.names import object_name
from sandbox.cluster import Cluster, running_cluster
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart, install_crds, make_certificate

MOST_REQUESTS = 5000


class Shape(NamedTuple):
    size: int = 5000
    per_service: int = 50
    namespaces: int = 1
    metadata: int = 0
    tls: bool = False
    reconnects: bool = False
    replaced_per_minute: float = 0
    preserved: int = 0


SHAPES = {
    "50": Shape(50),
    "5,000": Shape(),
    "50,000": Shape(50_000),
    "One service": Shape(2000, per_service=2000),
    "Services of one": Shape(per_service=1),
    "200 namespaces": Shape(namespaces=200),
    "Metadata": Shape(metadata=40),
    "TLS": Shape(tls=True),
    "Reconnecting": Shape(reconnects=True),
    "Churn": Shape(replaced_per_minute=0.1),
    "Half preserved": Shape(2500, preserved=2500),
}


class Stage:
    """A server with a fleet of one shape, and each request about its instance of a given number."""

    def __init__(
        self, shape: Shape, server: Pulsegate, homes: list[str], login: dict[str, str]
    ) -> None:
        self.shape, self.server, self.homes = shape, server, homes
        self._headers = login | AS_JAVA | ({"Connection": "close"} if shape.reconnects else {})

    def record(self, number: int, **fields: Any) -> dict[str, Any]:
        app = f"APP-{number // self.shape.per_service}"
        metadata = {f"key-{n}": f"{number * n:x} " * 50 for n in range(self.shape.metadata)}
        address = f"2001:db8::{number + 1:x}"
        return instance(number, app=app, vipAddress=app, ipAddr=address, metadata=metadata) | fields

    def home(self, number: int) -> str:
        return self.homes[number % len(self.homes)]

    def http(self, method: str, path: str, body: object = None, **headers: str) -> str:
        return request(method, path, self._headers | headers, json.dumps(body) if body else "")

    def eureka(self, number: int, path: str) -> str:
        return f"/namespaces/{self.home(number)}/eureka{path.format_map(self.record(number))}"

    def own(self, number: int, path: str) -> str:
        each = self.record(number)
        name = object_name(each["app"].lower(), each["instanceId"])
        return path.format(ns=self.home(number), name=name, app=each["app"])

    def change(self, number: int) -> str:
        changed = self.record(number, lastDirtyTimestamp=SERIAL)
        changed["metadata"]["serial"] = SERIAL
        return self.http("POST", self.eureka(number, "/apps/{app}"), {"instance": changed})

    def nacos(self, method: str, number: int, path: str, more: str = "") -> str:
        query = "serviceName={app}&ip={ipAddr}&port=8080".format_map(self.record(number))
        return self.http(
            method, f"/nacos/v1/ns{path}?{query}&username=nacos&password=password{more}"
        )

    def batch(self) -> str:
        copies = (self.record(n, app="COPY", lastDirtyTimestamp=SERIAL) for n in range(250))
        head = {"action": "Register", "appName": "COPY"}
        items = [head | {"id": each["instanceId"], "instanceInfo": each} for each in copies]
        return self.http("POST", "/eureka/peerreplication/batch", {"replicationList": items})

    async def register(self, session: aiohttp.ClientSession, number: int, **fields: Any) -> None:
        url, body = (
            self.server.url + self.eureka(number, "/apps/{app}"),
            self.record(number, **fields),
        )
        (await session.post(url, json={"instance": body}, headers=self._headers)).release()

    async def churn(self, session: aiohttp.ClientSession) -> None:
        """Those that come and go lie beyond the ones that are asked about."""
        per_minute = round(self.shape.size * self.shape.replaced_per_minute)
        for number in itertools.count(self.shape.size):
            await self.register(session, number)
            if number >= self.shape.size + 50:
                path = self.eureka(number - 50, "/apps/{app}/{instanceId}")
                (await session.delete(self.server.url + path, headers=self._headers)).release()
            await asyncio.sleep(60 / per_minute)


_INSTANCE, _SERVICE = "/v1/namespaces/{ns}/instances/{name}", "/v1/namespaces/{ns}/services/{app}"
_XML = {"Accept": "application/xml"}
_NEW = {"service": "new", "address": "203.0.113.1", "lease": {"intervalSeconds": 600}}

# The requests that make one operation on the instance with some number.
OPERATIONS: dict[str, Callable[[Stage, int], list[str]]] = {
    "Heartbeat": lambda s, n: [s.http("PUT", s.own(n, _INSTANCE + "/heartbeat"))],
    "Discover a service": lambda s, n: [s.http("GET", s.own(n, _SERVICE))],
    "Register and deregister": lambda s, n: [
        s.http("PUT", s.own(n, _INSTANCE + "-new"), _NEW),
        s.http("DELETE", s.own(n, _INSTANCE + "-new")),
    ],
    "Eureka: heartbeat": lambda s, n: [
        s.http(
            "PUT", s.eureka(n, "/apps/{app}/{instanceId}?lastDirtyTimestamp={lastDirtyTimestamp}")
        )
    ],
    "Eureka: one app": lambda s, n: [s.http("GET", s.eureka(n, "/apps/{app}"))],
    "Eureka: one id": lambda s, n: [s.http("GET", s.eureka(n, "/instances/{instanceId}"))],
    "Eureka: all": lambda s, n: [s.http("GET", s.eureka(n, "/apps"))],
    "Eureka: all, XML": lambda s, n: [s.http("GET", s.eureka(n, "/apps"), **_XML)],
    "Nacos: list": lambda s, n: [s.nacos("GET", n, "/instance/list")],
    "Nacos: one instance": lambda s, n: [s.nacos("GET", n, "/instance")],
    "Nacos: services": lambda s, n: [s.nacos("GET", n, "/service/list")],
    "Dashboard: overview": lambda s, n: [s.http("GET", "/")],
    "Dashboard: search": lambda s, n: [s.http("GET", f"/?q=pod-{n % 10}")],
    "Dashboard: instance": lambda s, n: [
        s.http("GET", s.own(n, "/?namespace={ns}&instance={name}"))
    ],
    "Metrics": lambda s, n: [s.http("GET", "/metrics")],
    "A change, with all these readers": lambda s, n: [s.change(n)],
    "A change, then its service": lambda s, n: [s.change(n), s.http("GET", s.own(n, _SERVICE))],
    "A change, then its app": lambda s, n: [s.change(n), s.http("GET", s.eureka(n, "/apps/{app}"))],
    "A change, then all": lambda s, n: [s.change(n), s.http("GET", s.eureka(n, "/apps"))],
    "A change, then the delta": lambda s, n: [
        s.change(n),
        s.http("GET", s.eureka(n, "/apps/delta")),
    ],
    # Last, as they add instances.
    "A peer's batch of 250 records": lambda s, n: [] if n else [s.batch()],
    "A change, then Nacos's list": lambda s, n: [
        s.nacos(
            "POST",
            n - n % s.shape.per_service,
            "/instance",
            f"&metadata=serial={SERIAL},{INTERVAL}=3600000",
        ),
        s.nacos("GET", n, "/instance/list"),
    ],
}


async def stage(cluster: Cluster, shape: Shape, stack: contextlib.AsyncExitStack) -> Stage:
    homes = [await Namespace.create(cluster) for _ in range(shape.namespaces)]
    names, ns = [home.name for home in homes], homes[0]
    for home in homes:
        login = await home.add_login("login", "bench", "a password of some length")
    await ns.kubectl("label", "secret", "login", "pulsegate.dev/replication=true")
    await ns.add_login("nacos", "nacos", "password")
    # Storing is measured elsewhere. Here it gets one write a second.
    await install_chart(ns, namespaces=names, credentialNamespaces=names, share=["*"], writeRate=1)
    flags = [f"--tls-dir={await make_certificate(cluster, cluster.folder / ns.name)}"] * shape.tls
    server = await Pulsegate.from_release(ns, *flags)
    stack.callback(server.stop)
    await server.ready()
    staged = Stage(shape, server, names, login)
    connector = aiohttp.TCPConnector(ssl=False)
    session = await stack.enter_async_context(
        aiohttp.ClientSession(connector=connector, raise_for_status=True)
    )
    for number in range(shape.size):
        await staged.register(session, number)
    for number in range(shape.size, shape.size + shape.preserved):
        await staged.register(
            session, number, leaseInfo={"renewalIntervalInSecs": 1, "durationInSecs": 3}
        )
    if shape.replaced_per_minute:
        stack.callback(asyncio.create_task(staged.churn(session)).cancel)
    return staged


def contender(staged: Stage, name: str) -> tuple[Contender, int]:
    shape, server = staged.shape, staged.server
    numbers = range(0, shape.size, max(1, shape.size // MOST_REQUESTS))
    operations = [OPERATIONS[name](staged, number) for number in numbers]
    port = server.nacos_port if "/nacos/" in operations[0][0] else server.port
    steps, scheme = len(operations[0]), server.url.partition(":")[0]
    # One after another, where the order matters or an answer is large or slow.
    single = steps > 1 or any(word in name for word in ("all", "Dashboard", "Metrics", "batch"))
    requests = list(itertools.chain(*operations))
    return Contender(server, port, requests, 1 if single else 16, 1, scheme), steps


async def main(cluster: Cluster, words: list[str]) -> None:
    await install_crds(cluster)
    shapes = {name: shape for name, shape in SHAPES.items() if name in words} or SHAPES
    async with contextlib.AsyncExitStack() as stack:
        stages = {name: await stage(cluster, shape, stack) for name, shape in shapes.items()}
        print("| µs |", " | ".join(stages), "|\n" + "|---" * (1 + len(stages)) + "|")
        for name in [name for name in OPERATIONS if name in words] or OPERATIONS:
            both = {shape: contender(each, name) for shape, each in stages.items()}
            costs = await compare({shape: each[0] for shape, each in both.items()}, 2, 1)
            cells = (f"{float(f'{costs[shape] * both[shape][1]:.2g}'):,.0f}" for shape in stages)
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with running_cluster() as cluster:
        asyncio.run(main(cluster, sys.argv[1:]))
