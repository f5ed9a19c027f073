"""What can go wrong that is no bug. Each message is written for the person who must act."""

from typing import ClassVar

from pydantic import ValidationError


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


class Unavailable(Refusal):
    status = 503


def explain(error: ValidationError) -> str:
    """One line that names each bad field, and repeats no value: it could be huge, or a secret."""
    problems = []
    for problem in error.errors(include_input=False)[:5]:
        field = ".".join(str(part)[:64] for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown field"
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)
