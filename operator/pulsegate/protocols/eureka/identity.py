"""Eureka's ids are free text, and Kubernetes's names are not."""

import hashlib
import re
from collections.abc import Iterator

_ILLEGAL = re.compile("[^a-z0-9]+")


def object_name(service: str, instance_id: str) -> str:
    """A slug for people, and a hash that keeps apart what the slug does not."""
    digest = hashlib.sha256(f"{service}\0{instance_id}".encode()).hexdigest()[:12]
    text = instance_id if service in instance_id.lower() else f"{service}-{instance_id}"
    slug = _ILLEGAL.sub("-", text.lower())[:50].strip("-")
    return f"{slug}-{digest}" if slug else digest


def spellings(instance_id: str, raw_path: str) -> Iterator[str]:
    """The id, and what it may have been before a client put it into a path without escaping it."""
    yield instance_id
    if "%2f" not in raw_path.lower():
        # Spring Boot 2 folds `//`, and a trailing slash is taken for the path's.
        unfolded = instance_id.replace(":/", "://")
        yield from (unfolded, instance_id + "/", unfolded + "/")
    if "+" in raw_path:
        # Steeltoe's way to write a space.
        yield instance_id.replace("+", " ")
