"""The kinds of field that specs are made of, and the base of every model."""

from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
)
from pydantic.alias_generators import to_camel

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
ONE_LINE = r"^[^\x00-\x20\x7f-\x9f]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\x9f])?$"


def cel(*rules: tuple[str, str]) -> dict[str, Any]:
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in rules]}


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    def __eq__(self, other: object) -> bool:
        # Each change compares specs, and pydantic's own way is five times as slow.
        return type(other) is type(self) and self.__dict__ == other.__dict__

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


_NO_FIELDS: set[str] = set()


class Numerous(Model):
    """One of these is kept for each instance. A set of the given fields is half its memory."""

    def model_post_init(self, _: object) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)


class Word(StrEnum):
    """An enum that takes `OutOfService`, `OUT_OF_SERVICE` and `outofservice` alike."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        spelling = str(value).replace("_", "").lower()
        return next((word for word in cls if word.lower() == spelling), None)


NOT_AN_IP = "must be an IP address; a DNS name goes in hostName"


@lru_cache(maxsize=256)
def canonical_ip(text: str) -> str:
    try:
        address = ip_address(text)
    except ValueError:
        raise ValueError(NOT_AN_IP) from None
    if not isinstance(address, IPv6Address):
        return text
    if address.scope_id:
        raise ValueError("must have no zone (%), which means nothing to other hosts")
    return str(address.ipv4_mapped or address)


def _as_written(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("must be in quotes, since a number cannot tell 1.10 from 1.1")
    return str(value).lower() if isinstance(value, int) else value


Label = Annotated[str, Field(max_length=63, pattern=f"^{DNS_LABEL}$")]
Name = Annotated[str, Field(max_length=253, pattern=f"^{DNS_NAME}$")]
Address = Annotated[
    str,
    Field(max_length=45, json_schema_extra=cel(("isIP(self)", NOT_AN_IP))),
    AfterValidator(canonical_ip),
]
# Whole numbers are written as such, so that a shell script reads 5, not 5.0.
Number = Annotated[float, PlainSerializer(lambda n: int(n) if n % 1 == 0 else n, when_used="json")]
Weight = Annotated[float, Field(ge=0, le=10_000)]
Text = Annotated[str, Field(max_length=131_072), BeforeValidator(_as_written)]
Metadata = Annotated[dict[str, Text], Field(max_length=256)]
