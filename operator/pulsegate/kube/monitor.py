"""Finds out whether a failed request means that the whole installation lacks something.

While no request fails, it asks nothing.
"""

import asyncio
import contextlib

from async_lru import alru_cache

from pulsegate.health import Health, Source
from pulsegate.kube import rights
from pulsegate.kube.api import DRY_RUN, INSTANCES, REGISTRIES, Api
from pulsegate.kube.errors import ApiError, Failure
from pulsegate.settings import Settings

CHECK_PERIOD = 1.0
PING_TIMEOUT = 3.0

_OUR_KINDS = (INSTANCES, REGISTRIES)
_PINGED = (Source.API_SERVER, Source.ACCESS, Source.CRDS)


class Monitor:
    def __init__(self, api: Api, health: Health, settings: Settings) -> None:
        # Everyone whose request has just failed shares one question.
        self.ping = alru_cache(ttl=0.2)(self._ping)
        self._api = api
        self._health = health
        self._to_start = list(rights.to_start(settings))
        self._to_run = list(rights.to_run(settings))
        self._due = asyncio.Event()
        self._due.set()
        self._rights_due = True
        # Where a create was last refused because its CRD is being deleted.
        self._refused_at: str | None = None
        api.on_failure(self._on_failure)

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            await self.ping()
            if self._rights_due and not self._health.has_fault(Source.API_SERVER):
                await self._check_rights()
            if self._rights_due:
                self._due.set()
            await asyncio.sleep(CHECK_PERIOD)

    async def wait_until_equipped(self) -> None:
        """Until the API server is reachable, and we have every right that a start needs."""
        while self._rights_due or not self._is_reachable:
            await asyncio.sleep(0.02)

    async def wait_until_reachable(self) -> None:
        """Until the API server answers, knows us, and has the CRDs."""
        await self.ping()
        while not self._is_reachable:
            await asyncio.sleep(0.1)

    @property
    def _is_reachable(self) -> bool:
        return not any(map(self._health.has_fault, _PINGED))

    def _on_failure(self, path: str, error: ApiError) -> None:
        if error.failure is Failure.NO_RIGHT and any(r.may_cover(path) for r in self._to_run):
            self._rights_due = True
            self._due.set()
        elif error.failure in (Failure.UNAVAILABLE, Failure.UNAUTHORIZED, Failure.NO_KIND):
            self._due.set()
        if error.failure is Failure.NO_KIND and error.status != 404:
            self._refused_at = path

    async def _ping(self) -> None:
        """One request tells whether the API server answers, knows us, and has the CRDs."""
        source, reason = Source.CRDS, None
        try:
            answer = await self._api.call("GET", INSTANCES.root, timeout=PING_TIMEOUT)
            reason = _missing_crd({resource["name"] for resource in answer["resources"]})
            reason = reason or await self._terminating_crd()
        except ApiError as error:
            if error.failure is Failure.NO_KIND:
                reason = _missing_crd(set())
            elif error.failure is Failure.UNAVAILABLE:
                source, reason = Source.API_SERVER, str(error)
            elif error.failure is Failure.UNAUTHORIZED:
                source, reason = Source.ACCESS, "the API server refuses pulsegate's credentials"
            else:
                source, reason = Source.ACCESS, f"the API server turns pulsegate away: {error}"
        for each in _PINGED:
            self._health.report(each, reason if each is source else None)
        if reason:
            self._due.set()

    async def _terminating_crd(self) -> str | None:
        """An object's finalizer can hold one for ever, and discovery lists it all the while."""
        path, self._refused_at = self._refused_at, None
        kind = next((each for each in _OUR_KINDS if path and path.endswith(each.plural)), None)
        if path and kind:
            # If it is refused for the same reason, `_on_failure` notes that again.
            with contextlib.suppress(ApiError):
                await self._api.call(
                    "POST", path, kind.new({}), query=DRY_RUN, timeout=PING_TIMEOUT
                )
        if kind and self._refused_at:
            return (
                f"the CRD {kind.plural}.{kind.group} is being deleted: remove any finalizer that "
                "holds one of its objects, and then install it again"
            )
        return None

    async def _check_rights(self) -> None:
        needed = self._to_run if self._health.loaded else self._to_start
        try:
            missing = await rights.describe_missing(self._api, needed)
        except ApiError as error:
            if self._health.loaded:
                return
            missing = f"cannot ask which rights pulsegate has: {error}"
        self._health.report(Source.RIGHTS, missing)
        self._rights_due = missing is not None


def _missing_crd(installed: set[str]) -> str | None:
    for kind in _OUR_KINDS:
        if kind.plural not in installed:
            return (
                f"the CRD {kind.plural}.{kind.group} is not installed: install the chart with "
                "crds.enabled=true, or run `pulsegate crds | kubectl apply -f -`"
            )
    return None
