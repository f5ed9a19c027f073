"""Counts of who stands how, taken a few hundred at a time so that no heartbeat waits for them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

from async_lru import alru_cache

from pulsegate.registry.fields import Word
from pulsegate.registry.instance import Instance, Phase
from pulsegate.registry.lease import Lease
from pulsegate.registry.registry import Registry

BYTES_AT_A_TIME = 200_000
GOOD_FOR = 0.9


class Health(Word):
    """The phase, unless that is Healthy and callers do not get it. The worst is first."""

    UNHEALTHY = "Unhealthy"
    PRESERVED = "Preserved"
    EVICTED = "Evicted"
    NOT_READY = "Not ready"
    PENDING = "Pending"
    HEALTHY = "Healthy"

    @staticmethod
    def of(instance: Instance) -> "Health":
        return _BY_PHASE.get(instance.phase) or (
            Health.HEALTHY if instance.ready else Health.NOT_READY
        )


_BY_PHASE: dict[Phase, Health] = {
    phase: Health(phase.value) for phase in Phase if phase is not Phase.HEALTHY
}
SEVERITY = {health: rank for rank, health in enumerate(Health)}


@dataclass(slots=True)
class Group:
    """A service or a namespace."""

    member: Instance
    ready: int = 0
    counts: dict[Health, int] = field(default_factory=dict)

    def add(self, health: Health, ready: bool) -> None:
        self.ready += ready
        self.counts[health] = self.counts.get(health, 0) + 1

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def urgency(self) -> tuple[bool, int]:
        """Sorts first those that callers cannot reach at all, then by their worst instance."""
        return self.ready > 0, min(map(SEVERITY.__getitem__, self.counts))


@dataclass(slots=True)
class Survey:
    namespace: str
    whole: Group
    services: dict[str, Group] = field(default_factory=dict)
    # The longest silent is first.
    preserved: list[Lease] = field(default_factory=list)
    # Of those whose beats say anything about the network. Only the leader knows them all.
    counted: int = 0
    renewing: int = 0


def totals(surveys: Iterable[Survey]) -> Counter[Health]:
    return sum((Counter(survey.whole.counts) for survey in surveys), Counter())


class Surveyor:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._turn = asyncio.Lock()
        # However many look, each namespace is counted about once a second.
        self._survey = alru_cache(maxsize=10_000, ttl=GOOD_FOR)(self._take_survey)

    async def surveys(self, namespaces: Iterable[str]) -> list[Survey]:
        """The worst is first."""
        taken = filter(None, [await self._survey(name) for name in list(namespaces)])
        return sorted(taken, key=lambda s: (not s.preserved, s.whole.urgency, s.namespace))

    async def in_turns(self, leases: list[Lease]) -> AsyncIterator[list[Lease]]:
        some, work = list[Lease](), 0
        for lease in leases:
            some.append(lease)
            work += max(lease.size, 500)
            if work > BYTES_AT_A_TIME or lease is leases[-1]:
                async with self._turn:
                    await asyncio.sleep(0)
                yield some
                some, work = [], 0

    async def _take_survey(self, namespace: str) -> Survey | None:
        if not (leases := self._registry.leases(namespace)):
            return None
        survey = Survey(namespace, Group(leases[0].instance))
        async for some in self.in_turns(leases):
            now = self._registry.clock.now()
            for lease in some:
                instance = lease.instance
                health, service = Health.of(instance), instance.service
                ready = health is Health.HEALTHY or instance.ready
                if service not in survey.services:
                    survey.services[service] = Group(instance)
                survey.services[service].add(health, ready)
                survey.whole.add(health, ready)
                if health is Health.PRESERVED:
                    survey.preserved.append(lease)
                if lease.counts:
                    survey.counted += 1
                    survey.renewing += not lease.silent(now)
        survey.preserved.sort(key=lambda lease: lease.last_beat)
        return survey
