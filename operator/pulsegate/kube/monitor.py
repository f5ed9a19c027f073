"""Finds out whether a failed request means that the whole installation lacks something.

While no request fails, it asks nothing.
"""

import asyncio
import contextlib

from async_lru import alru_cache

from pulsegate.health import Health, Source
from pulsegate.kube import rights
from pulsegate.kube.api import INSTANCES, REGISTRIES, Api
from pulsegate.kube.errors import ApiError, Failure
from pulsegate.settings import Settings

CHECK_PERIOD = 1.0
PING_TIMEOUT = 3.0

_PINGED = (Source.API_SERVER, Source.CREDENTIALS, Source.CRDS)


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
        api.on_failure(self._on_failure)

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            await self.ping()
            if self._rights_due and not self._health.has_fault(Source.API_SERVER):
                await self._check_rights()
            if not self._all_is_well:
                self._due.set()
            await asyncio.sleep(CHECK_PERIOD)

    async def wait_until_all_is_well(self) -> None:
        while not self._all_is_well:
            await asyncio.sleep(0.02)

    async def wait_until_reachable(self) -> None:
        """Until the API server answers, knows us, and has the CRDs."""
        await self.ping()
        while any(map(self._health.has_fault, _PINGED)):
            self._due.set()
            await asyncio.sleep(0.1)

    @property
    def _all_is_well(self) -> bool:
        return not (self._rights_due or any(map(self._health.has_fault, _PINGED)))

    def _on_failure(self, path: str, error: ApiError) -> None:
        if error.failure is Failure.NO_RIGHT and any(r.may_cover(path) for r in self._to_run):
            self._rights_due = True
            self._due.set()
        elif error.failure in (Failure.UNAVAILABLE, Failure.UNAUTHORIZED, Failure.NO_KIND):
            self._due.set()

    async def _ping(self) -> None:
        """One request tells whether the API server answers, knows us, and has the CRDs."""
        faults, served = dict[Source, str](), []
        try:
            served = (await self._api.call("GET", INSTANCES.root, timeout=PING_TIMEOUT))[
                "resources"
            ]
        except ApiError as error:
            if error.failure is Failure.UNAVAILABLE:
                return self._health.report(Source.API_SERVER, str(error))
            if error.failure is Failure.UNAUTHORIZED:
                faults[Source.CREDENTIALS] = "the API server refuses pulsegate's credentials"
            elif error.failure is not Failure.NO_KIND:
                faults[Source.CREDENTIALS] = f"the API server turns pulsegate away: {error}"
        installed = {resource["name"] for resource in served}
        if kind := next((k for k in (INSTANCES, REGISTRIES) if k.plural not in installed), None):
            faults[Source.CRDS] = (
                f"the CRD {kind.plural}.{kind.group} is not installed: install the chart with "
                "crds.enabled=true, or run `pulsegate crds | kubectl apply -f -`"
            )
        for source in _PINGED:
            self._health.report(source, faults.get(source))
        return None

    async def _check_rights(self) -> None:
        with contextlib.suppress(ApiError):
            needed = self._to_run if self._health.loaded else self._to_start
            missing = await rights.describe_missing(self._api, needed)
            self._health.report(Source.RIGHTS, missing)
            self._rights_due = missing is not None
