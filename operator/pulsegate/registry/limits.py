"""How much the registry takes."""

from pydantic import TypeAdapter, ValidationError

from pulsegate.errors import Invalid, TooLarge
from pulsegate.registry.fields import Metadata
from pulsegate.registry.problems import explain
from pulsegate.registry.spec import InstanceSpec

# The API server may escape each byte into six, and etcd stores 1.5 MiB at most.
LARGEST_RECORD = 200 * 1024

_METADATA: TypeAdapter[dict[str, str]] = TypeAdapter(Metadata)


def grown_metadata(spec: InstanceSpec, added: dict[str, str]) -> dict[str, str]:
    try:
        metadata = _METADATA.validate_python(spec.metadata | added)
    except ValidationError as error:
        raise Invalid(f"metadata: {explain(error)}") from None
    grown = spec.model_copy(update={"metadata": metadata})
    if len(grown.model_dump_json(exclude_defaults=True)) > LARGEST_RECORD:
        raise TooLarge(f"metadata: the record would be larger than {LARGEST_RECORD // 1024} KiB")
    return metadata
