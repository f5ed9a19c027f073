"""Turns an Authorization header into the namespaces that it is good for."""

import asyncio
import binascii
import contextlib
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from async_lru import alru_cache

from pulsegate.environment import AUDIENCE
from pulsegate.errors import Unauthenticated, Unavailable
from pulsegate.gateway import sessions
from pulsegate.gateway.lockout import Lockout
from pulsegate.registry.instance import Key
from pulsegate.registry.spec import PodRef

CREDENTIAL_LABEL = "pulsegate.dev/credential"

RECHECK_PAUSE = 30.0
RECHECKS_PER_SECOND = 10
MOST_WAITING_FOR_REVIEW = 10_000


class Grant(NamedTuple):
    namespaces: Collection[str]
    # The pod that a token was made for.
    pod: PodRef | None = None


# Gives None for a bad token. It raises Unavailable if it cannot tell.
TokenReview = Callable[[str], Awaitable[Grant | None]]


def login_digest(username: bytes, password: bytes) -> bytes:
    # `echo` and editors end a value with a newline that nobody means as part of it.
    return hashlib.sha256(username.rstrip(b"\r\n") + b":" + password.rstrip(b"\r\n")).digest()


def _digest(basic: str) -> bytes:
    try:
        username, _, password = binascii.a2b_base64(basic).partition(b":")
    except ValueError:
        raise Unauthenticated("the Basic credentials are not valid base64") from None
    return login_digest(username, password)


class Credentials:
    def __init__(
        self, review: TokenReview, secret: Callable[[], bytes | None], seconds: Callable[[], int]
    ) -> None:
        self._secret = secret
        self._seconds = seconds
        self._of_session = lru_cache(maxsize=65_536)(self._check_session)
        self._review = review
        # Callers with the same new token share one review, and a bad token is not asked twice.
        self._first_review = alru_cache(maxsize=4096, ttl=10)(self._review_once)
        self._waiting = Counter[str | None]()
        self._tokens: dict[str, Grant] = {}
        self._lockout = Lockout()
        self._secrets: dict[Key, bytes] = {}
        self._logins: dict[bytes, set[str]] = {}
        self._of_login = lru_cache(maxsize=1024)(self._check_login)

    def set_secret(self, key: Key, digest: bytes | None) -> None:
        if digest:
            self._secrets[key] = digest
        else:
            self._secrets.pop(key, None)
        self._logins = {}
        self._of_login.cache_clear()
        self._of_session.cache_clear()
        for secret, login in self._secrets.items():
            self._logins.setdefault(login, set()).add(secret.namespace)

    async def grant(self, authorization: str, peer: str | None) -> Grant:
        scheme, _, value = authorization.partition(" ")
        scheme = scheme.lower()
        if scheme == "bearer" and (known := self._tokens.get(value)):
            return known
        if scheme == "session":
            # It cannot be guessed, and costs the API server nothing.
            login = self._of_session(self._secret(), value[:100])
            if login is None or sessions.has_expired(value, self._seconds()):
                raise Unauthenticated("the access token has expired, or its login is not good")
            return Grant(self._logins[login])
        if (peer, hash(value)) in self._lockout.proven and scheme == "basic":
            return self._of_login(value)
        self._lockout.check(peer)
        try:
            if scheme == "bearer":
                return await self._of_new_token(value.strip(), peer)
            if scheme != "basic":
                raise Unauthenticated("the Authorization header must be Bearer or Basic")
            grant = self._of_login(value)
        except Unauthenticated:
            self._lockout.failed(peer, value)
            raise
        self._lockout.succeeded(peer, value)
        return grant

    def login_of(self, authorization: str) -> bytes | None:
        """For a session or a password that has just been accepted."""
        scheme, _, value = authorization.partition(" ")
        return self._of_session(self._secret(), value) if scheme == "Session" else _digest(value)

    def stand(self, logins: set[bytes]) -> bool:
        return logins <= self._logins.keys()

    def _check_session(self, secret: bytes | None, token: str) -> bytes | None:
        return sessions.login_of(secret or b"", token, self._logins)

    async def recheck_tokens(self) -> None:
        """Drop revoked and expired tokens behind the scenes, so that no beat waits for a review.

        While the API server is away a known token stays good: nobody could get a new one.
        """
        while True:
            await asyncio.sleep(RECHECK_PAUSE)
            for token in list(self._tokens):
                with contextlib.suppress(Unavailable):
                    if await self._review(token) is None:
                        self._first_review.cache_invalidate(token)
                        del self._tokens[token]
                await asyncio.sleep(1 / RECHECKS_PER_SECOND)

    def _check_login(self, encoded: str) -> Grant:
        if namespaces := self._logins.get(_digest(encoded)):
            return Grant(namespaces)
        raise Unauthenticated(
            f"no Secret labelled {CREDENTIAL_LABEL}=true has this username and password, "
            "in a namespace where pulsegate may read Secrets"
        )

    async def _of_new_token(self, token: str, peer: str | None) -> Grant:
        # One address must leave room for the others.
        if self._waiting.total() + self._waiting[peer] >= MOST_WAITING_FOR_REVIEW:
            raise Unavailable("too many new tokens are waiting to be checked")
        self._waiting[peer] += 1
        try:
            grant = await self._first_review(token) if token and token.isascii() else None
        finally:
            if others := self._waiting.pop(peer) - 1:
                self._waiting[peer] = others
        if grant is None:
            raise Unauthenticated(
                f"the token is not a current service account token for the audience {AUDIENCE}"
            )
        self._tokens[token] = grant
        return grant

    async def _review_once(self, token: str) -> Grant | None:
        return await self._review(token)
