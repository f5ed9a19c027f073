"""How a request over HTTP becomes a call, and its outcome an answer, in each version of the API."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import orjson
from aiohttp import encode_basic_auth, web
from yarl import query_to_pairs

from pulsegate.errors import Invalid, Refusal
from pulsegate.gateway.gateway import Gateway
from pulsegate.protocols.nacos.records import Service, flag, service_named
from pulsegate.registry.callers import Caller
from pulsegate.web.reply import JSON, Reply, json_reply
from pulsegate.web.requests import read_body
from pulsegate.web.router import Handler

OK = Reply(b"ok", {"Content-Type": "text/plain"})
_ERROR_CODES = {400: 20002, 403: 10001, 404: 20004, 409: 21004}


class Call(NamedTuple):
    caller: Caller
    params: dict[str, str]
    version: int

    @property
    def service(self) -> Service:
        get = self.params.get
        return service_named(get("namespaceId"), get("groupName"), get("serviceName"))

    def answer(self, data: object = "ok") -> Reply:
        if self.version > 1:
            return wrapped(data)
        return OK if data == "ok" else json_reply(data)

    def metadata(self) -> dict[str, str]:
        text = self.params.get("metadata", "").strip()
        try:
            if text.startswith("{") or text == "null":
                fields = (orjson.loads(text) or {}).items()
                return {
                    k: v if isinstance(v, str) else orjson.dumps(v).decode()
                    for k, v in fields
                    if v is not None
                }
            return dict(pair.split("=", 1) for pair in text.split(",") if pair)
        except (ValueError, orjson.JSONEncodeError):
            raise Invalid("metadata: must be a JSON object, or k1=v1,k2=v2") from None


Action = Callable[[Call], Awaitable[web.StreamResponse]]


def wrapped(data: object, code: int = 0, message: str = "success") -> Reply:
    return json_reply({"code": code, "message": message, "data": data})


async def parameters(request: web.BaseRequest) -> dict[str, str]:
    """A client may put some in the query and some in a form, whatever the method."""
    params = dict(query_to_pairs(request.rel_url.raw_query_string))
    if request.body_exists:
        params.update(query_to_pairs((await read_body(request)).decode(errors="replace")))
    return params


def authorization(params: dict[str, str]) -> str | None:
    if token := params.get("accessToken"):
        return f"Session {token}"
    if (username := params.get("username")) and ":" not in username:
        return encode_basic_auth(username, params.get("password", ""))
    return None


def handler(gateway: Gateway, action: Action, version: int, *, beats: bool = False) -> Handler:
    async def handle(request: web.BaseRequest, *_: str) -> web.StreamResponse:
        try:
            params = await parameters(request)
            # In v3, a beat is a kind of registration.
            beat = beats and (version < 3 or flag(params.get("heartBeat"), False))
            caller = await gateway.admit(request, None, authorization(params), beat=beat)
            return await action(Call(caller, params, version))
        except Refusal as refusal:
            return refused(refusal, version)

    return handle


def refused(refusal: Refusal, version: int) -> web.Response:
    # On a 403, and only then, clients log in again.
    status = 403 if refusal.status == 401 else refusal.status
    if version == 1:
        response = web.Response(text=str(refusal), status=status)
    else:
        body = wrapped(str(refusal), _ERROR_CODES.get(status, 30000), "refused").content
        response = web.Response(body=body, status=status, headers=JSON)
    if status == 503:
        response.force_close()
    return response
