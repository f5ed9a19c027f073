"""From a registration, as any of Eureka's clients writes it, to a spec."""

import codecs
import contextlib
import math
from functools import lru_cache
from typing import Any

import orjson
from pydantic import ValidationError

from pulsegate.errors import Invalid
from pulsegate.protocols.eureka import xml
from pulsegate.protocols.eureka.status import STATES
from pulsegate.registry.eureka_spec import JAVA_INT, EurekaSpec
from pulsegate.registry.fields import canonical_ip
from pulsegate.registry.problems import explain
from pulsegate.registry.spec import (
    InstanceSpec,
    LeaseSpec,
    Lifecycle,
    Port,
    State,
)

Json = dict[str, Any]

DEFAULT_PORT = 7001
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


def registration(body: bytes, content_type: str, app: str) -> InstanceSpec:
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        document = xml.parse(body) if "xml" in content_type.lower() else orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise Invalid(f"cannot parse request body: {error}") from None
    return spec(_object(_object({"the body": document}, "the body"), "instance"), app)


def spec(sent: Json, app: str) -> InstanceSpec:
    if not sent:
        raise Invalid("cannot parse request body: it holds no instance")
    try:
        return _spec(sent, app)
    except orjson.JSONEncodeError as error:
        raise Invalid(f"cannot parse request body: {error}") from None
    except ValidationError as error:
        raise Invalid(explain(error).replace("revision:", "lastDirtyTimestamp:")) from None


def _spec(sent: Json, app: str) -> InstanceSpec:
    metadata = text_map(_object(sent, "metadata"))
    centre = _object(sent, "dataCenterInfo")
    centre_name = _text(centre, "name") or ""
    in_amazon = centre_name.lower() == "amazon"
    amazon = text_map(_object(centre, "metadata")) if in_amazon else {}
    host, ip, sent_app = _text(sent, "hostName"), _text(sent, "ipAddr"), _text(sent, "app")
    instance_id = _text(sent, "instanceId") or amazon.get("instance-id") or _id_from(host, metadata)

    if not (instance_id and host and ip and sent_app):
        needed = {
            "instanceId": instance_id,
            "hostname": host,
            "ip address": ip,
            "appName": sent_app,
        }
        raise Invalid(f"Missing {next(name for name, value in needed.items() if not value)}")
    if sent_app.upper() != app.upper():
        was = sent_app[:512].upper()
        raise Invalid(f"Mismatched appName, expecting {app.upper()} but was {was}")
    if not centre_name:
        raise Invalid("Missing dataCenterInfo Name" if centre else "Missing dataCenterInfo")

    address = None
    with contextlib.suppress(ValueError):
        address = canonical_ip(ip)
    lease = _object(sent, "leaseInfo")
    numbers = {
        **_port(sent, "port"),
        **_port(sent, "securePort"),
        "countryId": sent.get("countryId"),
        "renewalIntervalInSecs": _seconds(lease, "renewalIntervalInSecs"),
        "durationInSecs": _seconds(lease, "durationInSecs"),
    }
    eureka = EurekaSpec.model_validate(
        {
            "ipAddr": None if ip == address else ip,
            "port": DEFAULT_PORT,
            "dataCenter": centre_name,
            "dataCenterMetadata": {"instance-id": instance_id} | amazon if in_amazon else {},
            **{name: _text(sent, name) for name in KEPT_AS_SENT if name in sent},
            **{name: value for name, value in numbers.items() if value not in (None, "")},
        }
    )
    status = _text(sent, "status")
    state = State.UP if status is None else STATES.get(status.strip().upper(), State.UNKNOWN)
    return InstanceSpec.model_validate(
        {
            "service": app.upper().lower(),
            "instanceId": instance_id,
            "address": address,
            "hostName": host,
            "ports": _ports(
                eureka.port if eureka.port_enabled else None,
                eureka.secure_port if eureka.secure_port_enabled else None,
            ),
            "metadata": metadata,
            "lease": LeaseSpec.nearest(eureka.renewal_interval_in_secs, eureka.duration_in_secs),
            "state": state,
            "revision": sent.get("lastDirtyTimestamp") or None,
            "eureka": eureka,
            "lifecycle": Lifecycle.EPHEMERAL,
        }
    )


def text_map(sent: Json) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else orjson.dumps(value).decode()
        for key, value in sent.items()
        if key != "@class"
    }


def _object(parent: Json, name: str) -> Json:
    value = parent.get(name)
    if isinstance(value, dict):
        return value
    if value is None or (isinstance(value, str) and not value.strip()):
        return {}
    raise Invalid(f"{name}: must be an object")


def _text(parent: Json, name: str) -> str | None:
    value = parent.get(name)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise Invalid(f"{name}: must be text")
    return orjson.dumps(value).decode()


def _id_from(host: str | None, metadata: dict[str, str]) -> str | None:
    """Early Spring clients keep their id in the metadata."""
    own = metadata.get("instanceId")
    if not (own and host):
        return host
    return own if own.startswith(host) else f"{host}:{own}"


def _port(sent: Json, name: str) -> Json:
    port = sent.get(name)
    if isinstance(port, dict):
        return {name: port.get("$"), f"{name}Enabled": port.get("@enabled")}
    return {name: port}


def _seconds(lease: Json, name: str) -> int | None:
    try:
        seconds = math.ceil(min(float(lease.get(name) or 0), JAVA_INT))
    except (TypeError, ValueError, OverflowError):
        raise Invalid(f"{name}: must be a number") from None
    # Eureka takes zero or less to mean the default.
    return seconds if seconds > 0 else None


# A fleet has few different ports, so its instances share them.


@lru_cache(maxsize=1024)
def _ports(plain: int | None, secure: int | None) -> tuple[Port, ...]:
    named = {"http": plain, "https": secure}
    return tuple(Port(name=name, port=port) for name, port in named.items() if port and port > 0)
