"""Nacos's gRPC service. Only the TCP connection ties a client's calls to its stream."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import unquote

import grpc

from pulsegate.errors import Invalid, Refusal, Unavailable
from pulsegate.gateway.access.door import FORWARDING_HEADERS, Door
from pulsegate.health import Health
from pulsegate.protocols.nacos import payload, records
from pulsegate.protocols.nacos.calls import authorization
from pulsegate.protocols.nacos.connection import Connection, as_info
from pulsegate.protocols.nacos.listings import Query
from pulsegate.protocols.nacos.naming import NO_CONFIGURATION, Naming
from pulsegate.protocols.nacos.records import Json, Service, flag
from pulsegate.registry.callers import Caller
from pulsegate.registry.limits import LARGEST_RECORD
from pulsegate.web.meters import Meter
from pulsegate.web.turnstile import Turnstile

Context = grpc.aio.ServicerContext[bytes, bytes]
Action = Callable[[Connection, Caller, Json], Awaitable[bytes]]

PORT_OFFSET = 1000
OPTIONS = [
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", LARGEST_RECORD),
    # Go's and Python's clients ping every minute, with or without a call.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
]
TICK = 1.0
# Clients that do not negotiate start calling 100 ms after they have sent their set-up.
SET_UP_WAIT = 1.0
ERROR = "ErrorResponse"


class Rpc:
    def __init__(
        self, naming: Naming, door: Door, health: Health, meter: Meter, turnstile: Turnstile
    ) -> None:
        self._turnstile = turnstile
        self._meter = meter
        self._naming = naming
        self._door = door
        self._health = health
        self._connections: dict[str, Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Each with the type of its answer.
        self.actions: dict[str, tuple[str, Action]] = {
            "InstanceRequest": ("InstanceResponse", self._instance),
            "BatchInstanceRequest": ("BatchInstanceResponse", self._batch),
            "PersistentInstanceRequest": ("InstanceResponse", self._persistent),
            "ServiceQueryRequest": ("QueryServiceResponse", self._query),
            "SubscribeServiceRequest": ("SubscribeServiceResponse", self._subscribe),
            "ServiceListRequest": ("ServiceListResponse", self._list),
        }

    def server(self) -> grpc.aio.Server:
        services: dict[str, Any] = {
            "Request": {"request": grpc.unary_unary_rpc_method_handler(self._call)},
            "BiRequestStream": {
                "requestBiStream": grpc.stream_stream_rpc_method_handler(self._stream)
            },
        }
        return grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(*each) for each in services.items()],
            options=OPTIONS,
        )

    def end_all(self, why: str) -> None:
        for connection in self._connections.values():
            connection.end(why)

    # The stream.

    async def _stream(self, requests: AsyncIterator[bytes], context: Context) -> None:
        peer = context.peer()
        try:
            async with asyncio.timeout(10):
                kind, setup, _ = payload.decode(await anext(aiter(requests), b""))
        except (Invalid, TimeoutError):
            kind = ""
        if problem := self._health.unready_reason or (
            kind != "ConnectionSetupRequest" and "no set-up came"
        ):
            await context.abort(grpc.StatusCode.UNAVAILABLE, problem)
        connection = Connection(self._naming, str(setup.get("clientVersion")))
        if earlier := self._connections.get(peer):
            earlier.end("its TCP connection has opened another stream")
        self._connections[peer] = connection
        tasks = [
            asyncio.create_task(job)
            for job in (self._read(connection, requests), self._keep(connection))
        ]
        try:
            if setup.get("abilityTable") is not None:
                abilities = {"supportPersistentInstanceByGrpc": True}
                await context.write(
                    payload.encode("SetupAckRequest", {"abilityTable": abilities, "headers": {}})
                )
            tasks.append(asyncio.create_task(_quietly(connection.push(context.write))))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            if self._connections.get(peer) is connection:
                del self._connections[peer]
            # This task may have been cancelled.
            self._tasks.add(closing := asyncio.create_task(connection.close()))
            closing.add_done_callback(self._tasks.discard)
        if connection.ending:
            # Some clients notice only a stream that ends in an error.
            await context.abort(grpc.StatusCode.UNAVAILABLE, connection.ending)

    async def _read(self, connection: Connection, requests: AsyncIterator[bytes]) -> None:
        async for data in requests:
            connection.hear()
            with contextlib.suppress(Invalid):
                connection.acknowledge(payload.decode(data).body)

    async def _keep(self, connection: Connection) -> None:
        while not connection.ending:
            await asyncio.sleep(TICK)
            connection.tick()
            if problem := self._door.why_to_hang_up(connection.logins):
                connection.end(problem)
            else:
                await connection.renew()

    # Calls.

    async def _call(self, data: bytes, context: Context) -> bytes:
        try:
            kind, body, headers = payload.decode(data)
        except Invalid as refusal:
            return payload.failure(ERROR, 502, str(refusal))
        peer = context.peer()
        if kind == "ServerCheckRequest":
            if problem := self._health.unready_reason:
                return payload.failure(ERROR, 300, problem)
            return payload.success(
                "ServerCheckResponse", connectionId=peer, supportAbilityNegotiation=True
            )
        connection = self._connections.get(peer) or await self._wait_for_set_up(peer)
        if connection is None:
            # Go's and Python's clients take a health check that fails with 3xx for one that passed.
            code = 500 if kind == "HealthCheckRequest" else 301
            return payload.failure(ERROR, code, "this connection is not set up")
        connection.hear()
        if kind == "HealthCheckRequest":
            return payload.success("HealthCheckResponse")
        if kind == "ConfigBatchListenRequest":
            # After an error, a client would ask again at once, for ever.
            return payload.success("ConfigChangeBatchListenResponse", changedConfigs=[])
        if kind not in self.actions:
            # Not "no such configuration", on which a client erases its snapshot.
            why = NO_CONFIGURATION if kind.startswith("Config") else "this request is not supported"
            return payload.failure(ERROR, 501, why)

        answer, action = self.actions[kind]
        started, status = time.perf_counter(), 200
        try:
            await self._turnstile.enter(reading=action in (self._query, self._list))
            sent = body.get("headers")
            credential = authorization(
                {k: str(v) for k, v in sent.items()} | headers
                if isinstance(sent, dict)
                else headers
            )
            forwarded = any(
                key in FORWARDING_HEADERS for key, _ in context.invocation_metadata() or ()
            )
            address = unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
            caller = await self._door.admit_from(address, forwarded, credential, None)
            connection.logins |= self._door.logins_of(credential)
            if self._connections.get(peer) is not connection:
                raise Unavailable("this connection has ended")
            return await action(connection, caller, body)
        except Refusal as refusal:
            status = refusal.status
            if isinstance(refusal, Unavailable):
                return payload.failure(ERROR, 500, str(refusal))
            return payload.failure(answer, 403 if status in (401, 403) else 400, str(refusal))
        except Exception:
            status = 500
            raise
        finally:
            self._meter.note(status, time.perf_counter() - started)

    async def _wait_for_set_up(self, peer: str) -> Connection | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SET_UP_WAIT):
                while peer not in self._connections:
                    await asyncio.sleep(0.02)
        return self._connections.get(peer)

    async def _instance(self, connection: Connection, caller: Caller, body: Json) -> bytes:
        instances = _objects([body.get("instance")]) if _registers(body) else []
        await connection.fill_slot(caller, _service(body), instances)
        return payload.success("InstanceResponse", type=body["type"])

    async def _batch(self, connection: Connection, caller: Caller, body: Json) -> bytes:
        await connection.fill_slot(caller, _service(body), _objects(body.get("instances") or []))
        return payload.success("BatchInstanceResponse", type="batchRegisterInstance")

    async def _persistent(self, _: Connection, caller: Caller, body: Json) -> bytes:
        act = self._naming.register_persistent if _registers(body) else self._naming.deregister
        await act(caller, _service(body), *_objects([body.get("instance")]))
        return payload.success("InstanceResponse", type=body["type"])

    async def _query(self, _: Connection, caller: Caller, body: Json) -> bytes:
        # Python's client misspells it.
        healthy_only = flag(body.get("healthyOnly") or body.get("healthOnly"), False)
        query = Query.checked(
            caller.namespace, _service(body), _text(body, "cluster"), healthy_only
        )
        return self._naming.listings.answer(query, _query_response, grouped=False)

    async def _subscribe(self, connection: Connection, caller: Caller, body: Json) -> bytes:
        query = Query.checked(caller.namespace, _service(body), _text(body, "clusters"))
        if flag(body.get("subscribe"), False):
            connection.subscribe(query)
        else:
            connection.unsubscribe(query.service.subscription)
        info = self._naming.listings.answer(query, as_info, grouped=False)
        return payload.success("SubscribeServiceResponse", serviceInfo=info, message="success")

    async def _list(self, _: Connection, caller: Caller, body: Json) -> bytes:
        count, names = self._naming.page(caller, body, _text(body, "namespace"))
        return payload.success("ServiceListResponse", count=count, serviceNames=names)


async def _quietly(writing: Awaitable[None]) -> None:
    """A write fails when its client has gone."""
    with contextlib.suppress(grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError):
        await writing


def _query_response(info: bytes, hosts: bytes) -> bytes:
    return payload.success("QueryServiceResponse", serviceInfo=as_info(info, hosts))


def _service(body: Json) -> Service:
    return records.service_named(
        *(_text(body, name) for name in ("namespace", "groupName", "serviceName"))
    )


def _text(body: Json, name: str) -> str:
    if isinstance(value := body.get(name) or "", str):
        return value
    raise Invalid(f"{name}: must be text")


def _objects(instances: object) -> list[Json]:
    if isinstance(instances, list) and all(isinstance(each, dict) for each in instances):
        return instances
    raise Invalid("an instance must be an object")


def _registers(body: Json) -> bool:
    match _text(body, "type").lower():
        case "registerinstance":
            return True
        case "deregisterinstance":
            return False
    raise Invalid("type: must be registerInstance or deregisterInstance")
