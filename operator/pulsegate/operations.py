"""The routes that machines ask without a credential: probes and metrics."""

from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.process_collector import ProcessCollector

from pulsegate.gateway.door import Door
from pulsegate.gateway.http import Route
from pulsegate.registry.instance import Phase
from pulsegate.registry.registry import Registry


class Operations:
    def __init__(self, registry: Registry, door: Door) -> None:
        self._door = door
        self._registry = registry
        self._collectors = CollectorRegistry()
        self._collectors.register(self)
        ProcessCollector(namespace="pulsegate", registry=self._collectors)

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/healthz", self._health),
            Route("GET", "/readyz", self._readiness),
            Route("GET", "/metrics", self._metrics),
        ]

    def collect(self) -> Iterator[Metric]:
        """Read at each scrape, so that a heartbeat pays for no metric."""
        instances = GaugeMetricFamily("pulsegate_instances", "Instances by phase", labels=["phase"])
        for phase in Phase:
            instances.add_metric([phase], self._registry.phases[phase])
        yield instances
        yield CounterMetricFamily("pulsegate_heartbeats", "Accepted beats", self._registry.beats)
        yield CounterMetricFamily("pulsegate_changes", "Registry changes", self._registry.sequence)

    async def _health(self, _: web.BaseRequest) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.BaseRequest) -> web.Response:
        problem = self._door.problem
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    async def _metrics(self, _: web.BaseRequest) -> web.Response:
        body = generate_latest(self._collectors)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
