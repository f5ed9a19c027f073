"""Eureka's ids are free text, and its clients put them into paths as they are."""

from collections.abc import Iterator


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
