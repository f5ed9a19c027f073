"""Says in one line what is wrong with some input."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from pulsegate.errors import Invalid
from pulsegate.registry.fields import DNS_LABEL, DNS_NAME, ONE_LINE

T = TypeVar("T")

_PATTERNS_IN_WORDS = {
    ONE_LINE: "must be one line of text, with no space at either end",
    f"^{DNS_LABEL}$": "must be lower-case letters, digits and inner '-'",
    f"^{DNS_NAME}$": "must be lower-case letters, digits, and inner '-' and '.'",
}


def understood(validate: Callable[[Any], T], sent: object) -> T:
    try:
        return validate(sent)
    except ValidationError as error:
        raise Invalid(explain(error)) from None


def explain(error: ValidationError) -> str:
    """Names each bad field, and repeats no value: it could be huge, or a secret."""
    problems = []
    for problem in error.errors(include_input=False)[:5]:
        field = ".".join(repr(str(part)[:64])[1:-1] for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown field"
        elif problem["type"] == "string_pattern_mismatch":
            message = _PATTERNS_IN_WORDS.get(problem["ctx"]["pattern"], message)
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)
