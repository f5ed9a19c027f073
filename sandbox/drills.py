"""Faults to put three replicas through, under traffic. Each ends with all of them ready again."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import aiohttp

from sandbox.cluster import Cluster
from sandbox.nacos import Nacos
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.replicas import Member, ReplicaSet, running_replicas
from sandbox.server import install_chart
from sandbox.traffic import INTERVAL, LASTING, Tally, Traffic
from sandbox.wire import http_response

# Longer than a lease of the fleet, so that beats that were lost would show.
LEASE_AND_MORE = 3 * INTERVAL + 2
PASSWORD = "a password of some length"

Drill = Callable[["Ground"], Awaitable[None]]
DRILLS: dict[str, Drill] = {}


class Ground:
    def __init__(self, replicas: ReplicaSet, traffic: Traffic, outage: float) -> None:
        self.replicas = replicas
        self.traffic = traffic
        self.cluster = replicas.ns.cluster
        # How long the API server is frozen for.
        self.outage = outage

    async def run(self, drill: Drill) -> Tally:
        corpse = await self.traffic.add_corpse()
        await drill(self)
        await self.replicas.ready()
        # One that dies now goes only once the leader judges again, with any extra time used up.
        for name in (corpse, await self.traffic.add_corpse()):
            while not await self.traffic.is_gone(name):
                await asyncio.sleep(0.2)
        async with self.traffic.changing:
            return await self.traffic.tally()

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Beats, changes and reads must go on, with no request refused by every replica."""
        counts = self.traffic.counts
        before = counts.copy()
        yield
        done = counts - before
        assert done.keys() - {"overrides"} == {"beats", "changes", "reads"}, done


@contextlib.asynccontextmanager
async def drill_ground(cluster: Cluster, size: int, outage: float) -> AsyncIterator[Ground]:
    ns = await Namespace.create(cluster)
    login = await ns.add_login("login", "drill", PASSWORD)
    await install_chart(ns, writeRate=500, drainSeconds=1)
    async with (
        running_replicas(ns, 3, module="sandbox.skewed") as replicas,
        aiohttp.ClientSession(headers=login, connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as tasks,
    ):
        async with Nacos(replicas.processes[0].nacos_port) as nacos:
            token = (await nacos.log_in("drill", PASSWORD)).body["accessToken"]
        traffic = Traffic(replicas, session, size, token)
        running = await traffic.start(tasks)
        yield Ground(replicas, traffic, outage)
        for task in running:
            task.cancel()
    await cluster.call("DELETE", ns.instances)


def drill(function: Drill) -> Drill:
    DRILLS[function.__name__.replace("_", " ")] = function
    return function


async def _says(member: Member, words: str) -> None:
    async def does() -> bool:
        return words in await member.process.readiness()

    await until(does)


@drill
async def leader_killed(ground: Ground) -> None:
    leader = await ground.replicas.leader()
    with ground.uninterrupted():
        leader.process.stop()
        await ground.replicas.leader(but_not=leader)
    leader.process.start()


@drill
async def follower_killed(ground: Ground) -> None:
    follower = await ground.replicas.follower()
    with ground.uninterrupted():
        follower.process.stop()
        await asyncio.sleep(3)
    follower.process.start()


@drill
async def leader_frozen_past_its_lease(ground: Ground) -> None:
    leader = await ground.replicas.leader()
    with ground.uninterrupted():
        leader.process.freeze()
        successor = await ground.replicas.leader(but_not=leader)
        await asyncio.sleep(2)
        leader.process.thaw()
        await leader.process.ready()
    assert await ground.replicas.leader() is successor


@drill
async def rolling_restart(ground: Ground) -> None:
    with ground.uninterrupted():
        for process in ground.replicas.processes:
            assert await asyncio.to_thread(process.stop, signal.SIGTERM) == 0
            process.start()
            await process.ready()


@drill
async def all_killed(ground: Ground) -> None:
    for process in ground.replicas.processes:
        process.popen.kill()
    for process in ground.replicas.processes:
        process.stop()
        process.start()
    await ground.replicas.ready()
    await ground.traffic.beat_the_changed_once()


@drill
async def api_server_frozen(ground: Ground) -> None:
    with ground.uninterrupted():
        ground.cluster.apiserver.freeze()
        try:
            await asyncio.sleep(ground.outage)
        finally:
            ground.cluster.apiserver.thaw()


@drill
async def api_server_answering_429_and_then_500(ground: Ground) -> None:
    with ground.uninterrupted():
        for status in (429, 500):
            with ground.replicas.answered_with(http_response(status)):
                await asyncio.sleep(ground.outage / 3)


@drill
async def api_server_restarted_and_watches_expired(ground: Ground) -> None:
    ns, traffic = ground.replicas.ns, ground.traffic
    await ns.declare("unnoticed", service="deleted", lease=LASTING)
    while not (await ns.instance("unnoticed")).get("status"):
        await asyncio.sleep(0.05)
    with ground.uninterrupted(), ground.replicas.cut_from_api(*ground.replicas.members):
        await ground.cluster.restart_apiserver()
        await ground.cluster.call("DELETE", f"{ns.instances}/unnoticed")
        await ground.cluster.restart_apiserver()
        for member in ground.replicas.members:
            member.to_api.reset()
    await until(lambda: traffic.is_gone("unnoticed"), timeout=120)


@drill
async def follower_cut_off_from_the_leader(ground: Ground) -> None:
    follower = await ground.replicas.follower()
    with ground.uninterrupted(), ground.replicas.cut_from_peers(follower):
        await _says(follower, "cannot reach the leader")
        await asyncio.sleep(LEASE_AND_MORE - 3)


@drill
async def leader_cut_off_from_the_api_server(ground: Ground) -> None:
    leader = await ground.replicas.leader()
    with ground.uninterrupted(), ground.replicas.cut_from_api(leader):
        await ground.replicas.leader(but_not=leader)
        await until(lambda: "following" in leader.process.log.rpartition("ready, leading")[2])
        assert await leader.process.readiness() == "ok"


@drill
async def leader_cut_off_from_clients(ground: Ground) -> None:
    with ground.uninterrupted():
        ground.traffic.unreachable = await ground.replicas.leader()
        await asyncio.sleep(LEASE_AND_MORE)
        ground.traffic.unreachable = None


@drill
async def leader_cut_off_from_clients_and_replicas(ground: Ground) -> None:
    leader = ground.traffic.unreachable = await ground.replicas.leader()
    with ground.replicas.cut_from_peers(leader):
        await ground.replicas.leader(but_not=leader)
        assert await leader.process.readiness() != "ok"
    ground.traffic.unreachable = None


@drill
async def wall_clock_jumping_an_hour_each_way(ground: Ground) -> None:
    """The leader's jumps forward and a follower's back, and then each past where it began."""
    leader, follower = await ground.replicas.leader(), await ground.replicas.follower()
    forward, back = signal.SIGUSR1, signal.SIGUSR2
    with ground.uninterrupted():
        for first, second in ((forward, back), (back, forward), (back, forward), (forward, back)):
            leader.process.popen.send_signal(first)
            follower.process.popen.send_signal(second)
            await asyncio.sleep(1.5)
    assert await ground.replicas.leader() is leader
