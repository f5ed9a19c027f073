"""The metrics. Nearly all are read at each scrape, so that a heartbeat pays little for them."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from math import nan
from types import SimpleNamespace

import prometheus_client as prometheus
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from pulsegate.gateway.store import Store, Vitals
from pulsegate.health import ReplicaState
from pulsegate.operations.survey import Survey, Surveyor
from pulsegate.registry import instance
from pulsegate.registry.clock import LONGEST_STEP
from pulsegate.registry.instance import Change, Phase
from pulsegate.replicas.ledger import MICROSECONDS
from pulsegate.web.meters import BOUNDS, Meters

MOST_NAMESPACES = 200

_CAUSES = {
    instance.LAPSED: "lapsed",
    instance.DISCONNECTED: "disconnected",
    instance.DEREGISTERED: "deregistered",
    instance.DELETED: "deleted",
    instance.REPLACED: "replaced",
    instance.POD_GONE: "pod",
    instance.POD_TERMINATING: "pod",
    instance.POD_FINISHED: "pod",
}


class Metrics:
    def __init__(
        self, store: Store, beats: Mapping[str, int], meters: Meters, surveyor: Surveyor
    ) -> None:
        self._store = store
        self._replica = store.replica
        self._registry = store.replica.registry
        self._health = store.health
        self._beats = beats
        self._meters = meters
        self._surveyor = surveyor
        self._version = version("pulsegate")
        self._expiries = 0
        self._evictions = dict.fromkeys(_CAUSES.values(), 0)
        self._kept = kept = prometheus.CollectorRegistry()
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(namespace="pulsegate", registry=kept)
        self.sweeps = prometheus.Counter(
            "pulsegate_sweeps", "Times that leases were judged", registry=kept
        )
        self._stalls = prometheus.Counter(
            "pulsegate_loop_stalls", f"Times the loop was over {LONGEST_STEP} s late", registry=kept
        )
        self._lag = prometheus.Histogram(
            "pulsegate_loop_lag_seconds", "How late the loop ran", buckets=BOUNDS[2:], registry=kept
        )
        self._registry.subscribe(self._follow)

    def note_lag(self, seconds: float) -> None:
        self._lag.observe(max(seconds, 0))
        self._stalls.inc(seconds > LONGEST_STEP)

    async def scrape(self) -> bytes:
        namespaces = self._registry.namespaces if self._replica.leader else ()
        surveys = (await self._surveyor.surveys(namespaces))[:MOST_NAMESPACES]
        vitals = self._store.vitals
        metrics = itertools.chain(
            self._of_instances(),
            self._of_namespaces(surveys),
            self._of_requests(),
            self._of_health(),
            self._of_replicas(),
            _of_kubernetes(vitals) if vitals else (),
            self._kept.collect(),
        )
        return prometheus.generate_latest(SimpleNamespace(collect=lambda: metrics))

    def _follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if not before or before.phase is after.phase or not self._registry.deciding:
            return
        if after.phase is Phase.UNHEALTHY:
            self._expiries += 1
        elif after.cause in _CAUSES:
            self._evictions[_CAUSES[after.cause]] += 1

    def _of_instances(self) -> Iterator[Metric]:
        registry = self._registry
        phases = {phase.value: registry.phases[phase] for phase in Phase}
        yield _gauge("instances", "Instances by phase", phases, "phase")
        yield _counter("changes", "Changes to the registry", registry.sequence)
        yield _counter("expiries", "Instances that turned Unhealthy", self._expiries)
        yield _counter("evictions", "Instances that were evicted", self._evictions, "cause")
        limit = registry.most_per_namespace
        yield _gauge("namespace_instance_limit", "The most instances in a namespace", limit)

    def _of_namespaces(self, surveys: list[Survey]) -> Iterator[Metric]:
        meanings = {
            "instances": "Instances in any phase",
            "ready_instances": "Instances that callers get",
            "preserved_instances": "Silent instances that self-preservation keeps",
            "renewing_ratio": "The share heard from within half of their timeout",
            "threshold_ratio": "The renewing share below which the silent are kept",
        }
        timely = self._store.timely
        rows = {
            survey.namespace: (
                survey.whole.total,
                survey.whole.ready,
                len(survey.preserved),
                (survey.renewing / survey.counted if survey.counted else 1) if timely else nan,
                self._registry.policies[survey.namespace].self_preservation.threshold_percent / 100,
            )
            for survey in surveys
        }
        for column, (name, meaning) in enumerate(meanings.items()):
            values = {namespace: row[column] for namespace, row in rows.items()}
            # Prometheus Operator gives `namespace` to our own.
            yield _gauge(f"namespace_{name}", meaning, values, "instance_namespace")

    def _of_requests(self) -> Iterator[Metric]:
        yield _counter("heartbeats", "Beats that this replica took", self._beats, "protocol")
        answered = Counter[tuple[str, str]]()
        times = HistogramMetricFamily(
            "pulsegate_request_duration_seconds",
            "From a request's headers to its answer",
            labels=["protocol", "method"],
        )
        for (protocol, method), meter in self._meters.items():
            answered.update({(protocol, str(code)): n for code, n in meter.statuses.items()})
            bounds = map(str, (*BOUNDS, "+Inf"))
            buckets = list(zip(bounds, itertools.accumulate(meter.buckets), strict=True))
            times.add_metric([protocol, method], buckets, meter.seconds)
        requests = CounterMetricFamily("pulsegate_requests", "Answers", labels=["protocol", "code"])
        for labels, count in answered.items():
            requests.add_metric(labels, count)
        yield from (requests, times)

    def _of_health(self) -> Iterator[Metric]:
        health = self._health
        yield _gauge("ready", "Whether this replica takes requests", health.allows.ready)
        states = {state.value: state is health.status.state for state in ReplicaState}
        yield _gauge("replica_state", "1 for the state that this replica is in", states, "state")
        degraded = GaugeMetricFamily(
            "pulsegate_namespace_degraded",
            "1 for each namespace that this replica cannot serve in full",
            labels=["instance_namespace", "state"],
        )
        for name, status in itertools.islice(health.degraded_namespaces().items(), MOST_NAMESPACES):
            degraded.add_metric([name, status.state], 1)
        yield degraded

    def _of_replicas(self) -> Iterator[Metric]:
        replica, leader = self._replica, self._replica.leader
        yield _gauge("build_info", "The release", {self._version: 1}, "version")
        yield _gauge("leader", "Whether this replica leads", leader is not None)
        yield _gauge("leader_epoch", "Rises with each new leader", replica.term.epoch)
        yield _gauge("followers", "Those in step with it", len(leader.in_step()) if leader else 0)
        copied_at = replica.ledger.copied_at
        lag = (replica.ledger.now() - copied_at) / MICROSECONDS if copied_at and not leader else 0
        yield _gauge("follower_lag_seconds", "Since this copy was last the leader's", lag)
        peers = self._store.eureka_peers if leader else []
        up = {peer.name: not peer.problem for peer in peers}
        yield _gauge("eureka_peer_up", "Whether it took the last batch", up, "peer")
        waiting = {peer.name: len(peer.waiting) for peer in peers}
        yield _gauge("eureka_peer_waiting", "Instances that it is owed news of", waiting, "peer")


def _of_kubernetes(vitals: Vitals) -> Iterator[Metric]:
    yield _gauge("write_queue_depth", "Writes that wait", vitals.write_queue, "priority")
    yield _gauge("write_queue_age_seconds", "How long the oldest has waited", vitals.write_age)
    yield _counter("writes", "Writes to the API server", vitals.writes, "outcome")
    yield _gauge("watch_age_seconds", "Since a watch was last opened", vitals.watch_ages, "kind")


def _gauge(name: str, meaning: str, value: float | Mapping[str, float], label: str = "") -> Metric:
    return _filled(GaugeMetricFamily(f"pulsegate_{name}", meaning, labels=[label]), value)


def _counter(name: str, meaning: str, value: int | Mapping[str, int], label: str = "") -> Metric:
    return _filled(CounterMetricFamily(f"pulsegate_{name}", meaning, labels=[label]), value)


def _filled(
    family: GaugeMetricFamily | CounterMetricFamily, value: float | Mapping[str, float]
) -> Metric:
    if isinstance(value, Mapping):
        for label, each in value.items():
            family.add_metric([label], each)
    else:
        family.add_metric([], value)
    return family
