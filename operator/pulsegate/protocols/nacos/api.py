"""Nacos's routes over HTTP."""

import asyncio
from functools import partial

from aiohttp import web

from pulsegate.errors import Refusal
from pulsegate.gateway.access.door import Door
from pulsegate.gateway.access.sessions import LIFETIME
from pulsegate.health import Health
from pulsegate.protocols.nacos import calls
from pulsegate.protocols.nacos.calls import Call
from pulsegate.protocols.nacos.instances import InstanceRoutes
from pulsegate.protocols.nacos.naming import NO_CONFIGURATION, Naming
from pulsegate.protocols.nacos.services import ServiceRoutes
from pulsegate.web.reply import json_reply
from pulsegate.web.router import Route

LONG_POLL = 29.0


class NacosApi:
    def __init__(self, naming: Naming, door: Door, health: Health) -> None:
        self._health = health
        self._naming = naming
        self._door = door

    def routes(self) -> list[Route]:
        instances, services = InstanceRoutes(self._naming), ServiceRoutes(self._naming)
        both = [*instances.actions(), *services.actions()]
        roots = {1: "/v1/ns", 2: "/v2/ns", 3: "/v3/client/ns"}
        beats = {
            (1, "PUT", "/instance/beat"),
            (2, "PUT", "/instance/beat"),
            (3, "POST", "/instance"),
        }
        handler = partial(calls.handler, self._naming.gateway)
        return [
            *(
                Route(
                    method,
                    f"/nacos{roots[version]}{path}",
                    handler(action, version, beats=(version, method, path) in beats),
                    (version, method, path) in beats,
                )
                for version, actions in ((1, both), (2, both), (3, instances.client_actions()))
                for method, path, action in actions
            ),
            *(
                Route(method, f"/nacos{path}", self._login)
                for path in ("/v1/auth[/users]/login", "/v3/auth/user/login")
                for method in ("POST", "GET")
            ),
            Route("GET", "/nacos/v1/ns/operator/metrics", partial(self._status, 1), urgent=True),
            Route("GET", "/nacos/v2/ns/operator/metrics", partial(self._status, 2), urgent=True),
            Route("GET", "/nacos/v1/console/health/{probe}", partial(self._status, 1), urgent=True),
            Route("POST", "/nacos/v1/cs/configs/listener", handler(self._no_news, 1)),
            *(
                Route(method, f"/nacos{root}/cs/{{path...}}", self._no_configuration)
                for root in ("/v1", "/v2", "/v3/client")
                for method in ("GET", "POST", "DELETE")
            ),
        ]

    async def _login(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            params = await calls.parameters(request)
            username = params.get("username", "")
            token = await self._door.log_in(username, params.get("password", ""), request.remote)
        except Refusal as refusal:
            return calls.refused(refusal, 1)
        answer = {
            "accessToken": token,
            "tokenTtl": LIFETIME,
            "globalAdmin": False,
            "username": username,
        }
        return json_reply(answer)

    async def _status(self, version: int, *_: object) -> web.StreamResponse:
        if problem := self._health.unready_reason:
            return web.Response(text=problem, status=503)
        return (json_reply if version == 1 else calls.wrapped)({"status": "UP"})

    async def _no_news(self, _: Call) -> web.StreamResponse:
        """A client that listens for configuration asks again as soon as it is answered."""
        await asyncio.sleep(LONG_POLL)
        return web.StreamResponse(headers={"Content-Length": "0"})

    async def _no_configuration(self, *_: object) -> web.Response:
        # Not 404, on which a client erases its snapshot.
        return web.Response(text=NO_CONFIGURATION, status=501)
