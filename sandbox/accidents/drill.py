"""Plays accidents one after another, and records what two tenants see of each."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from enum import Flag, auto
from functools import partial
from typing import NamedTuple

from pulsegate.kube.rights import to_serve
from sandbox.accidents import faults
from sandbox.accidents.site import Site
from sandbox.accidents.workload import Observations, Workload
from sandbox.process import until

TENANTS_NETWORK, BYSTANDERS_NETWORK = "127.0.21", "127.0.22"


class Reach(Flag):
    """What an accident breaks, besides things of the tenant that has it."""

    TENANT = 0
    # It touches the bystander too, whose writes may then wait and whose overrides may get 503.
    SHARED = auto()
    # A pod watch is broken while the API server answers, so callers by address may get 503.
    POD_WATCH = auto()
    # pulsegate gets no answer from the API server, so it cannot know a new pod by its address.
    API_SERVER = auto()
    # Nobody can use the API server, or what they do there is undone.
    CLUSTER = auto()
    # The tenant's namespace goes, with all that runs in it.
    NAMESPACE = auto()


class Scenario(NamedTuple):
    name: str
    play: Callable[[Site], AbstractAsyncContextManager[None]]
    reach: Reach = Reach.TENANT


class Outcome(NamedTuple):
    scenario: Scenario
    bystander: Observations
    tenant: Observations
    # From the end of the accident until every replica agreed with the cluster.
    recovery: float

    def broken_promises(self) -> list[str]:
        """All but those about time, which only a benchmark can judge."""
        reach, broken = self.scenario.reach, []
        for who, seen in (("bystander", self.bystander), ("tenant", self.tenant)):
            allowed = set()
            if Reach.SHARED in reach:
                allowed.add("override 503")
            if Reach.API_SERVER in reach:
                allowed.add("register 503")
            if Reach.POD_WATCH in reach and (Reach.SHARED in reach or who == "tenant"):
                allowed |= {"read by address 503", "register 503"}
            broken += [f"{who}: {n} x {k}" for k, n in seen.failures.items() if k not in allowed]
            broken += [f"{who}: {name} was unlisted" for name in sorted(seen.unlisted)]
        return broken


def scenarios(rng: random.Random, *, listed: bool) -> list[Scenario]:
    """One of each kind, in random order. Where a kind has variants, it is one of those."""
    shared, blind = Reach.SHARED, Reach.SHARED | Reach.POD_WATCH
    answer = rng.choice(list(faults.BAD_WATCH_ANSWERS))
    verb, resource = rng.choice(
        [
            *(str(right).split()[:2] for right in to_serve("")),
            *(["get", "leases"], ["update", "leases"], ["create", "tokenreviews"]),
        ]
    )
    no_right = partial(faults.right_removed, verb=verb, resource=resource)
    no_secrets = partial(faults.role_deleted, purpose="secrets")
    throttled, failed = (partial(faults.api_server_answers, status=code) for code in (429, 500))
    every = [
        Scenario("A namespace is deleted", faults.namespace_deleted, Reach.NAMESPACE),
        Scenario("Its Role for Secrets is deleted", no_secrets),
        Scenario("Its quota refuses 300 instances", faults.quota_exceeded),
        Scenario("A policy denies its writes", faults.policy_denies_writes),
        Scenario("A webhook hangs on its writes", faults.webhook_hangs),
        Scenario("150 clients register each second", faults.clients_repeat_their_registrations),
        Scenario("60 of its pods flap", faults.pods_flap),
        Scenario("The CRDs are deleted", faults.crds_deleted, shared),
        Scenario("A right is removed", no_right, blind if resource == "pods" else shared),
        Scenario("The Lease is deleted", faults.lease_deleted, shared),
        Scenario("A policy denies the Lease", faults.lease_denied, shared),
        Scenario("Connections are cut again and again", faults.connections_cut, blind),
        Scenario("Watches get bad answers", partial(faults.watches_fail, answer=answer), blind),
        Scenario("The leader's watches fall silent", faults.leaders_watches_fall_silent, blind),
        Scenario("The API server answers 429", throttled, blind),
        Scenario("The API server answers 500", failed, shared | Reach.API_SERVER),
        Scenario("The API server is restarted", faults.api_server_stopped, blind | Reach.CLUSTER),
        Scenario("The API server is frozen", faults.api_server_frozen, shared | Reach.CLUSTER),
        Scenario("etcd is restored", faults.etcd_restored, blind | Reach.CLUSTER),
        Scenario("The leader is restarted", faults.leader_restarted, shared),
    ]
    if listed:
        failing = partial(faults.tenants_watches_fail, answer=answer)
        every += [
            Scenario("Its Role is deleted", faults.role_deleted, Reach.POD_WATCH),
            Scenario("Its watches get bad answers", failing, Reach.POD_WATCH),
        ]
    return rng.sample(every, len(every))


def endless(seed: int, *, listed: bool) -> Iterator[tuple[Scenario, float]]:
    """Each with how long it lasts: some end before pulsegate can notice, some outlast the Lease."""
    rng = random.Random(seed)
    while True:
        for scenario in scenarios(rng, listed=listed):
            yield scenario, rng.choice([2, 6, 10, 16])


class Drill:
    def __init__(self, site: Site, tasks: asyncio.TaskGroup) -> None:
        self.tenant = Workload(site, site.tenant, TENANTS_NETWORK)
        self.bystander = Workload(site, site.bystander, BYSTANDERS_NETWORK)
        self._site = site
        self._tasks = tasks

    async def play(self, scenario: Scenario, seconds: float) -> Outcome:
        loses_namespace = Reach.NAMESPACE in scenario.reach
        workloads = [self.bystander] if loses_namespace else [self.bystander, self.tenant]
        for workload in workloads:
            await workload.prepare_change()
        if loses_namespace:
            await self.tenant.stop()

        async with self.bystander.rolling if Reach.CLUSTER in scenario.reach else asyncio.Lock():
            async with scenario.play(self._site):
                await asyncio.sleep(seconds / 2)
                for workload in () if Reach.CLUSTER in scenario.reach else workloads:
                    await workload.make_change()
                await asyncio.sleep(seconds / 2)
            ended = time.monotonic()
            for workload in workloads:
                await until(workload.make_change)
        await self._wait_for_agreement(workloads)
        recovery = time.monotonic() - ended

        for workload in workloads:
            await workload.undo_change()
            await workload.switch_preservation_off()
        if loses_namespace:
            await self.tenant.start(self._tasks, rolls=False)
        async with self.bystander.rolling:
            seen = (self.bystander.take_observations(), self.tenant.take_observations())
        return Outcome(scenario, *seen, recovery)

    async def _wait_for_agreement(self, workloads: list[Workload]) -> None:
        deadline = time.monotonic() + 120
        while problems := [
            *filter(None, await self._site.degraded()),
            *filter(None, [await workload.disagreement() for workload in workloads]),
        ]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"pulsegate has not recovered: {problems}")
            await asyncio.sleep(0.25)


@contextlib.asynccontextmanager
async def running_drill(site: Site) -> AsyncIterator[Drill]:
    async with asyncio.TaskGroup() as tasks:
        drill = Drill(site, tasks)
        await drill.tenant.start(tasks, rolls=False)
        await drill.bystander.start(tasks, rolls=True)
        try:
            yield drill
        finally:
            await drill.tenant.stop()
            await drill.bystander.stop()
