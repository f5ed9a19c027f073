"""Tells an Ephemeral object that someone deleted from one that went with its CRD.

The watch reports both alike, so the API server is asked whether the CRD is being deleted. Until it
has answered, the instance stays listed and its object is not written again.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from pulsegate.health import Health, ReplicaState
from pulsegate.kube.api import DRY_RUN, INSTANCES, Api
from pulsegate.kube.errors import ApiError, Failure
from pulsegate.registry.instance import Key
from pulsegate.replicas.ledger import Ledger

# Deletions that come this close together share one question.
BATCH_PERIOD = 0.05
MAX_ATTEMPTS = 3
TIMEOUT = RETRY_PERIOD = 1.0

_NO_VERDICT = (Failure.UNAVAILABLE, Failure.UNAUTHORIZED, Failure.THROTTLED)


class Deletions:
    def __init__(
        self, api: Api, ledger: Ledger, health: Health, on_checked: Callable[[Key], None]
    ) -> None:
        self._health = health
        self._api = api
        self._ledger = ledger
        self._registry = ledger.registry
        self._on_checked = on_checked
        self._unchecked: dict[str, set[Key]] = {}
        self._due = asyncio.Event()

    def check(self, key: Key) -> None:
        """Of an entry in the ledger's `deletions`."""
        self._unchecked.setdefault(key.namespace, set()).add(key)
        self._due.set()

    def confirm(self, key: Key) -> None:
        """Remove the instance, unless its client has registered again since the deletion."""
        if self._ledger.has_vanished(key):
            self._registry.forget(key)
        self._ledger.deletions.pop(key, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._due.wait()
                self._due.clear()
                for check in self.due_checks():
                    tasks.create_task(check, name="deletion check")
                await asyncio.sleep(BATCH_PERIOD)

    def due_checks(self) -> list[Coroutine[Any, Any, None]]:
        unchecked, self._unchecked = self._unchecked, {}
        return [self._settle(namespace, keys) for namespace, keys in unchecked.items()]

    async def _settle(self, namespace: str, keys: set[Key]) -> None:
        on_purpose = await self._crd_stays(namespace)
        for key in keys & self._ledger.deletions.keys():
            if not on_purpose:
                del self._ledger.deletions[key]
            elif not self._registry.following:
                self.confirm(key)
            self._on_checked(key)

    async def _crd_stays(self, namespace: str) -> bool:
        """A CRD that is being deleted refuses every create at once, before admission sees it."""
        path, nameless = INSTANCES.collection(namespace), INSTANCES.new({})
        for _ in range(MAX_ATTEMPTS):
            try:
                await self._api.call("POST", path, nameless, query=DRY_RUN, timeout=TIMEOUT)
                return True
            except ApiError as error:
                # Having no right counts as a verdict: the namespace is going, and took our Role.
                if error.failure not in _NO_VERDICT:
                    return error.failure is not Failure.NO_KIND
            await asyncio.sleep(RETRY_PERIOD)
        # If nothing else is wrong, a tenant's webhook fails. Otherwise keeping it is safer.
        return self._health.status.state is not ReplicaState.DEGRADED
