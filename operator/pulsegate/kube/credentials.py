"""Where credentials come from: Secrets, and the API server's word on a token."""

import asyncio
import base64
import logging

from aiolimiter import AsyncLimiter

from pulsegate.environment import AUDIENCE
from pulsegate.errors import Unavailable
from pulsegate.gateway.credentials import CREDENTIAL_LABEL, Credentials, Grant, login_digest
from pulsegate.gateway.store import Store
from pulsegate.kube.api import SECRETS, TOKEN_REVIEWS, Api, ApiError, Json
from pulsegate.kube.cache import Cache, key_of
from pulsegate.registry.spec import PodRef

log = logging.getLogger(__name__)

SECRET_TYPE = "kubernetes.io/basic-auth"
POD_CLAIM = "authentication.kubernetes.io/pod"
REVIEWS_PER_SECOND = 500
MOST_REVIEWS_IN_FLIGHT = 16


class CredentialSources:
    def __init__(self, api: Api, store: Store) -> None:
        self.credentials = Credentials(self._review, lambda: store.peer_secret, store.seconds)
        self.cache = Cache(api, SECRETS, _read_secret, selector=f"{CREDENTIAL_LABEL}=true")
        self.cache.subscribe(lambda key, _, digest: self.credentials.set_secret(key, digest))
        self._api = api
        self._budget = AsyncLimiter(REVIEWS_PER_SECOND, 1)
        # Reviews share the client's connections with the Lease, and must not take them all.
        self._slots = asyncio.Semaphore(MOST_REVIEWS_IN_FLIGHT)

    async def _review(self, token: str) -> Grant | None:
        review = TOKEN_REVIEWS.new({}, spec={"token": token, "audiences": [AUDIENCE]})
        try:
            async with self._slots, self._budget:
                answer = await self._api.call("POST", TOKEN_REVIEWS.collection(), review)
        except ApiError as error:
            log.debug("cannot review a token: %s", error)
            raise Unavailable("the API server could not be asked about this token") from None
        status = answer["status"]
        if not status.get("authenticated") or AUDIENCE not in status.get("audiences", ()):
            return None
        match status["user"]["username"].split(":"):
            case ["system", "serviceaccount", str(namespace), _]:
                extra = status["user"].get("extra", {})
                name, uid = (
                    extra.get(f"{POD_CLAIM}-{part}", [None])[0] for part in ("name", "uid")
                )
                return Grant((namespace,), PodRef(name=name, uid=uid) if name else None)
        return None


def _read_secret(body: Json) -> bytes | None:
    data = body.get("data") or {}
    username, password = (base64.b64decode(data.get(key, "")) for key in ("username", "password"))
    if body.get("type") != SECRET_TYPE or not password.strip() or b":" in username:
        log.warning(
            "ignoring the Secret %s: it needs the type %s, a password, and a username without ':'",
            key_of(body),
            SECRET_TYPE,
        )
        return None
    return login_digest(username, password)
