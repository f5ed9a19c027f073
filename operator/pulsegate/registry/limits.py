"""How much the registry takes."""

from pydantic import TypeAdapter, ValidationError

from pulsegate.errors import Forbidden, Invalid, TooLarge
from pulsegate.registry.fields import Metadata
from pulsegate.registry.instance import Key
from pulsegate.registry.nacos_spec import NacosService
from pulsegate.registry.problems import explain
from pulsegate.registry.spec import InstanceSpec, RegistrySpec
from pulsegate.registry.table import Table

# The API server may escape each byte into six, and etcd stores 1.5 MiB at most.
LARGEST_RECORD = 200 * 1024
MOST_PER_NAMESPACE = 60_000
# A Spring application's record has about half of this.
ROOM_PER_INSTANCE = 2048
MOST_PER_POD = 1000

_METADATA: TypeAdapter[dict[str, str]] = TypeAdapter(Metadata)


def check_room(table: Table, key: Key, spec: InstanceSpec, most: int) -> None:
    """What is there can always renew, and register again without growing."""
    namespace, lease = key.namespace, table.leases.get(key)
    if lease is None and len(table.by_namespace[namespace]) >= most:
        raise Forbidden(f"the namespace {namespace} is at its limit of {most:,} instances")
    room = most * ROOM_PER_INSTANCE
    if table.sizes.get(namespace, 0) >= room and spec.size > (lease.size if lease else 0):
        raise Forbidden(
            f"the records of the namespace {namespace} are at their limit of {room // 1024:,} KiB: "
            "use less metadata"
        )
    of_pod = table.by_pod[Key(namespace, spec.pod_ref.name)] if spec.pod_ref else ()
    if len(of_pod) >= MOST_PER_POD and lease not in of_pod:
        raise Forbidden(f"its pod is at the limit of {MOST_PER_POD:,} instances")


def with_service(
    services: dict[str, NacosService], path: str, settings: NacosService | None
) -> dict[str, NacosService]:
    changed = {name: each for name, each in (services | {path: settings}).items() if each}
    try:
        size = len(RegistrySpec(nacos_services=changed).model_dump_json(exclude_defaults=True))
    except ValidationError as error:
        raise Invalid(explain(error)) from None
    if size > LARGEST_RECORD:
        raise TooLarge(
            f"the namespace's services would be larger than {LARGEST_RECORD // 1024} KiB"
        )
    return changed


def with_metadata(spec: InstanceSpec, added: dict[str, str]) -> InstanceSpec:
    try:
        metadata = _METADATA.validate_python(spec.metadata | added)
    except ValidationError as error:
        raise Invalid(f"metadata: {explain(error)}") from None
    grown = spec.model_copy(update={"metadata": metadata})
    if grown.size > LARGEST_RECORD:
        raise TooLarge(f"metadata: the record would be larger than {LARGEST_RECORD // 1024} KiB")
    return grown
