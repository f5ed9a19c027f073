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


def spellings(instance_id: str) -> Iterator[str]:
    """What an id may have been before a client put it into a URL without escaping it."""
    # Spring folds `//`, and a trailing slash is taken for the path's.
    for unfolded in (instance_id, instance_id.replace(":/", "://")):
        yield unfolded
        yield unfolded + "/"
    # Steeltoe writes a space as a plus.
    yield instance_id.replace("+", " ")
