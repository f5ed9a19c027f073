"""Finds out which namespaces are gone. It asks only where something suggests it."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Collection

from async_lru import alru_cache

from pulsegate.health import Health, NamespaceState, Source, Status
from pulsegate.kube.api import DRY_RUN, NAMESPACES, REGISTRIES, Api, namespace_in
from pulsegate.kube.controllers import registries
from pulsegate.kube.errors import ApiError, Failure

CHECK_PERIOD = 2.0
CHECK_TIMEOUT = 1.0
# One that is gone, and that the settings do not name, is forgotten once no client asks for it.
GONE_REMEMBERED_FOR = 120.0
MAX_GONE_REMEMBERED = 1000


class Namespaces:
    def __init__(
        self, api: Api, health: Health, listed: Collection[str], on_gone: Callable[[str], None]
    ) -> None:
        """`listed` are those that the settings name."""
        self._listed = listed
        # A fleet that starts at once shares one question.
        self.refresh = alru_cache(maxsize=MAX_GONE_REMEMBERED, ttl=CHECK_PERIOD)(self._check)
        self._api = api
        self._health = health
        self._on_gone = on_gone
        self._suspects: set[str] = set()
        self._checking: set[str] = set()
        # When each that is not listed was last found gone, longest ago first.
        self._gone = OrderedDict[str, float]()
        api.on_failure(self._on_failure)

    def suspect(self, namespace: str) -> None:
        self._suspects.add(namespace)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_PERIOD)
            suspects = self._suspects.union(filter(self._health.is_gone, self._listed))
            self._suspects = set()
            await asyncio.gather(*map(self._check, suspects))
            self._forget_old()

    def _on_failure(self, path: str, error: ApiError) -> None:
        # A namespace takes our Role with it.
        if error.failure in (Failure.NO_NAMESPACE, Failure.NO_RIGHT):
            namespace = namespace_in(path)
            if namespace and namespace not in self._checking:
                self.suspect(namespace)

    async def _check(self, namespace: str) -> None:
        self._checking.add(namespace)
        try:
            gone = await self._is_gone(namespace)
        except ApiError:
            return
        finally:
            self._checking.discard(namespace)
        self._gone.pop(namespace, None)
        status = Status(NamespaceState.GONE, "it does not exist, or is being deleted")
        self._health.report_namespace(namespace, Source.NAMESPACE, status if gone else None)
        if gone and namespace not in self._listed:
            self._gone[namespace] = time.monotonic()
            self._forget_old()
        if gone:
            self._on_gone(namespace)

    async def _is_gone(self, namespace: str) -> bool:
        """A dry run needs no more rights. But where we have none at all, it tells nothing."""
        try:
            await self._api.call(
                "POST",
                REGISTRIES.collection(namespace),
                REGISTRIES.new({"name": registries.NAME}, spec={}),
                query=DRY_RUN,
                timeout=CHECK_TIMEOUT,
            )
        except ApiError as error:
            if error.failure in (Failure.NO_NAMESPACE, Failure.REJECTED):
                return error.failure is Failure.NO_NAMESPACE
            if error.failure is not Failure.NO_RIGHT:
                raise
            body = await self._api.find(f"{NAMESPACES.collection()}/{namespace}", CHECK_TIMEOUT)
            return body is None or "deletionTimestamp" in body["metadata"]
        return False

    def _forget_old(self) -> None:
        oldest = time.monotonic() - GONE_REMEMBERED_FOR
        while self._gone and (
            len(self._gone) > MAX_GONE_REMEMBERED or next(iter(self._gone.values())) < oldest
        ):
            namespace, _ = self._gone.popitem(last=False)
            self._health.report_namespace(namespace, Source.NAMESPACE, None)
