"""docs/migration.md, played with two real Eureka servers and Spring applications under calls."""

import asyncio
import contextlib
import itertools
import re
import signal
import sys
from collections import Counter

import aiohttp

from sandbox.eureka import Eureka
from sandbox.java import SMALL_JVM, SpringApp, spring_client, start_eureka
from sandbox.namespace import Namespace
from sandbox.process import free_port, until
from sandbox.replicas import running_replicas
from sandbox.server import install_chart

INTERVAL, LEASE = 2, 8
# Eureka preserves any fleet under 13 after one crash, so these make up the numbers.
EXTRAS = [f"extra-{number}" for number in range(30)]
CALLS_PER_SECOND = 10


class Migration:
    def __init__(self, own: Namespace, shop: Namespace) -> None:
        self.calls = Counter[str]()
        # By step, what `pulsegate compare` said.
        self.comparisons: dict[str, tuple[int, str]] = {}
        # Each time that Eureka's page was read: its renewals in the last minute, and its threshold.
        self.renewals: list[tuple[int, int]] = []
        self._own, self._shop = own, shop
        self._folder = own.cluster.folder
        self._cleanup = contextlib.AsyncExitStack()
        self._callers: list[SpringApp] = []
        self._homes: dict[str, Eureka] = {}
        self._hurried = True

    async def play(self) -> None:
        async with self._cleanup, asyncio.TaskGroup() as tasks:
            self._session = await self._cleanup.enter_async_context(aiohttp.ClientSession())
            old = await self._start_eureka()
            background = [tasks.create_task(self._keep_beating(name)) for name in EXTRAS]
            first, second, old_caller = await asyncio.gather(
                *(self._start(name, old) for name in ("orders-1", "orders-2", "caller-old"))
            )
            await self._add_caller(old_caller, "orders-1", "orders-2")
            background.append(tasks.create_task(self._keep_calling()))
            await until(self._out_of_preservation, timeout=200)
            self._hurried = False
            background.append(tasks.create_task(self._watch_renewals()))

            new = await self._join()
            await self._compare("joined")
            caller, worker = await asyncio.gather(
                self._start("caller-new", new), self._start("worker-1", new)
            )
            await self._add_caller(caller, "orders-1", "orders-2")
            self._homes = dict.fromkeys(EXTRAS, await self._client(new))
            moved_at = asyncio.get_running_loop().time()
            first = await self._move(first, "orders-1", old, new)
            second = await self._move(second, "orders-2", old, new)
            first = await self._move(first, "orders-1", new, old)
            await self._compare("moved back")
            first = await self._move(first, "orders-1", old, new)

            self._callers.remove(old_caller)
            await asyncio.sleep(1)
            for app in (old_caller, worker):
                app.stop()
            await self._gone_everywhere({"caller-old", "worker-1"}, new)
            # Eureka counts by the minute. One whole minute must be of beats that came through us.
            await asyncio.sleep(moved_at + 122 - asyncio.get_running_loop().time())
            await self._compare("moved")
            background.pop().cancel()
            for server in self.servers:
                server.stop()
            await asyncio.sleep(2 * LEASE)
            await self._callers_know("orders-1", "orders-2")
            for task in background:
                task.cancel()

    async def _start_eureka(self) -> str:
        places = [(f"127.0.10.{number}", free_port()) for number in (1, 2)]
        self._urls = [f"http://{host}:{port}/eureka/" for host, port in places]
        self._config = self._folder / f"{self._own.name}.properties"
        self._list_peers(*self._urls)
        self.servers = []
        for host, port in places:
            properties: dict[str, object] = {
                "server.address": host,
                "server.port": port,
                "spring.application.name": "eureka",
                "spring.config.additional-location": self._config,
                "management.endpoints.web.exposure.include": "refresh",
                "eureka.instance.hostname": host,
                "eureka.instance.ip-address": host,
                "eureka.instance.lease-renewal-interval-in-seconds": INTERVAL,
                "eureka.server.expected-client-renewal-interval-seconds": INTERVAL,
                "eureka.server.eviction-interval-timer-in-ms": 1000,
                "eureka.server.use-read-only-response-cache": "false",
                "eureka.server.registry-sync-retry-wait-ms": 100,
            }
            self.servers.append(start_eureka(self._folder, properties, alone=False))
            self._cleanup.callback(self.servers[-1].stop)
        for server in self.servers:
            await server.answers("/eureka/apps")
        clients = [await self._client(url) for url in self._urls]
        self._homes = dict(zip(EXTRAS, itertools.cycle(clients)))
        return ",".join(self._urls)

    def _list_peers(self, *urls: str) -> None:
        self._config.write_text(f"eureka.client.service-url.defaultZone={','.join(urls)}\n")

    async def _join(self) -> str:
        own, shop = self._own, self._shop
        await own.add_login("eureka", "eureka", "peer-secret")
        await own.kubectl("label", "secret", "eureka", "pulsegate.dev/replication=true")
        await shop.add_login("apps", "apps", "app-secret")
        both = [own.name, shop.name]
        await install_chart(
            own,
            namespaces=both,
            credentialNamespaces=both,
            share=[both],
            eureka={"peers": self._urls},
        )
        self.replicas = await self._cleanup.enter_async_context(running_replicas(own, 2))
        # The harder way: all that comes in goes through the follower.
        self._port = (await self.replicas.follower()).process.port
        self._list_peers(*self._urls, f"http://eureka:peer-secret@127.0.0.1:{self._port}/eureka/")
        for server in self.servers:
            await self._session.post(
                f"{server.url}/actuator/refresh", json={}, raise_for_status=True
            )
        return f"http://apps:app-secret@127.0.0.1:{self._port}/eureka/"

    async def _start(self, name: str, registry: str) -> SpringApp:
        properties: dict[str, object] = {
            "spring.application.name": name.partition("-")[0],
            "spring.cloud.loadbalancer.cache.enabled": "false",
            "eureka.client.service-url.defaultZone": registry,
            "eureka.client.registry-fetch-interval-seconds": 1,
            "eureka.instance.instance-id": name,
            "eureka.instance.lease-renewal-interval-in-seconds": INTERVAL,
            "eureka.instance.lease-expiration-duration-in-seconds": LEASE,
        }
        app = SpringApp(spring_client("4.2.0"), self._folder, properties, *SMALL_JVM)
        self._cleanup.callback(app.stop)
        await app.answers("/name")
        return app

    async def _move(self, app: SpringApp, name: str, source: str, target: str) -> SpringApp:
        """Drain it, and start it again under the same id."""
        other = ({"orders-1", "orders-2"} - {name}).pop()
        await (await self._client(source)).on("PUT", name, "/status?value=OUT_OF_SERVICE")
        await self._callers_know(other)
        await asyncio.sleep(1)
        await asyncio.to_thread(app.stop, signal.SIGTERM)
        app = await self._start(name, target)
        await self._callers_know(name, other)
        return app

    async def _client(self, registry: str) -> Eureka:
        client = Eureka(registry.partition(",")[0].rstrip("/"))
        return await self._cleanup.enter_async_context(client)

    async def _add_caller(self, caller: SpringApp, *names: str) -> None:
        await until(lambda: self._knows(caller, names))
        self._callers.append(caller)

    async def _callers_know(self, *names: str) -> None:
        for caller in self._callers:
            await until(lambda caller=caller: self._knows(caller, names))  # type: ignore[misc]

    async def _knows(self, caller: SpringApp, names: tuple[str, ...]) -> bool:
        async with self._session.get(f"{caller.url}/instances/orders") as response:
            return set(await response.json()) == set(names)

    async def _gone_everywhere(self, names: set[str], new: str) -> None:
        clients = [await self._client(url) for url in (new, *self._urls)]

        async def gone() -> bool:
            return not any([names & (await client.statuses()).keys() for client in clients])

        await until(gone)

    async def _keep_calling(self) -> None:
        while True:
            for caller in list(self._callers):
                async with self._session.get(f"{caller.url}/call/orders") as response:
                    good = response.ok and await response.text() == "orders"
                self.calls["succeeded" if good else "failed"] += 1
            await asyncio.sleep(1 / CALLS_PER_SECOND)

    async def _keep_beating(self, name: str) -> None:
        """Until the first minute is counted they beat faster, to make up for its late start."""
        lease = {"renewalIntervalInSecs": INTERVAL, "durationInSecs": LEASE}
        loop = asyncio.get_running_loop()
        while True:
            due = loop.time() + (INTERVAL / 2 if self._hurried else INTERVAL)
            if (await self._homes[name].on("PUT", name, app="EXTRA")).status == 404:
                await self._homes[name].register(name, "EXTRA", leaseInfo=lease)
            await asyncio.sleep(due - loop.time())

    async def _read_renewals(self) -> list[tuple[int, int]]:
        found = []
        for server in self.servers:
            async with self._session.get(server.url, headers={"Accept": "text/html"}) as response:
                page = (await response.text()).replace(",", "")
            renewals, threshold = (
                int(re.findall(rf"{label}</td>\s*<td>(\d+)", page)[0])
                for label in (r"Renews \(last min\)", "Renews threshold")
            )
            found.append((renewals, threshold))
        return found

    async def _out_of_preservation(self) -> bool:
        await asyncio.sleep(1)
        return all(renewals > threshold for renewals, threshold in await self._read_renewals())

    async def _watch_renewals(self) -> None:
        while True:
            self.renewals += await self._read_renewals()
            await asyncio.sleep(2)

    async def _compare(self, step: str) -> None:
        command = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "pulsegate", "compare", f"--eureka={','.join(self._urls)}"),
            *(f"--server=127.0.0.1:{self._port}", "--username=eureka"),
            env={"PULSEGATE_PASSWORD": "peer-secret"},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await command.communicate())[0].decode()
        self.comparisons[step] = (await command.wait(), output)
