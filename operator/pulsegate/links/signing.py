"""How replicas know one another's words. The peer secret itself is never sent."""

import hmac

from pulsegate.errors import Forbidden

SIGNATURE_SIZE = 32
ONLY_FOR_REPLICAS = "this route is for replicas that share the peer secret"


def key_for(secret: bytes | None, *purpose: str) -> bytes:
    if secret:
        return hmac.digest(secret, " ".join(purpose).encode(), "sha256")
    raise Forbidden("this replica has no peer secret")


def signed(key: bytes, text: bytes) -> bytes:
    return hmac.digest(key, text, "sha256") + text


def opened(key: bytes, frame: bytes) -> bytes | None:
    text = frame[SIGNATURE_SIZE:]
    signature = hmac.digest(key, text, "sha256")
    return text if hmac.compare_digest(signature, frame[:SIGNATURE_SIZE]) else None
