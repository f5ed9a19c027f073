"""From a registration, as any of Eureka's clients writes it, to a spec."""

import codecs
import contextlib
from functools import lru_cache
from typing import Any

import orjson
from pydantic import ValidationError

from pulsegate.errors import Invalid
from pulsegate.protocols.eureka import xml
from pulsegate.protocols.eureka.status import STATES
from pulsegate.registry.problems import explain
from pulsegate.registry.spec import (
    LONGEST_INTERVAL,
    LONGEST_LEASE,
    EurekaSpec,
    InstanceSpec,
    LeaseSpec,
    Lifecycle,
    Port,
    State,
    canonical_ip,
)

Json = dict[str, Any]

# These have the same name in a registration and in `spec.eureka`.
KEPT_AS_SENT = (
    "appGroupName",
    "homePageUrl",
    "statusPageUrl",
    "healthCheckUrl",
    "secureHealthCheckUrl",
    "vipAddress",
    "secureVipAddress",
    "asgName",
    "sid",
)


def registration(body: bytes, content_type: str, app: str, now: float) -> InstanceSpec:
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        document = xml.parse(body) if "xml" in content_type.lower() else orjson.loads(body)
        return _spec(_object(document, "the body"), app, now)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise Invalid(f"cannot parse request body: {error}") from None
    except ValidationError as error:
        raise Invalid(explain(error).replace("revision:", "lastDirtyTimestamp:")) from None


def _spec(document: Json, app: str, now: float) -> InstanceSpec:
    sent = _object(document.get("instance"), "instance")
    if not sent:
        raise Invalid("cannot parse request body: it holds no instance")
    metadata = text_map(_object(sent.get("metadata"), "metadata"))
    centre = _object(sent.get("dataCenterInfo"), "dataCenterInfo")
    in_amazon = str(centre.get("name")).lower() == "amazon"
    amazon = text_map(_object(centre.get("metadata"), "dataCenterInfo")) if in_amazon else {}
    host, ip, sent_app = sent.get("hostName"), sent.get("ipAddr"), str(sent.get("app") or "")
    instance_id = sent.get("instanceId") or amazon.get("instance-id") or _id_from(host, metadata)

    for value, name in [(instance_id, "instanceId"), (host, "hostname"), (ip, "ip address")]:
        if not value:
            raise Invalid(f"Missing {name}")
    if not sent_app:
        raise Invalid("Missing appName")
    if sent_app.upper() != app.upper():
        raise Invalid(
            f"Mismatched appName, expecting {app.upper()} but was {sent_app[:512].upper()}"
        )
    if not centre.get("name"):
        raise Invalid("Missing dataCenterInfo Name" if centre else "Missing dataCenterInfo")

    address = None
    with contextlib.suppress(ValueError):
        address = canonical_ip(str(ip))
    lease = _object(sent.get("leaseInfo"), "leaseInfo")
    kept = {name: sent.get(name) for name in KEPT_AS_SENT}
    numbers = {
        **_port(sent, "port"),
        **_port(sent, "securePort"),
        "countryId": sent.get("countryId"),
        "renewalIntervalInSecs": _if_positive(lease.get("renewalIntervalInSecs")),
        "durationInSecs": _if_positive(lease.get("durationInSecs")),
    }
    eureka = EurekaSpec.model_validate(
        {name: value for name, value in kept.items() if value is not None}
        | {name: value for name, value in numbers.items() if value not in (None, "")}
        | {
            "ipAddr": None if ip == address else ip,
            "dataCenter": centre["name"],
            "dataCenterMetadata": {"instance-id": instance_id} | amazon if in_amazon else {},
        }
    )
    status = sent.get("status")
    spec = {
        "service": app.upper().lower(),
        "instanceId": str(instance_id) if isinstance(instance_id, int) else instance_id,
        "address": address,
        "hostName": host,
        "ports": _ports(
            eureka.port if eureka.port_enabled else 0,
            eureka.secure_port if eureka.secure_port_enabled else 0,
        ),
        "metadata": metadata,
        "lease": _lease(eureka.renewal_interval_in_secs, eureka.duration_in_secs),
        "state": State.UP
        if status is None
        else STATES.get(str(status).strip().upper(), State.UNKNOWN),
        "revision": sent.get("lastDirtyTimestamp") or int(now * 1000),
        "eureka": eureka,
        "lifecycle": Lifecycle.EPHEMERAL,
    }
    return InstanceSpec.model_validate(spec)


def text_map(sent: Json) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else orjson.dumps(value).decode()
        for key, value in sent.items()
        if key != "@class"
    }


def _object(value: Any, name: str) -> Json:
    if isinstance(value, dict):
        return value
    if value is None or (isinstance(value, str) and not value.strip()):
        return {}
    raise Invalid(f"{name}: must be an object")


def _id_from(host: Any, metadata: dict[str, str]) -> Any:
    """Early Spring clients keep their id in the metadata."""
    if not (own := metadata.get("instanceId")):
        return host
    return own if own.startswith(str(host)) else f"{host}:{own}"


def _port(sent: Json, name: str) -> Json:
    port = sent.get(name)
    if isinstance(port, dict):
        return {name: port.get("$"), f"{name}Enabled": port.get("@enabled")}
    return {name: port}


def _if_positive(seconds: Any) -> Any:
    """Eureka takes zero or less to mean the default."""
    return None if str(seconds).strip().startswith("-") or seconds in (0, "0") else seconds


# A fleet has few different ports and leases, so its instances share them.


@lru_cache(maxsize=1024)
def _ports(plain: int, secure: int) -> tuple[Port, ...]:
    named = {"http": plain, "https": secure}
    return tuple(Port(name=name, port=port) for name, port in named.items() if port)


@lru_cache(maxsize=1024)
def _lease(interval: float, duration: float) -> LeaseSpec:
    interval = min(interval, LONGEST_INTERVAL)
    timeout = min(max(duration, 2 * interval), LONGEST_LEASE)
    return LeaseSpec(interval_seconds=interval, timeout_seconds=timeout)
