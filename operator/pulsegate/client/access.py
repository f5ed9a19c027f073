"""Where the registry is, and who we are to it."""

import base64
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from aiohttp import encode_basic_auth
from pydantic import AfterValidator, Field, SecretStr, model_validator
from pydantic_settings import CliSuppress
from yarl import URL

from pulsegate.client.errors import Refused
from pulsegate.environment import AUDIENCE, POD_NAMESPACE_FILE, Flags, Several
from pulsegate.registry.fields import Label
from pulsegate.registry.spec import PodRef

USUAL_TOKEN_FILE = Path("/var/run/secrets/pulsegate/token")


def http_url(text: str) -> str:
    try:
        url = URL(text if "://" in text else f"http://{text}")
        usable = url.scheme in ("http", "https") and url.host and url.port and " " not in text
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("must be a URL such as http://host:8761")
    if url.user or url.password:
        raise ValueError("must hold no password, since URLs are logged")
    return str(url)


class Login(Flags):
    username: str | None = None
    """That of a credential Secret. Its password is PULSEGATE_PASSWORD, or in --password-file."""
    password: CliSuppress[SecretStr | None] = None
    password_file: Path | None = None
    """A file that holds the password. It is read again for each request."""
    token_file: Path | None = None
    """A projected token for the audience pulsegate. Default: /var/run/secrets/pulsegate/token."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.username) != bool(self.password or self.password_file):
            raise ValueError(
                "a login needs both a username and PULSEGATE_PASSWORD or a password file"
            )
        if ":" in (self.username or ""):
            raise ValueError("username: must hold no ':'")
        if not self.username and not self.token_file and os.access(USUAL_TOKEN_FILE, os.F_OK):
            self.token_file = USUAL_TOKEN_FILE
        return self

    def headers(self) -> dict[str, str]:
        """Files are read each time, since what is in them rotates."""
        if self.username:
            given = self.password.get_secret_value() if self.password else ""
            password = _read(self.password_file) if self.password_file else given
            return {"Authorization": encode_basic_auth(self.username, password)}
        if self.token_file:
            token = _read(self.token_file)
            _claims(token)
            return {"Authorization": f"Bearer {token}"}
        return {}

    def pod(self) -> PodRef | None:
        """The pod that the token was made for."""
        claims = _claims(_read(self.token_file)) if self.token_file else {}
        pod = claims.get("kubernetes.io", {}).get("pod")
        return PodRef(name=pod["name"], uid=pod["uid"]) if pod else None


class Access(Login):
    server: Several[Annotated[str, AfterValidator(http_url)]] = Field(min_length=1)
    """pulsegate's URL; repeat it to fail over among several."""
    namespace: Label | None = None
    """The namespace to register and to look in. Default: the pod's."""

    @model_validator(mode="after")
    def _in_a_namespace(self) -> Self:
        if self.namespace is None:
            if not POD_NAMESPACE_FILE.exists():
                raise ValueError("namespace: needed outside a pod")
            self.namespace = POD_NAMESPACE_FILE.read_text().strip()
        return self


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refused(f"cannot read {path}: it is not UTF-8") from None


@lru_cache(maxsize=4)
def _claims(token: str) -> dict[str, Any]:
    """Any other token, such as a pod's default one, opens doors that we must not hand on."""
    try:
        claims = dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (ValueError, TypeError, IndexError):
        claims = {}
    if claims.get("aud") not in (AUDIENCE, [AUDIENCE]):
        raise Refused(f"the token file holds no token for just the audience {AUDIENCE}")
    return claims
