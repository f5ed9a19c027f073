"""The routes that machines ask without a credential: probes and metrics."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from pulsegate.health import Health
from pulsegate.operations.metrics import Metrics
from pulsegate.web.router import Route


class Operations:
    def __init__(self, health: Health, metrics: Metrics) -> None:
        self._health = health
        self._metrics = metrics

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/healthz", self._liveness, urgent=True),
            Route("GET", "/readyz", self._readiness, urgent=True),
            Route("GET", "/metrics", self._scrape, urgent=True),
        ]

    async def _liveness(self, _: web.BaseRequest) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.BaseRequest) -> web.Response:
        problem = self._health.unready_reason
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    async def _scrape(self, _: web.BaseRequest) -> web.Response:
        body = await self._metrics.scrape()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
