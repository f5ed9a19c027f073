"""All that answers requests, and the ports that it listens on."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from aiohttp import web

from pulsegate.errors import Fatal
from pulsegate.gateway.access.door import Door
from pulsegate.gateway.gateway import Gateway
from pulsegate.gateway.store import Store
from pulsegate.health import SHUTTING_DOWN
from pulsegate.links.questions import Questions
from pulsegate.links.sockets import Links
from pulsegate.operations.dashboard.pages import Pages
from pulsegate.operations.dashboard.routes import Dashboard
from pulsegate.operations.journal import Journal
from pulsegate.operations.metrics import Metrics
from pulsegate.operations.routes import Operations
from pulsegate.operations.survey import Surveyor
from pulsegate.protocols.eureka.api import EurekaApi
from pulsegate.protocols.eureka.peers.inbox import Inbox
from pulsegate.protocols.eureka.peers.link import Link
from pulsegate.protocols.nacos.api import NacosApi
from pulsegate.protocols.nacos.naming import Naming
from pulsegate.protocols.nacos.rpc import PORT_OFFSET, Rpc
from pulsegate.protocols.native.api import NativeApi
from pulsegate.registry.sharing import Sharing
from pulsegate.settings import Settings
from pulsegate.web.meters import Meter, Meters
from pulsegate.web.router import Router
from pulsegate.web.tls import Certificate
from pulsegate.web.turnstile import Turnstile

log = logging.getLogger("pulsegate")


class Front:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._settings = settings
        self._health = health = store.health
        door = Door(store, settings.namespace, settings.anonymous_namespace)
        gateway = Gateway(store, door, Sharing(settings.share))
        naming = Naming(gateway)
        self._native = NativeApi(gateway, settings.max_watches)
        self._servers: list[web.Server] = []
        self.links = Links(store.replica, lambda: store.peer_secret)
        journal = Journal(store.replica)
        meters, questions, surveyor = Meters(Meter), Questions(store), Surveyor(gateway.registry)
        self.metrics = Metrics(store, gateway.beats, meters, surveyor)
        turnstile = Turnstile()
        self.rpc = Rpc(naming, door, health, meters["nacos-grpc", "call"], turnstile)
        pages = Pages(store, surveyor, journal, questions)
        machinery = (Operations(health, self.metrics), self.links, questions)
        gateway.registry.peered = gateway.sharing.scope(settings.own_namespace)
        inbox = Inbox(gateway, door, store.replica, settings.own_namespace)
        self.eureka_peers = [
            Link(url, store.replica, inbox) for url in dict.fromkeys(settings.eureka_peer)
        ]
        store.eureka_peers += (link.standing for link in self.eureka_peers)
        routes = {
            "native": self._native.routes(),
            "eureka-peer": inbox.routes(),
            "eureka": EurekaApi(gateway).routes(),
            "dashboard": Dashboard(store, door, gateway.sharing, pages, questions).routes(),
            "": [route for part in machinery for route in part.routes()],
        }
        self.routes = [route for some in routes.values() for route in some]
        self.nacos_routes = NacosApi(naming, door, health).routes()
        self._routers = [
            Router(some, meters, turnstile) for some in (routes, {"nacos": self.nacos_routes})
        ]

    @contextlib.asynccontextmanager
    async def listening(self, tls: Certificate | None) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            ports = (self._settings.port, self._settings.nacos_port)
            for router, port in zip(self._routers, ports, strict=True):
                if port:
                    self._servers.append(server := router.server())
                    runner = web.ServerRunner(server, shutdown_timeout=0.1)
                    await runner.setup()
                    stack.push_async_callback(runner.cleanup)
                    await self._listen(runner, port, tls)
            if port := self._settings.nacos_port:
                grpc_server = self.rpc.server()
                stack.push_async_callback(grpc_server.stop, 0.1)
                stack.callback(self.rpc.end_all, SHUTTING_DOWN)
                host = self._settings.host or "::"
                where = f"{f'[{host}]' if ':' in host else host}:{port + PORT_OFFSET}"
                try:
                    if tls:
                        grpc_server.add_secure_port(where, tls.for_grpc())
                    else:
                        grpc_server.add_insecure_port(where)
                except RuntimeError:
                    raise Fatal(f"cannot listen on {where}") from None
                await grpc_server.start()
                log.info("listening on %s", where)
            yield

    def hang_up(self) -> None:
        """Clients that keep a connection would otherwise stay with a replica that refuses."""
        for server in self._servers:
            for connection in server.connections:
                connection.force_close()

    async def drain(self, seconds: float) -> None:
        self._health.draining = True
        for router in self._routers:
            router.draining = True
        await asyncio.sleep(seconds)
        self._health.stopped = True
        self._native.end_watches()
        self.rpc.end_all(SHUTTING_DOWN)

    async def _listen(self, runner: web.BaseRunner, port: int, tls: Certificate | None) -> None:
        host, context = self._settings.host, tls.context if tls else None
        try:
            await web.TCPSite(runner, host, port, ssl_context=context, backlog=4096).start()
        except OSError as error:
            raise Fatal(f"cannot listen on {host or '*'}:{port}: {error.strerror}") from None
        log.info("listening on %s:%d", host or "*", port)
