"""The Lease that says which replica may judge and write.

The `kubernetes` client's elector has no timeouts and runs on wall time, so it could go on leading
long after its Lease has passed to another.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from math import inf

from pulsegate.errors import Fatal
from pulsegate.kube.api import LEASES, REQUEST_TIMEOUT, Api, ApiError, Json
from pulsegate.registry.instance import Key

log = logging.getLogger(__name__)

NAME = "pulsegate"
DURATION = 15
# The leader stops this long after its last renewal: its last write is over before another starts.
TENURE = DURATION - REQUEST_TIMEOUT
RENEW_PERIOD = 2.0
STANDBY_PERIOD = 0.5


class Leadership:
    def __init__(self, api: Api, namespace: str, seat: str) -> None:
        """`seat` is what only one live process can have, such as a host's port."""
        self._api = api
        self._key = Key(namespace, NAME)
        self._seat = seat
        self._identity = f"{seat}/{secrets.token_hex(4)}"
        self._renewed = -inf

    def holds(self) -> bool:
        return time.monotonic() - self._renewed < TENURE

    async def acquire(self, report: Callable[[str], None]) -> None:
        seen, seen_at = None, 0.0
        while True:
            try:
                lease = await self._api.find(LEASES.path(self._key))
                spec = lease["spec"] if lease else {}
                # Timed on our own clock from when we saw it change, so skew cannot matter.
                if spec != seen:
                    seen, seen_at = spec, time.monotonic()
                lapsed = time.monotonic() - seen_at > spec.get("leaseDurationSeconds", DURATION)
                holder = _holder(lease)
                # Whoever had our seat is dead, so a restart need not wait for its Lease.
                if not holder or lapsed or holder.rpartition("/")[0] == self._seat:
                    return await self._claim(lease)
                report(f"standing by: {holder} holds the Lease {self._key}")
            except ApiError as error:
                report(f"cannot take the Lease {self._key}: {error}")
            await asyncio.sleep(STANDBY_PERIOD)

    async def keep(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(RENEW_PERIOD)
            try:
                lease = await self._api.find(LEASES.path(self._key))
                if lease and _holder(lease) != self._identity:
                    self._renewed = -inf
                    # What we have in memory may be out of date by now. A restart reloads it.
                    raise Fatal(f"lost the Lease {self._key} to another replica")
                await self._claim(lease)
            except ApiError as error:
                if not failing:
                    log.warning("cannot renew the Lease, so evictions will pause: %s", error)
                failing = True
            else:
                if failing:
                    log.info("renewed the Lease again")
                failing = False

    async def release(self) -> None:
        """Spare the next leader the wait."""
        if not self.holds():
            return
        self._renewed = -inf
        with contextlib.suppress(ApiError):
            lease = await self._api.find(LEASES.path(self._key))
            if lease and _holder(lease) == self._identity:
                lease["spec"]["holderIdentity"] = ""
                await self._api.call("PUT", LEASES.path(self._key), lease)

    async def _claim(self, lease: Json | None) -> None:
        """Take or renew the Lease. The API server refuses if it changed since it was read."""
        started = time.monotonic()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease["spec"] if lease else {}
        if _holder(lease) != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
        spec |= {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": DURATION,
            "renewTime": now,
        }
        if lease:
            await self._api.call("PUT", LEASES.path(self._key), lease)
        else:
            body = LEASES.new({"name": NAME}, spec=spec)
            await self._api.call("POST", LEASES.collection(self._key.namespace), body)
        self._renewed = started


def _holder(lease: Json | None) -> str:
    return str(lease["spec"].get("holderIdentity", "")) if lease else ""
