"""Reads our two kinds of object. A bad one is a fact to report, never an exception."""

import re
from typing import Generic, NamedTuple, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from pulsegate.kube.api import Json
from pulsegate.kube.status import Status
from pulsegate.registry.fields import Model
from pulsegate.registry.instance import Cause
from pulsegate.registry.problems import explain

STAMP = "pulsegate.dev/stamp"

SpecT = TypeVar("SpecT", bound=Model)
StatusT = TypeVar("StatusT", bound=Status)


class Object(NamedTuple, Generic[SpecT, StatusT]):
    generation: int
    # A Cause says why the spec cannot be read.
    spec: SpecT | Cause
    # As JSON, which takes an eighth of the memory, and is seldom read.
    written_status: bytes
    status_type: type[StatusT]
    # Someone deleted it, and another's finalizer still holds it.
    deleting: bool
    # That of the client's command that the spec comes from. None if it has no annotations at all.
    stamp: int | None

    @property
    def status(self) -> StatusT:
        try:
            return self.status_type.model_validate_json(self.written_status)
        except ValidationError:
            return self.status_type()


def read_object(
    spec_type: type[SpecT], status_type: type[StatusT], body: Json
) -> Object[SpecT, StatusT]:
    spec: SpecT | Cause
    try:
        spec = spec_type.model_validate(body.get("spec") or {})
    except ValidationError as error:
        spec = Cause("InvalidSpec", f"The spec is not in force: {explain(error)}")
    metadata = body["metadata"]
    stamp = None
    if annotations := metadata.get("annotations"):
        text = annotations.get(STAMP, "")
        stamp = int(text) if re.fullmatch("[0-9]{1,18}", text) else 0
    status, deleting = to_json(body.get("status") or {}), "deletionTimestamp" in metadata
    return Object(metadata["generation"], spec, status, status_type, deleting, stamp)


def stamping(stored: Object[SpecT, StatusT], stamp: int) -> Json:
    """The part to put, which leaves other annotations as they are."""
    if stored.stamp is None:
        return {"/metadata/annotations": {STAMP: str(stamp)}}
    return {f"/metadata/annotations/{STAMP.replace('/', '~1')}": str(stamp)}
