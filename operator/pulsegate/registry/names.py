"""Clients' ids are free text, and Kubernetes's names are not."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pulsegate.errors import Invalid
from pulsegate.registry.fields import Label, Name
from pulsegate.registry.problems import explain

_ILLEGAL = re.compile("[^a-z0-9]+")


def _checker(what: str, kind: Any) -> Callable[[str], None]:
    validate = TypeAdapter[str](kind).validate_python

    def check(text: str) -> None:
        try:
            validate(text)
        except ValidationError as error:
            raise Invalid(f"{text[:80]!r} is not a legal {what}: {explain(error)}") from None

    return check


check_name, check_namespace = _checker("object name", Name), _checker("namespace name", Label)


def object_name(service: str, instance_id: str) -> str:
    """A slug for people, and a hash that keeps apart what the slug does not."""
    digest = hashlib.sha256(f"{service}\0{instance_id}".encode()).hexdigest()[:12]
    service = service.partition("\n")[0]
    text = instance_id if service in instance_id.lower() else f"{service}-{instance_id}"
    slug = _ILLEGAL.sub("-", text.lower())[:50].strip("-")
    return f"{slug}-{digest}" if slug else digest
