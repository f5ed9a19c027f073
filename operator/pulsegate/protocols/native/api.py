"""The routes of the own API."""

import asyncio
import codecs
import contextlib
from functools import lru_cache

from aiohttp import web

from pulsegate.environment import AUDIENCE
from pulsegate.errors import Conflict, Invalid, NotFound, Refusal
from pulsegate.gateway.gateway import Gateway
from pulsegate.protocols.native import openapi
from pulsegate.protocols.native.directory import Directory
from pulsegate.protocols.native.messages import Registration, Renewal, Standing
from pulsegate.registry.callers import Caller
from pulsegate.registry.instance import Instance, Key
from pulsegate.registry.names import check_name
from pulsegate.registry.problems import understood
from pulsegate.registry.spec import InstanceSpec, Lifecycle
from pulsegate.web.reply import JSON, NO_CONTENT, Reply, json_reply
from pulsegate.web.requests import query_flag, query_number, read_body
from pulsegate.web.router import Route

# Proxies drop a stream that is idle for long, and a client can tell a dead one by its silence.
WATCH_KEEPALIVE = 10.0


class NativeApi:
    def __init__(self, gateway: Gateway, most_watches: int) -> None:
        self._gateway = gateway
        self._registry = gateway.registry
        self._directory = Directory(gateway, most_watches)

    def routes(self) -> list[Route]:
        return [
            Route("PUT", openapi.HEARTBEAT, self._heartbeat, urgent=True),
            Route("PUT", openapi.POD_HEARTBEAT, self._pod_heartbeat, urgent=True),
            Route("PUT", openapi.INSTANCE, self._register),
            Route("DELETE", openapi.INSTANCE, self._deregister),
            Route("GET", openapi.SERVICE, self._discover),
            Route("GET", openapi.INSTANCE, self._inspect),
            Route("GET", "/openapi.json", self._describe),
        ]

    def end_watches(self) -> None:
        """Once the gateway is closed, make each watch find that out now."""
        self._directory.wake_watches()

    async def _heartbeat(self, request: web.BaseRequest, namespace: str, name: str) -> Reply:
        caller, key = await self._gateway.admit(request, namespace, beat=True), Key(namespace, name)
        if instance := self._gateway.beat("native", caller, key, query_number(request, "revision")):
            return _renewal(instance.terms.interval)
        if self._registry.get(key):
            raise NotFound(f"the record of {key} is out of date: register again")
        raise _unknown(key)

    async def _pod_heartbeat(self, request: web.BaseRequest) -> Reply:
        caller = await self._gateway.admit(request, None, beat=True)
        resident = await self._gateway.pod_of(caller)
        if resident is None:
            raise Invalid(
                "cannot tell which pod calls, as a mesh sidecar, SNAT or the host network hides "
                f"its address: send the pod's projected token for the audience {AUDIENCE}"
            )
        (namespace, name), pod = resident
        caller = Caller(
            namespace, caller.source, confined_to=resident, unconfirmed=caller.unconfirmed
        )
        beaten = [
            self._gateway.beat("native", caller, each.key)
            for each in self._registry.of_pod(resident.key)
        ]
        if pod.ended or not any(beaten):
            taken = self._registry.get(resident.key)
            if taken and not (caller.owns(taken) or caller.may_replace(taken)):
                name = f"{name[:240].rstrip('-.')}-{pod.uid[:8]}"
            spec = InstanceSpec(
                service=pod.service or resident.key.name,
                instance_id=pod.uid,
                lifecycle=Lifecycle.EPHEMERAL,
            )
            beaten = [await self._gateway.register(caller, Key(namespace, name), spec)]
        return _renewal(min(instance.terms.interval for instance in beaten if instance))

    async def _register(self, request: web.BaseRequest, namespace: str, name: str) -> Reply:
        caller = await self._gateway.admit(request, namespace)
        check_name(name)
        body = (await read_body(request)).removeprefix(codecs.BOM_UTF8)
        registration = understood(Registration.model_validate_json, body)
        if registration.peer:
            raise Invalid("peer: only pulsegate sets it")
        if registration.override:
            raise Conflict(
                "override: no registration touches it. An administrator sets it with: "
                f"kubectl -n {namespace} patch serviceinstance {name} --type merge "
                """-p '{"spec": {"override": {"outOfService": true}}}'"""
            )
        key = Key(namespace, name)
        return _standing(await self._gateway.register(caller, key, registration.spec()))

    async def _deregister(self, request: web.BaseRequest, namespace: str, name: str) -> Reply:
        caller = await self._gateway.admit(request, namespace)
        check_name(name)
        key = Key(namespace, name)
        if not await self._gateway.deregister(caller, key):
            raise _unknown(key)
        return NO_CONTENT

    async def _inspect(self, request: web.BaseRequest, namespace: str, name: str) -> Reply:
        await self._gateway.admit(request, namespace)
        key = Key(namespace, name)
        if instance := self._registry.get(key):
            return _standing(instance)
        raise _unknown(key)

    async def _discover(
        self, request: web.BaseRequest, namespace: str, service: str
    ) -> web.StreamResponse:
        await self._gateway.admit(request, namespace)
        if request.query_string and query_flag(request, "watch"):
            return await self._watch(request, namespace, service)
        return self._directory.reply(namespace, service)

    async def _watch(
        self, request: web.BaseRequest, namespace: str, service: str
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        with (
            self._directory.watch(namespace, service) as watch,
            contextlib.suppress(ConnectionError, Refusal),
        ):
            await response.prepare(request)
            while True:
                await response.write(watch.next_line())
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(WATCH_KEEPALIVE):
                        await watch.woken.wait()
                # A stream ends with the credential that opened it.
                await self._gateway.admit(request, namespace)
        return response

    async def _describe(self, _: web.BaseRequest) -> Reply:
        return json_reply(openapi.document())


@lru_cache(maxsize=1024)
def _renewal(interval: float) -> Reply:
    return Reply(Renewal(interval_seconds=interval).model_dump_json().encode(), JSON)


def _standing(instance: Instance) -> Reply:
    return Reply(Standing.of(instance).model_dump_json().encode(), JSON)


def _unknown(key: Key) -> NotFound:
    check_name(key.name)
    return NotFound(f"there is no instance {key}: register it, or apply a ServiceInstance")
