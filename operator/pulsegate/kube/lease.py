"""The Lease object that elections are held on, and the Secret that replicas know each other by.

The `kubernetes` client's elector has no timeouts and runs on wall time, so it could go on leading
long after its Lease has passed to another.
"""

import asyncio
import base64
import contextlib
import secrets
from collections.abc import Callable
from datetime import UTC, datetime

from pulsegate.health import Health, Source
from pulsegate.kube.api import LEASES, SECRETS, Api, Json
from pulsegate.kube.errors import ApiError
from pulsegate.registry.instance import Key
from pulsegate.replicas.election import Election, Tenancy
from pulsegate.replicas.messages import Peer, Term
from pulsegate.replicas.timing import DURATION, HOLD, QUIET, TENURE

NAME = "pulsegate"
SECRET_NAME = "pulsegate-peers"

URL = "pulsegate.dev/url"
FOLLOWED = "pulsegate.dev/followed"
COMPLAINT = "pulsegate.dev/unreachable-from"


class Lease:
    def __init__(
        self,
        api: Api,
        namespace: str,
        election: Election,
        me: Peer,
        health: Health,
        on_restore: Callable[[str], None],
    ) -> None:
        """The Lease is read more often than anything else, so it shows when etcd has gone back."""
        self._api = api
        self._key = Key(namespace, NAME)
        self._election = election
        self._me = me
        self._health = health
        self._on_restore = on_restore
        self._turn = asyncio.Lock()
        self._version = 0
        self._error: ApiError | None = None

    async def run(self, on_elected: Callable[[], None]) -> None:
        while True:
            if self._election.due and await self.visit():
                on_elected()
            self._health.report(Source.LEASE, None if self._election.storing else self._problem)
            self._health.worse_than_peer = self._election.worse_than_peer
            await asyncio.sleep(HOLD if self._election.settled else 0.02)

    async def visit(self) -> bool:
        """Read the Lease and write what the election asks for. True if we have just won it."""
        async with self._turn:
            try:
                elected = await self._visit()
            except ApiError as error:
                if error.status == 409:
                    self._election.lost_race()
                else:
                    self._error = error
                return False
        self._error = None
        return elected

    @property
    def _problem(self) -> str:
        cause = f": {self._error}" if self._error else ""
        return f"no replica has renewed the Lease {self._key} for {TENURE:g} s{cause}"

    async def give_up(self) -> None:
        """Spare the next leader the wait. Our turn may come after a handover that is under way."""
        with contextlib.suppress(TimeoutError, ApiError):
            async with asyncio.timeout(QUIET), self._turn:
                if self._election.holds():
                    await self._visit()

    async def _visit(self) -> bool:
        self._election.ask()
        body = await self._api.find(LEASES.path(self._key))
        version = int(body["metadata"]["resourceVersion"]) if body else self._version
        if version < self._version:
            self._on_restore("resource versions have gone back, as after a restore of etcd")
        self._version = version
        wanted = self._election.decide(_read(body) if body else None)
        if wanted is None:
            return False
        # The API server refuses either write if the Lease has changed since it was read.
        if body:
            await self._api.call("PUT", LEASES.path(self._key), self._written(body, wanted))
        else:
            body = self._written(LEASES.new({"name": NAME}), wanted)
            await self._api.call("POST", LEASES.collection(self._key.namespace), body)
        return self._election.wrote(wanted)

    def _written(self, body: Json, tenancy: Tenancy) -> Json:
        (epoch, leader), spec = tenancy.term, body.setdefault("spec", {})
        if leader == self._me:
            spec["renewTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            if spec.get("leaseTransitions") != epoch:
                spec["acquireTime"] = spec["renewTime"]
        spec |= {
            "holderIdentity": leader.name if leader else "",
            "leaseTransitions": epoch,
            "leaseDurationSeconds": DURATION,
        }
        body["metadata"].setdefault("annotations", {}).update(
            {
                URL: leader.url if leader else "",
                FOLLOWED: str(tenancy.followed).lower(),
                COMPLAINT: tenancy.complaint,
            }
        )
        return body


def _read(body: Json) -> Tenancy:
    spec, notes = body.get("spec", {}), body["metadata"].get("annotations", {})
    holder = spec.get("holderIdentity")
    leader = Peer(holder, notes.get(URL, "")) if holder else None
    term = Term(spec.get("leaseTransitions", 0), leader)
    followed = notes.get(FOLLOWED) == "true"
    return Tenancy(term, spec.get("renewTime", ""), followed, notes.get(COMPLAINT, ""))


async def peer_secret(api: Api, namespace: str) -> bytes:
    """The first replica to start makes it. So the chart holds no secret, and renders the same."""
    body = await api.find(SECRETS.path(Key(namespace, SECRET_NAME)))
    if body is None:
        new = SECRETS.new({"name": SECRET_NAME}, stringData={"secret": secrets.token_hex(32)})
        try:
            body = await api.call("POST", SECRETS.collection(namespace), new)
        except ApiError as error:
            if error.status == 409:
                return await peer_secret(api, namespace)
            raise
    if secret := base64.b64decode(body.get("data", {}).get("secret", "")).strip():
        return secret
    raise ApiError(200, f"the Secret {namespace}/{SECRET_NAME} has no key `secret`: delete it")
