"""A namespace's ordinary life: instances beat, callers read, and gated pods are replaced."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.error import HTTPError

import aiohttp
import orjson

from sandbox.accidents.site import Site
from sandbox.fleet import Answer, session_from
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import Pulsegate
from sandbox.traffic import LASTING

LEASE = {"intervalSeconds": 1, "timeoutSeconds": 5}
INSTANCES_PER_KIND_OF_CALLER = 3
NO_ANSWER = Answer(0, None)


class Observations:
    def __init__(self) -> None:
        self.requests = 0
        # By what was asked, who asked, and the status: `read by address 503`.
        self.failures = Counter[str]()
        self.unlisted: set[str] = set()
        # The longest that a gate, a status or an override has taken.
        self.slowest = dict.fromkeys(("gate", "status", "override"), 0.0)


class Workload:
    """Each request goes to the next replica, and is not repeated at another if it fails."""

    def __init__(self, site: Site, ns: Namespace, network: str) -> None:
        """Its pods get addresses that start with `network`."""
        self.ns = ns
        self.seen = Observations()
        self.rolling = asyncio.Lock()
        self._site = site
        self._network = network
        self._alive: set[str] = set()
        self._turn = itertools.count()
        self._serial = itertools.count(1)
        self._cleanup = contextlib.AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, tasks: asyncio.TaskGroup, *, rolls: bool) -> None:
        token = {"Authorization": f"Bearer {await self.ns.token()}"}
        login = await self.ns.add_login("login", self.ns.name, "a password of some length")
        await self.ns.add_pod("pod", f"{self._network}.1")
        await self.switch_preservation_off()
        self._with_token = await self._session(None, token)
        callers = {
            "token": self._with_token,
            "login": await self._session(None, login),
            "address": await self._session(f"{self._network}.1"),
        }
        work = [self._roll()] if rolls else []
        for how, session in callers.items():
            await self._be_known(session)
            for number in range(INSTANCES_PER_KIND_OF_CALLER):
                spec = {"service": "orders", "lease": LEASE, "ports": [{"port": 8000 + number}]}
                self._alive.add(name := f"{how}-{number}")
                await self._insist("register", session, "PUT", f"/instances/{name}", json=spec)
                work.append(self._beat(how, session, name))
            work.append(self._read(how, session))
        self._tasks = [tasks.create_task(each) for each in work]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._cleanup.aclose()

    async def switch_preservation_off(self) -> None:
        """It would hide beats that pulsegate has lost."""
        head = {"apiVersion": "pulsegate.dev/v1alpha1", "kind": "ServiceRegistry"}
        body = {"metadata": {"name": "default"}, "spec": {"selfPreservation": {"enabled": False}}}
        await self.ns.kubectl("apply", "--server-side", "-f-", stdin=json.dumps(head | body))

    def take_observations(self) -> Observations:
        seen, self.seen = self.seen, Observations()
        return seen

    # A change for pulsegate to miss during an accident, and to have found after it.

    async def prepare_change(self) -> None:
        self._changed = name = f"change-{next(self._serial)}"
        await self.ns.add_pod(name, f"{self._network}.2")
        async with session_from(f"{self._network}.2") as pod:
            await self._be_known(pod)
            spec = {"service": "other", "lease": LASTING}
            await self._insist("register", pod, "PUT", f"/instances/in-{name}", json=spec)
        await until(lambda: self.ns.instance(f"in-{name}"))

    async def make_change(self) -> bool:
        """Delete a pod and declare an instance. False if the accident does not let us."""
        with contextlib.suppress(HTTPError):
            if await self.ns.find(f"{self.ns.core}/pods/{self._changed}"):
                await self.ns.delete_pod(self._changed)
            if not await self.ns.instance(self._changed):
                await self.ns.declare(self._changed, service="other")
            return True
        return False

    async def disagreement(self) -> str | None:
        """Between the cluster and any replica, if there is one."""
        phases = await self.ns.phases()
        stored = {name: phase for name, phase in phases.items() if not name.startswith("roll-")}
        expected = dict.fromkeys(self._alive, "Healthy") | {self._changed: "Pending"}
        if stored != expected:
            return f"stored: {sorted(stored.items() ^ expected.items(), key=str)[:5]}"
        if (await self.ns.gate("pod")).get("status") != "True":
            return "the gate is not open"
        async with session_from(f"{self._network}.2") as deleted_pod:
            for replica in self._site.serving:
                for session, path, status in (
                    (deleted_pod, "/services/orders", 401),
                    (self._with_token, f"/instances/in-{self._changed}", 404),
                    (self._with_token, f"/instances/{self._changed}", 200),
                ):
                    if (answer := await self._ask(replica, session, "GET", path)).status != status:
                        return f"{replica.url} answers {path} with {answer}"
        return None

    async def undo_change(self) -> None:
        await self.ns.cluster.call("DELETE", f"{self.ns.instances}/{self._changed}")

    # Clients.

    async def _beat(self, how: str, session: aiohttp.ClientSession, name: str) -> None:
        while True:
            await self._call(f"beat by {how}", session, "PUT", f"/instances/{name}/heartbeat")
            await asyncio.sleep(LEASE["intervalSeconds"])

    async def _read(self, how: str, session: aiohttp.ClientSession) -> None:
        while True:
            await asyncio.sleep(0.1)
            answer = await self._call(f"read by {how}", session, "GET", "/services/orders")
            if answer.status == 200:
                self.seen.unlisted |= self._alive - {i["name"] for i in answer.body["instances"]}

    async def _roll(self) -> None:
        for number in itertools.count():
            ip = f"{self._network}.{10 + number % 200}"
            async with self.rolling, session_from(ip) as pod:
                await self._replace_pod(f"roll-{number}", ip, pod)
            await asyncio.sleep(0.3)

    async def _replace_pod(self, name: str, ip: str, pod: aiohttp.ClientSession) -> None:
        ns, spec = self.ns, {"service": "rolled", "lease": LASTING}

        async def gate_is(status: str) -> bool:
            return (await ns.gate(name)).get("status") == status

        async def is_stored() -> bool:
            return "phase" in (await ns.instance(name)).get("status", {})

        async def is_gone() -> bool:
            return not await ns.instance(name)

        await ns.add_pod(name, ip)
        started = time.monotonic()
        await self._insist("register", pod, "PUT", f"/instances/{name}", json=spec)
        await self._time("gate", started, lambda: gate_is("True"))
        await self._time("status", started, is_stored)

        started, path = time.monotonic(), f"/eureka/apps/ROLLED/{name}/status?value=OUT_OF_SERVICE"
        await self._insist("override", self._with_token, "PUT", path)
        await self._time("override", started, lambda: gate_is("False"))

        started = time.monotonic()
        await ns.delete_pod(name)
        await self._time("status", started, is_gone)

    async def _time(self, what: str, started: float, done: Callable[[], Awaitable[bool]]) -> None:
        await until(done, timeout=180)
        self.seen.slowest[what] = max(self.seen.slowest[what], time.monotonic() - started)

    async def _session(
        self, source: str | None, headers: dict[str, str] | None = None
    ) -> aiohttp.ClientSession:
        return await self._cleanup.enter_async_context(session_from(source, headers))

    async def _be_known(self, session: aiohttp.ClientSession) -> None:
        async def everywhere() -> bool:
            asked = (self._ask(each, session, "GET", "/services/x") for each in self._site.serving)
            return all(answer.status == 200 for answer in await asyncio.gather(*asked))

        await until(everywhere)

    async def _insist(
        self, what: str, session: aiohttp.ClientSession, method: str, path: str, **options: Any
    ) -> None:
        while (await self._call(what, session, method, path, **options)).status != 200:
            await asyncio.sleep(0.3)

    async def _call(
        self, what: str, session: aiohttp.ClientSession, method: str, path: str, **options: Any
    ) -> Answer:
        serving = self._site.serving
        replica = serving[next(self._turn) % len(serving)]
        answer = await self._ask(replica, session, method, path, **options)
        self.seen.requests += 1
        if answer.status != 200:
            self.seen.failures[f"{what} {answer.status}"] += 1
        return answer

    async def _ask(
        self,
        replica: Pulsegate,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        **options: Any,
    ) -> Answer:
        root = "/namespaces" if path.startswith("/eureka") else "/v1/namespaces"
        url, limit = f"{replica.url}{root}/{self.ns.name}{path}", aiohttp.ClientTimeout(10)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with session.request(method, url, timeout=limit, **options) as response:
                return Answer(response.status, orjson.loads(await response.read() or b"null"))
        return NO_ANSWER
