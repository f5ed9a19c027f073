"""How a request to the API server failed."""

import re
from enum import Enum, auto
from typing import Self

from pydantic import BaseModel, ValidationError

# These get the same status as a refusal by admission. Only the wording tells them apart.
_CRD_TERMINATING = "while custom resource definition is terminating"
_NO_RIGHT = re.compile(r'^[^"]*("[^"]*" )?is forbidden: User "[^"]*" cannot \w+ resource ')


class Failure(Enum):
    # No answer, or a 5xx. A write may have taken effect all the same.
    UNAVAILABLE = auto()
    UNAUTHORIZED = auto()
    NO_RIGHT = auto()
    # The path is not served, as when its CRD is missing or is being deleted.
    NO_KIND = auto()
    NO_NAMESPACE = auto()
    NO_OBJECT = auto()
    THROTTLED = auto()
    # The API server has looked at the request, and turned it down: by validation or admission.
    REJECTED = auto()


class _Cause(BaseModel):
    reason: str = ""


class _Details(BaseModel):
    name: str = ""
    kind: str = ""
    causes: list[_Cause] = []


class _Status(BaseModel):
    message: str = ""
    details: _Details = _Details()


class ApiError(Exception):
    """`status` is 0 if there was no answer."""

    def __init__(
        self, status: int, message: str, failure: Failure = Failure.REJECTED, retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.failure = failure
        self.retry_after = retry_after

    @classmethod
    def unanswered(cls, error: Exception, timeout: float) -> Self:
        cause = str(error) or f"no answer in {timeout:g} s"
        return cls(0, f"the API server cannot be reached: {cause}", Failure.UNAVAILABLE)

    @classmethod
    def of(cls, status: int, body: bytes, retry_after: str = "") -> Self:
        try:
            said = _Status.model_validate_json(body)
        except ValidationError:
            said = _Status()
        # A tenant's webhook or policy may have written it, and it goes into the log.
        message = " ".join(said.message.split())[:1000] or f"the API server answered {status}"
        pause = float(retry_after) if retry_after.isdecimal() else 0
        return cls(status, message, _failure(status, said), pause)


def _failure(status: int, said: _Status) -> Failure:
    details = said.details
    if status >= 500:
        return Failure.UNAVAILABLE
    if status == 401:
        return Failure.UNAUTHORIZED
    if status in (403, 405) and said.message.endswith(_CRD_TERMINATING):
        return Failure.NO_KIND
    if status == 403 and any(cause.reason == "NamespaceTerminating" for cause in details.causes):
        return Failure.NO_NAMESPACE
    if status == 403 and _NO_RIGHT.match(said.message):
        return Failure.NO_RIGHT
    if status == 404 and details.kind == "namespaces":
        return Failure.NO_NAMESPACE
    if status == 404:
        return Failure.NO_OBJECT if details.name else Failure.NO_KIND
    return Failure.THROTTLED if status == 429 else Failure.REJECTED
