"""Nacos's protocol by hand, over HTTP and over gRPC."""

import asyncio
import contextlib
from typing import Any, Self

import grpc
import orjson

from pulsegate.protocols.nacos import payload
from sandbox.fleet import Answer, session_from

Json = dict[str, Any]
SERVICE = {"namespace": "public", "groupName": "DEFAULT_GROUP", "serviceName": "orders"}


def hosts(info: Json) -> dict[str, bool]:
    """Whether each address in a list is healthy."""
    return {host["ip"]: host["healthy"] for host in info["hosts"]}


class Nacos:
    def __init__(self, port: int, source: str | None = None, **params: str) -> None:
        self.params = {"serviceName": "orders", "port": "8080", **params}
        self._url = f"http://127.0.0.1:{port}/nacos"
        self._session = session_from(source)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, form: Any = None, **params: Any) -> Answer:
        """A path that names no version is one of v1's."""
        url = self._url + (path if path.startswith("/v") else f"/v1/ns{path}")
        texts = {
            k: orjson.dumps(v).decode() if isinstance(v, dict | list) else str(v)
            for k, v in params.items()
        }
        async with self._session.request(
            method, url, params=self.params | texts, data=form
        ) as response:
            is_json = response.content_type == "application/json"
            return Answer(response.status, await (response.json() if is_json else response.text()))

    async def log_in(self, username: str, password: str) -> Answer:
        answer = await self.call(
            "POST", "/v1/auth/users/login", {"password": password}, username=username
        )
        if answer.status == 200:
            self.params["accessToken"] = answer.body["accessToken"]
        return answer

    async def hosts(self, **params: Any) -> dict[str, bool]:
        return hosts((await self.call("GET", "/instance/list", **params)).body)


class Channel:
    """One TCP connection, with its stream."""

    def __init__(self, http_port: int, token: str | None = None, tls: bytes | None = None) -> None:
        target, options = (
            f"127.0.0.1:{http_port + 1000}",
            [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)],
        )
        self._channel = (
            grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(tls), options)
            if tls
            else grpc.aio.insecure_channel(target, options)
        )
        self._headers = {"accessToken": token} if token else {}
        self.pushes = asyncio.Queue[Json]()
        # The kinds of request that it does not answer.
        self.ignores: set[str] = set()
        self.ended = asyncio.Event()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def open(self) -> Self:
        opening: Any = self._channel.stream_stream("/BiRequestStream/requestBiStream")
        self._stream = opening()
        await self._stream.write(payload.encode("ConnectionSetupRequest", {"abilityTable": {}}))
        if not (acknowledgement := await self._stream.read()):
            raise ConnectionError("the stream has ended")
        self.abilities = payload.decode(acknowledgement).body["abilityTable"]
        self._reading = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def send(self, data: bytes) -> Json:
        """The answer, with its type as `kind`."""
        call: Any = self._channel.unary_unary("/Request/request")
        kind, body, _ = payload.decode(await call(data, timeout=5))
        return body | {"kind": kind}

    async def call(self, kind: str, **fields: Any) -> Json:
        return await self.send(payload.encode(kind, SERVICE | fields, self._headers))

    async def register(self, ip: str, service: str = "orders", **fields: Any) -> Json:
        instance = {"ip": ip, "port": 8080, **fields}
        return await self.call(
            "InstanceRequest", type="registerInstance", instance=instance, serviceName=service
        )

    async def is_pushed(self, expected: dict[str, bool]) -> Json:
        async with asyncio.timeout(60):
            while hosts(info := await self.pushes.get()) != expected:
                pass
        return info

    async def _read(self) -> None:
        with contextlib.suppress(grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError):
            while data := await self._stream.read():
                kind, body, _ = payload.decode(data)
                if kind == "NotifySubscriberRequest":
                    self.pushes.put_nowait(body["serviceInfo"])
                if kind not in self.ignores:
                    answer = payload.success(
                        kind.replace("Request", "Response"), requestId=body["requestId"]
                    )
                    await self._stream.write(answer)
        self.ended.set()
