"""Production traffic for a set of replicas, and a count of each promise that they break."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter
from typing import Any, NamedTuple

import aiohttp
import grpc
import orjson

from pulsegate.registry.names import object_name
from sandbox.fleet import Answer
from sandbox.nacos import Channel
from sandbox.process import until
from sandbox.replicas import Member, ReplicaSet

INTERVAL = 3
PODS = 20
GRPC_CLIENTS = 20
# It outlasts any drill without a beat, so nothing but replication can keep it.
LASTING = {"intervalSeconds": 3600}


class Tally(NamedTuple):
    unlisted: int = 0
    flipped: int = 0
    lost: int = 0
    brought_back: int = 0


class Traffic:
    """Each request goes to the next replica, and on to the one after if that does not answer."""

    def __init__(
        self, replicas: ReplicaSet, session: aiohttp.ClientSession, size: int, nacos_token: str
    ) -> None:
        self._nacos_token = nacos_token
        self.live = {f"i{number}" for number in range(size)}
        self.unreachable: Member | None = None
        self.counts = Counter[str]()
        self._replicas = replicas
        self._ns = replicas.ns
        self._session = session
        self._turn = itertools.count()
        self._random = random.Random(0)
        self._serial = itertools.count(1)
        self.changing = asyncio.Lock()
        # What has been confirmed: each name's revision and since when, and who is overridden.
        self.registered: dict[str, tuple[int, float]] = {}
        self.overridden: set[str] = set()
        self.deregistered: set[str] = set()
        self._unlisted: set[str] = set()
        self._brought_back: set[str] = set()
        self._pod_writes = 0

    async def start(self, tasks: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        # Self-preservation would hide it if we lost many beats at once.
        policy = {"spec": {"selfPreservation": {"enabled": False}}, "metadata": {"name": "default"}}
        kind = {"apiVersion": "pulsegate.dev/v1alpha1", "kind": "ServiceRegistry"}
        await self._ns.cluster.call("POST", self._ns.registries, kind | policy)
        running = []
        for number, name in enumerate(sorted(self.live)):
            spec: dict[str, Any] = {"service": "orders", "lease": {"intervalSeconds": INTERVAL}}
            if number < PODS:
                await self._ns.add_pod(name)
                spec["podRef"] = {"name": name}
            await self._insist("PUT", f"/instances/{name}", json=spec)
            running.append(tasks.create_task(self._beat(name)))
        for number in range(GRPC_CLIENTS):
            self.live.add(object_name("orders", f"203.0.113.{100 + number}:8080"))
            running.append(tasks.create_task(self._stay_connected(f"203.0.113.{100 + number}")))
        await self._ns.all_healthy(len(self.live))
        for name in sorted(self.live)[:PODS]:
            while (await self._ns.gate(name)).get("status") != "True":
                await asyncio.sleep(0.05)
        self._pod_writes = self._count_pod_writes()
        running += [tasks.create_task(self._observe(each)) for each in self._replicas.members]
        return [*running, tasks.create_task(self._keep_changing())]

    async def add_corpse(self) -> str:
        """An instance that never beats."""
        name = f"dead-{next(self._serial)}"
        spec = {"service": "dead", "lease": {"intervalSeconds": 0.5, "evictAfterSeconds": 1.5}}
        await self._insist("PUT", f"/instances/{name}", json=spec)
        return name

    async def is_gone(self, name: str) -> bool:
        answers = [await self._ask(m, "GET", f"/instances/{name}") for m in self._replicas.members]
        return all(answer.status == 404 for answer in answers) and not await self._ns.instance(name)

    async def beat_the_changed_once(self) -> None:
        """As their clients would. Whoever is told to registers again."""
        async with self.changing:
            for name, (revision, _) in list(self.registered.items()):
                path = f"/instances/{name}/heartbeat?revision={revision}"
                if (await self._insist("PUT", path)).status == 404:
                    await self._register(name)

    async def tally(self, patience: float = 30) -> Tally:
        """What has gone wrong since the last tally, once all could agree. Hold `changing`."""
        with contextlib.suppress(TimeoutError):
            await until(self._all_agree, timeout=patience)
        wrong = await self._disagreements()
        pod_writes = self._count_pod_writes()
        tally = Tally(
            len(self._unlisted),
            pod_writes - self._pod_writes,
            len(wrong - self.deregistered),
            len(self._brought_back | (wrong & self.deregistered)),
        )
        self._unlisted, self._brought_back, self._pod_writes = set(), set(), pod_writes
        return tally

    # Clients.

    async def _ask(self, member: Member, method: str, path: str, **options: Any) -> Answer:
        root = "/namespaces" if path.startswith("/eureka") else "/v1/namespaces"
        url = f"{member.process.url}{root}/{self._ns.name}{path}"
        limit = aiohttp.ClientTimeout(1 if "heartbeat" in path else 2)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.request(method, url, timeout=limit, **options) as response:
                return Answer(response.status, orjson.loads(await response.read() or b"null"))
        return Answer(503, None)

    async def _call(self, method: str, path: str, **options: Any) -> Answer:
        members, first = self._replicas.members, next(self._turn)
        for step in range(len(members)):
            member = members[(first + step) % len(members)]
            if member is not self.unreachable:
                answer = await self._ask(member, method, path, **options)
                if answer.status != 503:
                    return answer
        return Answer(503, None)

    async def _insist(self, method: str, path: str, **options: Any) -> Answer:
        while (answer := await self._call(method, path, **options)).status == 503:
            self.counts["refused"] += 1
            await asyncio.sleep(0.2)
        return answer

    async def _beat(self, name: str) -> None:
        await asyncio.sleep(self._random.uniform(0, INTERVAL))
        while True:
            if (await self._insist("PUT", f"/instances/{name}/heartbeat")).status != 200:
                self._unlisted.add(name)
            self.counts["beats"] += 1
            await asyncio.sleep(INTERVAL)

    async def _stay_connected(self, address: str) -> None:
        """As Nacos's clients do: on a failure, open another connection and then close the old."""
        old = None
        for member in itertools.cycle(self._random.sample(self._replicas.members, 3)):
            channel = Channel(member.process.nacos_port, self._nacos_token)
            with contextlib.suppress(
                grpc.RpcError, TimeoutError, asyncio.InvalidStateError, ConnectionError
            ):
                async with asyncio.timeout(2):
                    works = (
                        member is not self.unreachable
                        and (await (await channel.open()).register(address))["success"]
                    )
                if works:
                    if old:
                        await old.close()
                    old = channel
                while works and member is not self.unreachable and not channel.ended.is_set():
                    await asyncio.sleep(1)
                    works = (await channel.call("HealthCheckRequest"))["success"]
            if channel is not old:
                await channel.close()
            await asyncio.sleep(0.2)

    async def _keep_changing(self) -> None:
        while True:
            await asyncio.sleep(0.05)
            async with self.changing:
                old = [n for n, (_, at) in self.registered.items() if time.monotonic() - at > 5]
                name = self._random.choice(old) if old else ""
                match self._random.randrange(len(old) + 20):
                    case choice if choice < 15 or not name:
                        await self._register(f"c{next(self._serial)}")
                    case choice if choice < 18:
                        await self._register(name)
                    case choice if choice < 21:
                        await self._override(name)
                    case _:
                        await self._deregister(name)
            self.counts["changes"] += 1

    async def _register(self, name: str) -> None:
        revision = next(self._serial)
        spec = {"service": "churn", "lease": LASTING, "revision": revision}
        spec["metadata"] = {"revision": str(revision)}
        assert (await self._insist("PUT", f"/instances/{name}", json=spec)).status == 200
        self.registered[name] = (revision, time.monotonic())

    async def _deregister(self, name: str) -> None:
        await self._insist("DELETE", f"/instances/{name}")
        del self.registered[name]
        self.overridden.discard(name)
        self.deregistered.add(name)

    async def _override(self, name: str) -> None:
        path = f"/eureka/apps/CHURN/{name}/status?value=OUT_OF_SERVICE"
        if (await self._call("PUT", path)).status == 200:
            self.overridden.add(name)
            self.counts["overrides"] += 1
        else:
            # It is refused while it cannot be stored, and after a timeout nobody can tell.
            await self._deregister(name)

    # Callers.

    async def _listed(self, member: Member, service: str) -> dict[str, Any] | None:
        answer = await self._ask(member, "GET", f"/services/{service}")
        return {i["name"]: i for i in answer.body["instances"]} if answer.status == 200 else None

    async def _observe(self, member: Member) -> None:
        seen_gone = set[str]()
        while True:
            await asyncio.sleep(0.2)
            deregistered = set(self.deregistered)
            if (listed := await self._listed(member, "orders")) is not None:
                self._unlisted |= self.live - listed.keys()
                self.counts["reads"] += 1
            if (listed := await self._listed(member, "churn")) is not None:
                self._brought_back |= seen_gone & listed.keys()
                seen_gone = deregistered - listed.keys()

    async def _all_agree(self) -> bool:
        return not await self._disagreements()

    async def _disagreements(self) -> set[str]:
        """The names on which a replica or the API server differs from what was confirmed."""
        confirmed = {name: str(revision) for name, (revision, _) in self.registered.items()}
        stored = await self._ns.find(f"{self._ns.instances}?fieldSelector=spec.service=churn")
        specs = {item["metadata"]["name"]: item["spec"] for item in stored["items"]}
        wrong = {name for name, spec in specs.items() if "override" in spec} ^ self.overridden
        wrong |= _differing(specs, confirmed)
        ready = {name: r for name, r in confirmed.items() if name not in self.overridden}
        for member in self._replicas.members:
            wrong |= _differing(await self._listed(member, "churn") or {}, ready)
        return wrong

    def _count_pod_writes(self) -> int:
        writes = self._ns.cluster.writes(self._ns.name)
        return sum(write["objectRef"]["resource"] == "pods" for write in writes)


def _differing(records: dict[str, Any], revisions: dict[str, str]) -> set[str]:
    found = {name: record["metadata"]["revision"] for name, record in records.items()}
    return {name for name, _ in found.items() ^ revisions.items()}
