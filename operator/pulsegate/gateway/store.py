"""What stands behind the registry."""

import asyncio
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import NamedTuple

from pulsegate.gateway.access.credentials import Credentials
from pulsegate.registry.instance import Instance, Key
from pulsegate.registry.limits import with_service
from pulsegate.registry.nacos_spec import NacosService
from pulsegate.registry.spec import RegistrySpec
from pulsegate.replicas.ledger import MICROSECONDS
from pulsegate.replicas.replica import Replica


class Vitals(NamedTuple):
    """How the two ways between us and Kubernetes are doing. Ages are in seconds."""

    storing: bool
    write_queue: Mapping[str, int]
    write_age: float
    writes: Mapping[str, int]
    watch_ages: Mapping[str, float]


@dataclass
class PeerStanding:
    """Of the way to an Eureka server."""

    name: str
    waiting: Sized
    problem: str | None = None


class Store:
    """As it is, this keeps nothing and asks nobody: `--standalone`. `kube.Cluster` fills it in."""

    # None when nobody is asked for any.
    credentials: Credentials | None = None
    peer_secret: bytes | None = None

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self.eureka_peers: list[PeerStanding] = []

    @property
    def closed(self) -> str | None:
        """Why requests cannot be answered at all, if they cannot."""
        return None

    @property
    def problem(self) -> str | None:
        """Why this replica is not ready, if it is not."""
        return self.closed

    @property
    def may_judge(self) -> bool:
        """Whether silence can be held against anyone just now."""
        return True

    @property
    def timely(self) -> bool:
        """Whether leases say who is silent just now: we have every beat, and their clock runs."""
        return self.replica.leader is not None

    @property
    def vitals(self) -> Vitals | None:
        return None

    def seconds(self) -> int:
        """On the clock that replicas share, which no jump of a wall clock moves."""
        return self.replica.ledger.now() // MICROSECONDS

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Leave in `tasks` whatever fills the registry and keeps the two in step."""
        self.replica.lead(1)

    async def look_for_pod(self, ip: str) -> None:
        """Tell the registry of a pod that our watch has yet to show, or raise Unavailable."""

    async def open_namespace(self, namespace: str) -> None:
        """Prepare for a namespace's first instance, or refuse if it can hold none."""

    def check_writable(self) -> None:
        """Raise Unavailable if it is already known that `flush` would."""

    def has_override(self, instance: Instance) -> bool:
        """Whether the instance's override, or its lack of one, is what is stored."""
        return True

    async def flush(self, key: Key, timeout: float) -> None:
        """Return once the instance is stored as it now is, or raise Unavailable."""

    async def set_nacos_service(
        self, namespace: str, path: str, settings: NacosService | None
    ) -> None:
        policies = self.replica.registry.policies
        services = with_service(policies[namespace].nacos_services, path, settings)
        policies.set(namespace, RegistrySpec(nacos_services=services))

    def resign(self) -> None:
        """From now on, leave the leading to any replica that stays."""

    async def drain(self) -> None:
        """Store or pass on what only we know, as far as a few seconds allow."""

    async def close(self) -> None:
        """Let go of everything, once the tasks have ended."""
