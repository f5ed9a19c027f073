"""Asks after the instances that send no heartbeat: the leader connects to them."""

import asyncio
import contextlib
from collections.abc import Callable
from weakref import WeakValueDictionary

import aiohttp
from yarl import URL

from pulsegate.registry.instance import Change, Instance, Key
from pulsegate.registry.lease import Schedule
from pulsegate.registry.nacos_spec import ProbeKind
from pulsegate.registry.publishing import Publisher
from pulsegate.registry.registry import Registry

TIMEOUT = 2.0
# In each namespace, so that one's slow targets hold up no other's probes.
MOST_IN_FLIGHT = 256
FAILURES_IN_A_ROW = 3


class Probes:
    def __init__(
        self, registry: Registry, publisher: Publisher, judging: Callable[[], bool]
    ) -> None:
        self._registry = registry
        self._publisher = publisher
        self._judging = judging
        self._schedule = Schedule()
        # For each instance that asks for a probe, its failures in a row.
        self._failures: dict[Key, int] = {}
        self._needed = asyncio.Event()
        self._slots = WeakValueDictionary[str, asyncio.Semaphore]()
        registry.subscribe(self._follow)

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with (
            aiohttp.ClientSession(
                connector=connector, cookie_jar=aiohttp.DummyCookieJar()
            ) as session,
            asyncio.TaskGroup() as tasks,
        ):
            while True:
                if not self._failures:
                    self._needed.clear()
                    await self._needed.wait()
                await asyncio.sleep(0.1)
                for key in (
                    self._schedule.pop_due(self._registry.clock.now()) if self._judging() else ()
                ):
                    tasks.create_task(self._probe(session, key))

    async def _probe(self, session: aiohttp.ClientSession, key: Key) -> None:
        registry, started = self._registry, self._registry.clock.now()
        if not ((instance := registry.get(key)) and instance.probed):
            return
        if not self._publisher.why_not_probed(instance):
            async with self._slots.setdefault(key.namespace, asyncio.Semaphore(MOST_IN_FLIGHT)):
                passed = await _passes(session, instance)
            if key in self._failures and self._judging():
                self._failures[key] = 0 if passed else self._failures[key] + 1
                if passed:
                    registry.beat(key)
                elif self._failures[key] >= FAILURES_IN_A_ROW:
                    registry.fail_probe(key)
        if key in self._failures:
            self._schedule.no_later_than(key, started + instance.terms.interval)

    def _follow(self, change: Change) -> None:
        key = change.after.key
        if change.removed or not change.after.probed:
            self._failures.pop(key, None)
            self._schedule.cancel(key)
        elif key not in self._failures:
            self._failures[key] = 0
            self._needed.set()
            self._schedule.no_later_than(key, self._registry.clock.now())


async def _passes(session: aiohttp.ClientSession, instance: Instance) -> bool:
    probe, address = instance.spec.probe, instance.address
    assert probe
    assert address
    port = probe.port or instance.spec.main_port
    with contextlib.suppress(OSError, aiohttp.ClientError, ValueError):
        async with asyncio.timeout(min(TIMEOUT, instance.terms.interval)):
            if probe.type is ProbeKind.TCP:
                (await asyncio.open_connection(address, port))[1].close()
                return True
            url = URL(
                f"{URL.build(scheme='http', host=address, port=port)}{probe.path}", encoded=True
            )
            # A redirect could lead to an address that may not be probed.
            async with session.get(url, allow_redirects=False) as response:
                return response.status == 200
    return False
