"""Where credentials come from: Secrets, and the API server's word on a token."""

import asyncio
import base64
import logging

from aiolimiter import AsyncLimiter

from pulsegate.environment import AUDIENCE
from pulsegate.errors import Unavailable
from pulsegate.gateway.access.credentials import (
    CREDENTIAL_LABEL,
    REPLICATION_LABEL,
    Credentials,
    Login,
    login_digest,
)
from pulsegate.gateway.access.tokens import Grant
from pulsegate.gateway.store import Store
from pulsegate.kube.api import (
    INSTANCES,
    SECRETS,
    SUBJECT_REVIEWS,
    TOKEN_REVIEWS,
    Api,
    Json,
    Kind,
)
from pulsegate.kube.cache import Cache, key_of
from pulsegate.kube.errors import ApiError
from pulsegate.registry.spec import PodRef

log = logging.getLogger(__name__)

SECRET_TYPE = "kubernetes.io/basic-auth"
POD_CLAIM = "authentication.kubernetes.io/pod"
REVIEWS_PER_SECOND = 500
MOST_REVIEWS_IN_FLIGHT = 16


class CredentialSources:
    def __init__(self, api: Api, store: Store) -> None:
        self.credentials = Credentials(
            self._review_client, self._review_onlooker, lambda: store.peer_secret, store.seconds
        )
        self.cache = Cache(api, SECRETS, _read_secret, selector=f"{CREDENTIAL_LABEL}=true")
        self.cache.subscribe(lambda key, _, login: self.credentials.set_secret(key, login))
        self._api = api
        self._budget = AsyncLimiter(REVIEWS_PER_SECOND, 1)
        self._slots = asyncio.Semaphore(MOST_REVIEWS_IN_FLIGHT)

    async def _review_client(self, token: str) -> Grant | None:
        return _grant(await self._user(token, [AUDIENCE]))

    async def _review_onlooker(self, token: str) -> Grant | None:
        ours = await self._user(token, [AUDIENCE])
        if user := ours or await self._user(token, []):
            listing = {"verb": "list", "group": INSTANCES.group, "resource": INSTANCES.plural}
            subject = {name: user.get(name) for name in ("uid", "groups", "extra")}
            question = {"user": user["username"], "resourceAttributes": listing, **subject}
            if (await self._ask(SUBJECT_REVIEWS, question))["allowed"]:
                return Grant({}, sees_all=True)
        return _grant(ours)

    async def _user(self, token: str, audiences: list[str]) -> Json | None:
        """With no audience, it is the API server's own."""
        status = await self._ask(TOKEN_REVIEWS, {"token": token, "audiences": audiences})
        good = status.get("authenticated") and set(audiences) <= set(status.get("audiences", ()))
        return status["user"] if good else None

    async def _ask(self, kind: Kind, spec: Json) -> Json:
        try:
            async with self._slots, self._budget:
                answer = await self._api.call("POST", kind.collection(), kind.new({}, spec=spec))
        except ApiError as error:
            log.debug("a %s failed: %s", kind.name, error)
            raise Unavailable("the API server could not be asked about this token") from None
        return dict(answer["status"])


def _grant(user: Json | None) -> Grant | None:
    match user and user["username"].split(":"):
        case ["system", "serviceaccount", str(namespace), account] if user:
            extra = user.get("extra", {})
            name, uid = (extra.get(f"{POD_CLAIM}-{part}", [None])[0] for part in ("name", "uid"))
            known_as = {namespace: f"a token of the service account {account}"}
            return Grant(known_as, PodRef(name=name, uid=uid) if name else None)
    return None


def _read_secret(body: Json) -> Login | None:
    data = body.get("data") or {}
    username, password = (base64.b64decode(data.get(key, "")) for key in ("username", "password"))
    if body.get("type") != SECRET_TYPE or not password.strip() or b":" in username:
        log.warning(
            "ignoring the Secret %s: it needs the type %s, a password, and a username without ':'",
            key_of(body),
            SECRET_TYPE,
        )
        return None
    marked = body["metadata"]["labels"].get(REPLICATION_LABEL, "").lower() == "true"
    return Login(login_digest(username, password), marked)
