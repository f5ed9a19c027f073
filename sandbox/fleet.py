"""Many clients of the own API, in one process."""

import asyncio
import contextlib
import random
import time
from typing import Any, NamedTuple, Self

import aiohttp
import orjson


class Answer(NamedTuple):
    status: int
    body: Any


def session_from(
    source: str | None, headers: dict[str, str] | None = None
) -> aiohttp.ClientSession:
    """To call as a pod, give the pod a loopback address, and call from that."""
    connector = aiohttp.TCPConnector(local_addr=(source, 0) if source else None)
    return aiohttp.ClientSession(headers=headers, connector=connector)


class Fleet:
    def __init__(
        self,
        url: str,
        namespace: str,
        headers: dict[str, str] | None = None,
        source: str | None = None,
    ) -> None:
        self.base = f"{url}/v1/namespaces/{namespace}"
        self.session = session_from(source, headers)
        self._beating: dict[str, asyncio.Task[None]] = {}
        # When each instance's last beat was accepted, on the monotonic clock.
        self.last_beat: dict[str, float] = {}
        # For instances that have a credential of their own.
        self.headers: dict[str, dict[str, str]] = {}
        # Who was told that the registry does not know them.
        self.forgotten: list[str] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.silence(*self._beating)
        await self.session.close()

    async def call(self, method: str, path: str, **options: Any) -> Answer:
        async with self.session.request(method, self.base + path, **options) as response:
            return Answer(response.status, orjson.loads(await response.read() or b"null"))

    async def register(self, name: str, **spec: Any) -> Answer:
        return await self._renew(name, f"/instances/{name}", json={"service": "orders", **spec})

    async def beat(self, name: str) -> Answer:
        return await self._renew(name, f"/instances/{name}/heartbeat")

    async def deregister(self, name: str) -> Answer:
        return await self.call("DELETE", f"/instances/{name}")

    async def discover(self, service: str = "orders") -> set[str]:
        answer = await self.call("GET", f"/services/{service}")
        return {instance["name"] for instance in answer.body["instances"]}

    def watch(self, service: str = "orders") -> Any:
        return self.session.get(f"{self.base}/services/{service}?watch=true")

    async def join(self, name: str, interval: float, **spec: Any) -> None:
        """Register, and beat from then on."""
        lease = {"intervalSeconds": interval} | spec.pop("lease", {})
        answer = await self.register(name, lease=lease, **spec)
        if answer.status != 200:
            raise RuntimeError(f"{name} could not register: {answer}")
        self.keep_beating(name, interval)

    def keep_beating(self, name: str, interval: float) -> None:
        self._beating[name] = asyncio.create_task(self._beat_for_ever(name, interval))

    def silence(self, *names: str) -> None:
        for name in names:
            self._beating.pop(name).cancel()

    async def _beat_for_ever(self, name: str, interval: float) -> None:
        await asyncio.sleep(random.Random(name).uniform(0, interval))
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                if (await self.beat(name)).status == 404:
                    self.forgotten.append(name)
            await asyncio.sleep(interval)

    async def _renew(self, name: str, path: str, **options: Any) -> Answer:
        answer = await self.call("PUT", path, headers=self.headers.get(name), **options)
        if answer.status == 200:
            self.last_beat[name] = time.monotonic()
        return answer
