"""What can go wrong that is no bug. Each message is written for the person who must act."""

from typing import ClassVar


class Fatal(Exception):
    """The command cannot go on. It prints this one line and exits."""


class Refusal(Exception):
    """A request is turned down."""

    status: ClassVar[int]


class Invalid(Refusal):
    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    status = 429


class Unavailable(Refusal):
    status = 503


def refusal_with(status: int, message: str) -> Refusal:
    kinds = {kind.status: kind for kind in Refusal.__subclasses__()}
    return kinds.get(status, Unavailable)(message)
