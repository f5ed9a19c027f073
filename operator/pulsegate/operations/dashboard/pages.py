"""The facts on each page."""

import heapq
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from pulsegate.errors import Forbidden, Invalid
from pulsegate.gateway.store import Store
from pulsegate.links.questions import Questions
from pulsegate.operations.dashboard import drawing
from pulsegate.operations.dashboard.query import Query
from pulsegate.operations.journal import Journal
from pulsegate.operations.survey import SEVERITY, Health, Survey, Surveyor, totals
from pulsegate.registry.callers import Caller
from pulsegate.registry.instance import Key, Phase
from pulsegate.registry.lease import Lease
from pulsegate.registry.preservation import kept_for
from pulsegate.registry.sharing import Scope, alone

T = TypeVar("T", bound=tuple[Any, ...])
Facts = dict[str, object]

PAGE_SIZE = 50
MOST_BANNERS = 3
MOST_KEPT_SHOWN = 8


class Page(NamedTuple, Generic[T]):
    rows: list[T]
    number: int
    total: int
    size: int = PAGE_SIZE


def _page(rows: list[T], number: int) -> Page[T]:
    """In the rows' own order. A list shrinks as it is looked at, so past its end is the last."""
    number = min(number, max(1, -(-len(rows) // PAGE_SIZE)))
    first = heapq.nsmallest(number * PAGE_SIZE, rows)
    return Page(first[(number - 1) * PAGE_SIZE :], number, len(rows))


class Pages:
    def __init__(
        self, store: Store, surveyor: Surveyor, journal: Journal, questions: Questions
    ) -> None:
        self._store = store
        self._replica = store.replica
        self._registry = store.replica.registry
        self._surveyor = surveyor
        self._journal = journal
        self._questions = questions
        questions.answerers["sender"] = self._sender

    async def draw(self, scope: Scope, query: Query) -> tuple[int, str]:
        if query.namespace and not scope.holds(query.namespace):
            raise Forbidden(f"you may not see the namespace {query.namespace}")
        visible = scope.among(self._registry.namespaces)
        shown = alone(query.namespace) if query.namespace else scope
        if query.instance:
            template, facts = "instance", await self._instance(query)
        else:
            surveys = await self._surveyor.surveys(shown.among(visible))
            if query.lists_instances:
                template, facts = "instances", await self._instances(surveys, query)
            else:
                template, facts = "overview", self._overview(shown, surveys, query)
            preserving = [survey for survey in surveys if survey.preserved]
            facts |= {
                "banners": list(map(self._banner, preserving[:MOST_BANNERS])),
                "also_preserving": preserving[MOST_BANNERS:],
            }
        health = self._store.health
        page = drawing.page(
            template,
            query=query,
            namespaces=visible,
            sees_all=scope.names is None,
            replica=self._replica,
            eureka_peers=self._store.eureka_peers,
            timely=self._store.timely,
            vitals=self._store.vitals,
            status=health.status,
            degraded=[
                each for each in health.degraded_namespaces().items() if shown.holds(each[0])
            ],
            now=self._registry.clock.wall(),
            **facts,
        )
        return 404 if facts.get("lease", True) is None else 200, page

    def _overview(self, shown: Scope, surveys: list[Survey], query: Query) -> Facts:
        services = [
            (group.urgency, survey.namespace, service, group)
            for survey in surveys
            for service, group in survey.services.items()
        ]
        return {
            "surveys": surveys,
            "totals": totals(surveys),
            "services": _page(services, query.page),
            "transitions": self._journal.latest(8, lambda key: shown.holds(key.namespace)),
        }

    async def _instances(self, surveys: list[Survey], query: Query) -> Facts:
        found = []
        for survey in surveys:
            leases = self._registry.leases(survey.namespace, query.service)
            async for some in self._surveyor.in_turns(leases):
                found += [
                    (SEVERITY[Health.of(lease.instance)], lease.instance.key, lease)
                    for lease in some
                    if query.finds(lease.instance)
                ]
        return {"found": _page(found, query.page)}

    async def _instance(self, query: Query) -> Facts:
        if not (query.namespace and query.instance):
            raise Invalid("namespace: must be given with instance")
        key = Key(query.namespace, query.instance)
        sender, lease = await self._sender(*key), self._registry.lease(key)
        facts: Facts = {
            "key": key,
            "lease": lease,
            "transitions": self._journal.latest(20, key.__eq__),
        }
        if lease:
            facts |= {
                "sender": sender,
                "unheard": self._registry.unheard_for(key),
                "kept_for": self._kept_for(lease),
            }
        return facts

    async def _sender(self, namespace: str, name: str) -> str | None:
        lease, leader = self._registry.lease(Key(namespace, name)), self._replica.leader
        sender = lease and lease.sender
        if isinstance(sender, Caller):
            return str(sender)
        for follower in leader.in_step() if leader else ():
            if follower.peer.name == sender:
                answer = await self._questions.ask(follower.peer, "sender", namespace, name)
                return answer and f"{answer}, to the replica {follower.peer.host}"
        return None

    def _banner(self, survey: Survey) -> Facts:
        kept = survey.preserved[:MOST_KEPT_SHOWN]
        return {
            "survey": survey,
            "policy": self._registry.policies[survey.namespace].self_preservation,
            "tally": kept[0].tally,
            "kept": [(lease, self._kept_for(lease)) for lease in kept],
        }

    def _kept_for(self, lease: Lease) -> float | None:
        """None if there is no end in sight."""
        policy = self._registry.policies[lease.instance.key.namespace].self_preservation
        seconds = kept_for(lease, policy, self._registry.clock.now())
        return seconds if lease.instance.phase is Phase.PRESERVED and seconds < inf else None
