"""Tokens that stand for a username and password, for clients that log in.

One is a keyed digest of its login. So every replica can check it, it reveals nothing, and is good
for exactly as long as the login is, even if nobody asked for credentials when it was made.
"""

import hmac
from collections.abc import Iterable

LIFETIME = 3600


def token_for(secret: bytes, login: bytes, now: int) -> str:
    return _token(secret, login, str(now + LIFETIME))


def login_of(secret: bytes, token: str, logins: Iterable[bytes]) -> bytes | None:
    expiry, sent = token.partition(".")[0], token.encode(errors="replace")
    if not (expiry.isascii() and expiry.isdigit()):
        return None
    matching = (
        each for each in logins if hmac.compare_digest(_token(secret, each, expiry).encode(), sent)
    )
    return next(matching, None)


def has_expired(token: str, now: int) -> bool:
    """For a token that is known to be ours."""
    return now >= int(token.partition(".")[0])


def _token(secret: bytes, login: bytes, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(secret, b'session ' + expiry.encode() + login, 'sha256').hex()}"
