"""One client's gRPC connection: it is its instances' heartbeat, and carries its pushes."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import orjson

from pulsegate.errors import Refusal, TooMany
from pulsegate.protocols.nacos import payload, records
from pulsegate.protocols.nacos.listings import Query
from pulsegate.protocols.nacos.naming import Naming
from pulsegate.protocols.nacos.records import Json, Service
from pulsegate.registry.callers import Caller
from pulsegate.registry.instance import Key
from pulsegate.registry.spec import InstanceSpec, LeaseSpec

# An idle client speaks only every 10 s, so it is asked sooner.
PING_AFTER = 4.0
RENEW_AFTER = 2.0
ACK_TIMEOUT = 5.0
GIVE_UP_AFTER = 30.0
MOST_SUBSCRIPTIONS = 10_000

LEASE = LeaseSpec()
# After it reconnects, Python's client takes up to 30 s to register again.
SLOW_LEASE = LeaseSpec(timeout_seconds=50)


class Claim(NamedTuple):
    caller: Caller
    spec: InstanceSpec


class Connection:
    def __init__(self, naming: Naming, client_version: str) -> None:
        self.id = secrets.token_hex(8)
        # Those that it has been let in with.
        self.logins: set[bytes] = set()
        self.woken = asyncio.Event()
        # Why we end it, if we do. That is silence, and removes nothing.
        self.ending: str | None = None
        self._naming = naming
        self._gateway = naming.gateway
        self._lease = SLOW_LEASE if "python" in client_version.lower() else LEASE
        self._heard = self._renewed = self._pinged = time.monotonic()
        self._ids = map(str, itertools.count(1))
        # Each registration for a service takes the place of the last.
        self._slots: dict[str, dict[Key, Claim]] = {}
        self._turn = asyncio.Lock()
        self._subscriptions: dict[str, tuple[Query, Callable[[], None]]] = {}
        self._stale: dict[str, None] = {}
        # By service, its last push, until that is acknowledged.
        self._unacknowledged: dict[str, tuple[str, float]] = {}
        self._pushes: dict[str, str] = {}

    def hear(self) -> None:
        self._heard = time.monotonic()

    def end(self, why: str) -> None:
        self.ending = why
        self.woken.set()

    # Instances.

    async def fill_slot(self, caller: Caller, service: Service, instances: list[Json]) -> None:
        specs = [records.spec_of(service, sent, self.id, lease=self._lease) for sent in instances]
        async with self._turn:
            slot = self._slots.setdefault(service.key, {})
            leaving = set(slot)
            for sent, spec in zip(instances, specs, strict=True):
                key = (await self._naming.register(caller, service, sent, spec)).key
                slot[key] = Claim(caller, spec)
                leaving.discard(key)
            for key in leaving:
                del slot[key]
                if self._owner(key) in (self.id, None):
                    await self._gateway.deregister(caller, key)
            if not slot:
                del self._slots[service.key]

    async def close(self) -> None:
        for service in list(self._subscriptions):
            self.unsubscribe(service)
        async with self._turn:
            for key in () if self.ending else itertools.chain(*self._slots.values()):
                self._gateway.disconnect(key, self.id)
            self._slots.clear()

    async def renew(self) -> None:
        """For as long as the client is heard."""
        if self._heard <= self._renewed or time.monotonic() - self._renewed < RENEW_AFTER:
            return
        self._renewed = time.monotonic()
        async with self._turn:
            for slot in self._slots.values():
                for key, (caller, spec) in slot.items():
                    with contextlib.suppress(Refusal):
                        if not self._gateway.beat("nacos", caller, key):
                            await self._gateway.register(caller, key, spec)

    def _owner(self, key: Key) -> str | None:
        instance = self._naming.registry.get(key)
        return instance.spec.nacos.connection if instance and instance.spec.nacos else None

    # Subscriptions.

    def subscribe(self, query: Query) -> None:
        self.unsubscribe(service := query.service.subscription)
        if len(self._subscriptions) >= MOST_SUBSCRIPTIONS:
            raise TooMany(f"a connection has at most {MOST_SUBSCRIPTIONS:,} subscriptions")
        wake = partial(self._mark_stale, service)
        self._subscriptions[service] = (query, wake)
        self._naming.listings.subscribe(query, wake)
        # Some clients tell their listeners only of what is pushed.
        wake()

    def unsubscribe(self, service: str) -> None:
        if subscription := self._subscriptions.pop(service, None):
            self._naming.listings.unsubscribe(*subscription)
        self._stale.pop(service, None)
        self._settle(service)

    def acknowledge(self, body: Json) -> None:
        service = self._pushes.get(str(body.get("requestId")))
        if service and body.get("resultCode") == 200:
            self._settle(service)

    async def push(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Services are queued, not lists, so a slow client costs little and holds up nobody."""
        while not self.ending:
            self.woken.clear()
            while self._stale:
                del self._stale[service := next(iter(self._stale))]
                self._settle(service)
                self._pushes[request_id := next(self._ids)] = service
                self._unacknowledged[service] = (request_id, time.monotonic())
                info = self._naming.listings.answer(
                    self._subscriptions[service][0], as_info, grouped=False
                )
                await write(_request("NotifySubscriberRequest", request_id, serviceInfo=info))
            if time.monotonic() - max(self._heard, self._pinged) >= PING_AFTER:
                self._pinged = time.monotonic()
                await write(_request("ClientDetectionRequest", next(self._ids)))
            await self.woken.wait()

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._heard > GIVE_UP_AFTER:
            self.end("the client answers no ping")
        elif now - max(self._heard, self._pinged) >= PING_AFTER:
            self.woken.set()
        # A client never asks again by itself.
        for service, (_, sent) in self._unacknowledged.items():
            if now - sent > ACK_TIMEOUT:
                self._mark_stale(service)

    def _mark_stale(self, service: str) -> None:
        self._stale[service] = None
        self.woken.set()

    def _settle(self, service: str) -> None:
        if waiting := self._unacknowledged.pop(service, None):
            del self._pushes[waiting[0]]


def as_info(info: bytes, _hosts: bytes) -> orjson.Fragment:
    return orjson.Fragment(info)


def _request(kind: str, request_id: str, **fields: object) -> bytes:
    return payload.encode(kind, {"requestId": request_id, "headers": {}, **fields})
