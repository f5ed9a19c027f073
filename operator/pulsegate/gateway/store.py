"""What stands behind the registry."""

import asyncio
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import NamedTuple

from pulsegate.gateway.access.credentials import Credentials
from pulsegate.health import Health
from pulsegate.registry.instance import Instance, Key
from pulsegate.registry.limits import with_service
from pulsegate.registry.nacos_spec import NacosService
from pulsegate.registry.spec import RegistrySpec
from pulsegate.replicas.ledger import MICROSECONDS
from pulsegate.replicas.replica import Replica


class Vitals(NamedTuple):
    """How the two ways between us and Kubernetes are doing. Ages are in seconds."""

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

    def __init__(self, replica: Replica, health: Health) -> None:
        self.replica = replica
        self.health = health
        self.eureka_peers: list[PeerStanding] = []

    @property
    def may_expire(self) -> bool:
        """Whether silence can be held against anyone just now."""
        return self.health.allows.expires

    @property
    def timely(self) -> bool:
        """Whether leases say who is silent just now: we have every beat, and their clock runs."""
        return self.replica.leader is not None

    @property
    def vitals(self) -> Vitals | None:
        return None

    @property
    def fatal_error(self) -> str | None:
        """Why this process should now make way for a new one, if it should."""
        return None

    def seconds(self) -> int:
        """On the clock that replicas share, which no jump of a wall clock moves."""
        return self.replica.ledger.now() // MICROSECONDS

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Leave in `tasks` whatever fills the registry and keeps the two in step."""
        self.replica.lead(1)
        self.health.loaded = True

    async def look_for_pod(self, ip: str, namespace: str | None) -> None:
        """Return once the registry rightly knows which pod has this address, or raise Unavailable.

        With a namespace, a pod of any other may stay unknown.
        """

    async def refresh_namespace(self, namespace: str) -> None:
        """Tell `health` whether it is gone."""

    def check_writable(self, namespace: str) -> None:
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
