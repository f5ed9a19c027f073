"""Clients' ids are free text, and Kubernetes's names are not."""

import hashlib
import re

_ILLEGAL = re.compile("[^a-z0-9]+")


def object_name(service: str, instance_id: str) -> str:
    """A slug for people, and a hash that keeps apart what the slug does not."""
    digest = hashlib.sha256(f"{service}\0{instance_id}".encode()).hexdigest()[:12]
    service = service.partition("\n")[0]
    text = instance_id if service in instance_id.lower() else f"{service}-{instance_id}"
    slug = _ILLEGAL.sub("-", text.lower())[:50].strip("-")
    return f"{slug}-{digest}" if slug else digest
