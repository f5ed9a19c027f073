"""Between Nacos's services and instances, and ours."""

import contextlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from pydantic import TypeAdapter, ValidationError

from pulsegate.errors import Invalid
from pulsegate.registry.fields import canonical_ip
from pulsegate.registry.instance import ALIVE, Instance, Key, Phase, service_key
from pulsegate.registry.nacos_spec import (
    DEFAULT_CLUSTER,
    DEFAULT_GROUP,
    PUBLIC,
    NacosName,
)
from pulsegate.registry.names import object_name
from pulsegate.registry.problems import understood
from pulsegate.registry.spec import InstanceSpec, LeaseSpec, Lifecycle, State

Json = dict[str, Any]

INTERVAL, TIMEOUT, DELETE_TIMEOUT = (
    "preserved.heart.beat.interval",
    "preserved.heart.beat.timeout",
    "preserved.ip.delete.timeout",
)
_DEFAULT_MILLISECONDS = {INTERVAL: 5000, TIMEOUT: 15_000, DELETE_TIMEOUT: 30_000}
_NAME: TypeAdapter[str] = TypeAdapter(NacosName)


class Service(NamedTuple):
    namespace: str
    group: str
    name: str
    # What the registry knows it by.
    key: str

    @property
    def grouped(self) -> str:
        return f"{self.group}@@{self.name}"

    @property
    def subscription(self) -> str:
        """To a client, names that differ in letter case are different services."""
        return f"{self.namespace}/{self.grouped}"

    @property
    def path(self) -> str:
        """Its key in a ServiceRegistry."""
        return f"{self.namespace}/{self.group}/{service_key(self.name)}"


def service_named(namespace: str | None, group: str | None, name: str | None) -> Service:
    if name and "@@" in name:
        group, _, name = name.partition("@@")
        if not group:
            raise Invalid("serviceName: its group, before @@, is empty")
    return _service(namespace, group, name)


# It keeps only what it accepts, and so nothing large.
@lru_cache(maxsize=16_384)
def _service(namespace: str | None, group: str | None, name: str | None) -> Service:
    if not name or len(name) > 512 or "\n" in name:
        raise Invalid("serviceName: is required, and is one line of at most 512 characters")
    namespace, group = partition(namespace, group)
    return Service(namespace, group, name, service_key(name, namespace, group))


def partition(namespace: str | None, group: str | None) -> tuple[str, str]:
    try:
        return _NAME.validate_python(namespace or PUBLIC), _NAME.validate_python(
            group or DEFAULT_GROUP
        )
    except ValidationError:
        raise Invalid(
            "a namespace id or group has up to 128 letters, digits, and any of -_:."
        ) from None


def parsed(text: str | bytes) -> Any:
    """None if it is not JSON."""
    try:
        value = orjson.loads(text)
        # orjson reads deeper nesting than str() survives, but refuses to write it.
        orjson.dumps(value)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    return value


def flag(value: object, default: bool) -> bool:
    if value is None or value == "":
        return default
    return str(value).lower() in ("true", "t", "yes", "y", "on")


def endpoint(sent: Mapping[str, Any]) -> tuple[str, int]:
    """The host, in the one spelling that we keep, and the port."""
    host = sent.get("ip")
    if not host or not isinstance(host, str):
        raise Invalid("ip: is required")
    if ":" in host:
        with contextlib.suppress(ValueError):
            host = canonical_ip(host.strip("[]"))
    try:
        return host, int(sent["port"])
    except (KeyError, TypeError, ValueError):
        raise Invalid("port: is required, and must be a whole number") from None


def key_of(namespace: str, service: Service, sent: Mapping[str, Any]) -> Key:
    return Key(namespace, object_name(service.key, "{}:{}".format(*endpoint(sent))))


def spec_of(
    service: Service, sent: Mapping[str, Any], connection: str | None = None, **more: Any
) -> InstanceSpec:
    host, port = endpoint(sent)
    address = None
    with contextlib.suppress(ValueError):
        address = canonical_ip(host)
    cluster, metadata = sent.get("clusterName") or DEFAULT_CLUSTER, sent.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise Invalid("metadata: must be an object")
    state = State.UP if flag(sent.get("healthy"), True) else State.DOWN
    fields = {
        "service": service.name,
        "instanceId": sent.get("instanceId") or f"{host}#{port}#{cluster}#{service.grouped}",
        "address": address,
        "hostName": None if address else host,
        "ports": [{"port": port}] if port else [],
        "metadata": {key: value for key, value in metadata.items() if value is not None},
        "weight": 1 if sent.get("weight") in (None, "") else sent["weight"],
        "state": state if flag(sent.get("enabled"), True) else State.OUT_OF_SERVICE,
        "lifecycle": Lifecycle.EPHEMERAL,
        "nacos": {
            "namespace": service.namespace,
            "group": service.group,
            "cluster": cluster,
            "connection": connection,
        },
    }
    lease = more.get("lease") or _lease(metadata)
    return understood(InstanceSpec.model_validate, fields | {"lease": lease} | more)


def _lease(metadata: Json) -> LeaseSpec:
    # Nacos ignores a value that is not digits.
    interval, timeout, delete = (
        int(text) if (text := str(metadata.get(key, "")).strip()[:12]).isdecimal() else default
        for key, default in _DEFAULT_MILLISECONDS.items()
    )
    return LeaseSpec.nearest(interval / 1000, timeout / 1000, delete / 1000)


def enabled(instance: Instance) -> bool:
    return not instance.out_of_service and instance.state is not State.OUT_OF_SERVICE


def present(instance: Instance) -> bool:
    """Whether Nacos would have a record of it."""
    has_host = instance.address or instance.host_name
    return bool(has_host) and (instance.phase in ALIVE or instance.phase is Phase.UNHEALTHY)


def cluster_of(instance: Instance) -> str:
    return instance.spec.nacos.cluster if instance.spec.nacos else DEFAULT_CLUSTER


def record(instance: Instance, *, protected: bool = False) -> Json:
    spec, terms = instance.spec, instance.terms
    return {
        "instanceId": instance.id,
        "ip": instance.address or instance.host_name,
        "port": spec.main_port or 0,
        "weight": float(instance.weight),
        "healthy": protected
        or instance.ready
        or (instance.phase in ALIVE and not enabled(instance)),
        "enabled": enabled(instance),
        "ephemeral": not instance.persistent,
        "clusterName": cluster_of(instance),
        "serviceName": f"{spec.partition[1]}@@{spec.service}",
        "metadata": instance.metadata,
        "instanceHeartBeatInterval": round(terms.interval * 1000),
        "instanceHeartBeatTimeOut": round(terms.timeout * 1000),
        "ipDeleteTimeout": round(terms.evict_after * 1000),
    }
