"""Turns an Authorization header into the namespaces that it is good for."""

import asyncio
import binascii
import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from pulsegate.environment import AUDIENCE
from pulsegate.errors import Unauthenticated
from pulsegate.gateway.access import sessions
from pulsegate.gateway.access.lockout import Lockout
from pulsegate.gateway.access.tokens import Grant, Review, Tokens
from pulsegate.registry.instance import Key

CREDENTIAL_LABEL = "pulsegate.dev/credential"
REPLICATION_LABEL = "pulsegate.dev/replication"
_OUR_TOKEN = f"a current service account token for the audience {AUDIENCE}"


class Login(NamedTuple):
    digest: bytes
    replicates: bool


def login_digest(username: bytes, password: bytes) -> bytes:
    # `echo` and editors end a value with a newline that nobody means as part of it.
    return hashlib.sha256(username.rstrip(b"\r\n") + b":" + password.rstrip(b"\r\n")).digest()


def _decoded(basic: str) -> tuple[bytes, bytes]:
    try:
        username, _, password = binascii.a2b_base64(basic).partition(b":")
    except ValueError:
        raise Unauthenticated("the Basic credentials are not valid base64") from None
    return username, password


class Credentials:
    def __init__(
        self,
        review_client: Review,
        review_onlooker: Review,
        secret: Callable[[], bytes | None],
        seconds: Callable[[], int],
    ) -> None:
        # Is called when one that was good may no longer be.
        self.on_change: Callable[[], None] = lambda: None
        self.clients = Tokens(review_client, f"the token is not {_OUR_TOKEN}")
        self.onlookers = Tokens(
            review_onlooker,
            f"this is not a credential Secret's login, {_OUR_TOKEN}, "
            "or a token that may list ServiceInstances in all namespaces",
        )
        self._secret = secret
        self._seconds = seconds
        self._of_session = lru_cache(maxsize=65_536)(self._check_session)
        self._lockout = Lockout()
        self._secrets: dict[Key, Login] = {}
        self._logins: dict[bytes, Grant] = {}
        self._of_login = lru_cache(maxsize=1024)(self._check_login)

    def set_secret(self, key: Key, login: Login | None) -> None:
        if login:
            self._secrets[key] = login
        else:
            self._secrets.pop(key, None)
        self._logins = {}
        self.on_change()
        self._of_login.cache_clear()
        self._of_session.cache_clear()
        for (namespace, name), (digest, replicates) in self._secrets.items():
            known = self._logins.get(digest, Grant({}))
            self._logins[digest] = Grant(
                {**known.namespaces, namespace: f"the login of the Secret {name}"},
                replicates_in=[*known.replicates_in, *[namespace] * replicates],
            )

    async def recheck_tokens(self) -> None:
        await asyncio.gather(
            self.clients.recheck(self.on_change), self.onlookers.recheck(self.on_change)
        )

    async def grant(self, authorization: str, peer: str | None, tokens: Tokens) -> Grant:
        scheme, _, value = authorization.partition(" ")
        scheme = scheme.lower()
        if scheme == "bearer" and (known := tokens.known.get(value)):
            return known
        if scheme == "session":
            # It cannot be guessed, and costs the API server nothing.
            login = self._of_session(self._secret(), value[:100])
            if login is None or sessions.has_expired(value, self._seconds()):
                raise Unauthenticated("the access token has expired, or its login is not good")
            return self._logins[login]
        if (peer, hash(value)) in self._lockout.proven and scheme == "basic":
            return self._of_login(value)
        self._lockout.check(peer)
        try:
            if scheme == "bearer":
                return await tokens.learn(value.strip(), peer)
            if scheme != "basic":
                raise Unauthenticated("the Authorization header must be Bearer or Basic")
            grant = self._of_login(value)
        except Unauthenticated:
            self._lockout.failed(peer, value)
            raise
        self._lockout.succeeded(peer, value)
        return grant

    async def grant_a_look(self, authorization: str, peer: str | None) -> Grant:
        """A browser asks only for a password, so a token will do for one."""
        scheme, _, value = authorization.partition(" ")
        if scheme.lower() == "basic":
            username, password = _decoded(value)
            if login_digest(username, password) not in self._logins:
                authorization = f"Bearer {password.decode(errors='replace').strip()}"
        return await self.grant(authorization, peer, self.onlookers)

    def login_of(self, authorization: str) -> bytes | None:
        """For a session or a password that has just been accepted."""
        scheme, _, value = authorization.partition(" ")
        if scheme == "Session":
            return self._of_session(self._secret(), value)
        return login_digest(*_decoded(value))

    def stand(self, logins: set[bytes]) -> bool:
        return logins <= self._logins.keys()

    def _check_session(self, secret: bytes | None, token: str) -> bytes | None:
        return sessions.login_of(secret or b"", token, self._logins)

    def _check_login(self, encoded: str) -> Grant:
        if grant := self._logins.get(login_digest(*_decoded(encoded))):
            return grant
        raise Unauthenticated(
            f"no Secret labelled {CREDENTIAL_LABEL}=true has this username and password, "
            "in a namespace where pulsegate may read Secrets"
        )
