"""Replaces Spring providers one at a time under steady calls, as a Deployment would."""

import asyncio
import contextlib
import signal
from collections import Counter
from pathlib import Path

import aiohttp

from sandbox.java import SMALL_JVM, SpringApp
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.wire import Wire

PROVIDERS = 2
# The recipe of docs/pods.md.
FETCH_SECONDS = 5
PRE_STOP_SECONDS = 10
CALLS_PER_SECOND = 20


class Rollout:
    def __init__(self, ns: Namespace, jar: Path, port: int, *, gated: bool) -> None:
        """Without a gate it is Eureka on that port, which needs each app to give its address."""
        self.outcomes = Counter[str]()
        self._ns = ns
        self._jar = jar
        self._port = port
        self._gated = gated
        self._pods = 0
        self._cleanup = contextlib.ExitStack()

    async def play(self) -> None:
        with self._cleanup:
            names = [f"orders-old-{number}" for number in range(PROVIDERS)]
            caller, *old = await asyncio.gather(
                self._start("caller-0"), *(self._start(name) for name in names)
            )
            async with aiohttp.ClientSession() as session:

                async def knows_all() -> bool:
                    async with session.get(f"{caller.url}/instances/orders") as response:
                        return len(await response.json()) == PROVIDERS

                await until(knows_all, timeout=180)
                calling = asyncio.create_task(self._keep_calling(session, caller))
                stopping = []
                for number, (name, app) in enumerate(zip(names, old, strict=True)):
                    await self._start(f"orders-new-{number}")
                    stopping.append(asyncio.create_task(self._stop(name, app)))
                await asyncio.gather(*stopping)

                async def knows_only_the_new() -> bool:
                    async with session.get(f"{caller.url}/instances/orders") as response:
                        known = await response.json()
                    return len(known) == PROVIDERS and not known.keys() & set(names)

                await until(knows_only_the_new, timeout=180)
                await asyncio.sleep(1)
                calling.cancel()

    async def _start(self, pod: str) -> SpringApp:
        """Returns once the pod is Ready."""
        self._pods += 1
        ip = f"127.0.7.{self._pods}"
        await self._ns.add_pod(pod, ip, gated=self._gated, ready=False)
        # Java cannot be told which address to call from.
        network = Wire(self._port, source=ip)
        await network.open()
        self._cleanup.callback(network.close)
        properties = {
            "spring.application.name": pod.partition("-")[0],
            "server.address": ip,
            "server.shutdown": "graceful",
            "spring.cloud.loadbalancer.cache.enabled": "false",
            "eureka.client.service-url.defaultZone": f"{network.url}/eureka/",
            "eureka.client.registry-fetch-interval-seconds": FETCH_SECONDS,
            "eureka.instance.lease-renewal-interval-in-seconds": 5,
            "eureka.instance.lease-expiration-duration-in-seconds": 15,
            "eureka.instance.instance-id": pod,
            "eureka.instance.hostname": pod,
            "eureka.instance.ip-address": ip,
            "eureka.instance.prefer-ip-address": str(not self._gated).lower(),
        }
        app = SpringApp(self._jar, self._ns.cluster.folder, properties, *SMALL_JVM)
        self._cleanup.callback(app.stop)
        await app.answers("/name")
        await self._ns.set_pod_status(
            pod, conditions=[{"type": "ContainersReady", "status": "True"}]
        )

        async def gate_is_open() -> bool:
            return (await self._ns.gate(pod)).get("status") == "True"

        if self._gated:
            await until(gate_is_open)
        return app

    async def _stop(self, pod: str, app: SpringApp) -> None:
        await self._ns.delete_pod(pod, grace_seconds=45)
        await asyncio.sleep(PRE_STOP_SECONDS)
        await asyncio.to_thread(app.stop, signal.SIGTERM)
        await self._ns.delete_pod(pod)

    async def _keep_calling(self, session: aiohttp.ClientSession, caller: SpringApp) -> None:
        while True:
            async with session.get(f"{caller.url}/call/orders") as response:
                good = response.ok and await response.text() == "orders"
            self.outcomes["succeeded" if good else "failed"] += 1
            await asyncio.sleep(1 / CALLS_PER_SECOND)
