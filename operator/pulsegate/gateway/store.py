"""What stands behind the registry."""

import asyncio

from pulsegate.gateway.credentials import Credentials
from pulsegate.registry.instance import Key


class Store:
    """As it is, this keeps nothing and asks nobody: `--standalone`. `kube.Cluster` fills it in."""

    # None when nobody is asked for any.
    credentials: Credentials | None = None
    # Why requests cannot be answered at all, if they cannot.
    closed: str | None = None

    @property
    def problem(self) -> str | None:
        """Why this replica is not ready, if it is not."""
        return self.closed

    @property
    def may_judge(self) -> bool:
        """Whether silence can be held against anyone just now."""
        return not self.closed

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Fill the registry, and leave in `tasks` whatever keeps the two in step."""

    async def open_namespace(self, namespace: str) -> None:
        """Prepare for a namespace's first instance, or refuse if it can hold none."""

    def check_writable(self) -> None:
        """Raise Unavailable if it is already known that `flush` would."""

    async def flush(self, key: Key) -> None:
        """Return once the instance is stored as it now is, or raise Unavailable."""

    async def drain(self) -> None:
        """Store what is still unstored, as far as a few seconds allow."""

    async def close(self) -> None:
        """Let go of everything, once the tasks have ended."""
