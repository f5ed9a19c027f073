"""Several replicas of one release, whose ways to each other and to the API server can be cut."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from pulsegate.links.sockets import SENDER
from sandbox.namespace import Namespace
from sandbox.process import free_port, until
from sandbox.server import Pulsegate
from sandbox.wire import Wire


class Member(NamedTuple):
    process: Pulsegate
    from_peers: Wire
    to_api: Wire


class ReplicaSet:
    def __init__(self, ns: Namespace) -> None:
        self.ns = ns
        self.members: list[Member] = []

    @property
    def processes(self) -> list[Pulsegate]:
        return [member.process for member in self.members]

    async def ready(self) -> None:
        for process in self.processes:
            await process.ready()

    async def holder(self) -> Member | None:
        path = f"/apis/coordination.k8s.io/v1/namespaces/{self.ns.name}/leases/pulsegate"
        name = (await self.ns.find(path)).get("spec", {}).get("holderIdentity", "")
        return next((each for each in self.members if f":{each.process.port}/" in name), None)

    async def leader(self, but_not: Member | None = None) -> Member:
        async def another() -> Member | None:
            holder = await self.holder()
            return None if holder is but_not else holder

        member: Member = await until(another)
        return member

    async def follower(self) -> Member:
        leader = await self.leader()
        return next(member for member in self.members if member is not leader)

    @contextlib.contextmanager
    def cut_from_peers(self, one: Member) -> Iterator[None]:
        signature = f"{SENDER}: {one.from_peers.url}".encode()
        for member in self.members:
            member.from_peers.drops = lambda first: signature in first
        one.from_peers.drops = lambda first: True
        try:
            yield
        finally:
            for member in self.members:
                member.from_peers.drops = lambda first: False

    @contextlib.contextmanager
    def cut_from_api(self, *some: Member) -> Iterator[None]:
        for member in some:
            member.to_api.drops = lambda first: True
        try:
            yield
        finally:
            for member in some:
                member.to_api.drops = lambda first: False

    @contextlib.contextmanager
    def answered_with(self, response: bytes, *marks: bytes) -> Iterator[None]:
        """Each request to the API server that contains all of `marks` gets `response` instead."""
        for member in self.members:
            member.to_api.answers = lambda request: (
                response if all(mark in request for mark in marks) else None
            )
            member.to_api.reset(*marks)
        try:
            yield
        finally:
            for member in self.members:
                member.to_api.answers = lambda request: None


@contextlib.asynccontextmanager
async def running_replicas(ns: Namespace, count: int, **options: Any) -> AsyncIterator[ReplicaSet]:
    """The chart must be installed in `ns`."""
    replicas = ReplicaSet(ns)
    trust = ssl.create_default_context(cafile=ns.cluster.certificate)
    with contextlib.ExitStack() as cleanup:
        for _ in range(count):
            port = free_port()
            from_peers, to_api = Wire(port), Wire(ns.cluster.port, trust)
            for wire in (from_peers, to_api):
                await wire.open()
                cleanup.callback(wire.close)
            process = await Pulsegate.from_release(
                ns, f"--advertise={from_peers.url}", api_url=to_api.url, port=port, **options
            )
            cleanup.callback(process.stop)
            replicas.members.append(Member(process, from_peers, to_api))
        await replicas.ready()
        yield replicas
