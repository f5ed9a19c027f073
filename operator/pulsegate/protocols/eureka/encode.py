"""From any instance to Eureka's record of it, and from records to documents.

The order and the types of the fields are what Eureka's strictest clients need.
"""

import re
from collections.abc import Collection, Iterable
from math import ceil
from typing import Any

import orjson

from pulsegate.protocols.eureka import xml
from pulsegate.protocols.eureka.status import override_of, status_of
from pulsegate.registry.eureka_spec import DataCenter, EurekaSpec
from pulsegate.registry.instance import Instance

_URLS = ("home_page_url", "status_page_url", "health_check_url", "secure_health_check_url")


def details(instance: Instance) -> EurekaSpec:
    """What the client sent or, for an instance that came another way, what one would have."""
    spec = instance.spec
    if spec.eureka and spec.eureka.port is not None:
        return spec.eureka
    plain = next((port.port for port in spec.ports if port.name != "https"), None)
    secure = next((port.port for port in spec.ports if port.name == "https"), None)
    derived = EurekaSpec(
        port=plain or 0,
        port_enabled=bool(plain),
        secure_port=secure or 0,
        secure_port_enabled=bool(secure),
        renewal_interval_in_secs=ceil(instance.terms.interval),
        duration_in_secs=ceil(instance.terms.timeout),
        vip_address=spec.service,
        secure_vip_address=spec.service,
    )
    written = spec.eureka.model_dump(exclude_defaults=True, by_alias=False) if spec.eureka else None
    return derived.model_copy(update=written) if written else derived


def vip_addresses(instance: Instance) -> tuple[str | None, str | None]:
    eureka = instance.spec.eureka and details(instance)
    return (
        (eureka.vip_address, eureka.secure_vip_address) if eureka else (instance.spec.service,) * 2
    )


def record(instance: Instance, action: str, updated: int, renewed: int) -> dict[str, Any]:
    spec, eureka = instance.spec, details(instance)
    host = instance.host_name or instance.address or instance.key.name
    if spec.host_name and spec.host_name != host:
        eureka = _with_host(eureka, spec.host_name, host)
    fields = {
        "instanceId": instance.id,
        "hostName": host,
        "app": instance.service.upper(),
        "ipAddr": eureka.ip_addr or instance.address or host,
        "sid": None if eureka.sid in ("na", "unknown") else eureka.sid,
        "status": status_of(instance),
        "overriddenStatus": override_of(instance),
        "port": {"$": eureka.port, "@enabled": "true" if eureka.port_enabled else "false"},
        "securePort": {
            "$": eureka.secure_port,
            "@enabled": "true" if eureka.secure_port_enabled else "false",
        },
        "countryId": eureka.country_id,
        "dataCenterInfo": _data_center(eureka),
        "leaseInfo": {
            "renewalIntervalInSecs": eureka.renewal_interval_in_secs,
            "durationInSecs": eureka.duration_in_secs,
            "registrationTimestamp": milliseconds(instance.registration_time),
            "lastRenewalTimestamp": renewed,
            "evictionTimestamp": updated if action == "DELETED" else 0,
            "serviceUpTimestamp": milliseconds(instance.up_time),
        },
        "metadata": metadata(instance),
        "appGroupName": eureka.app_group_name and eureka.app_group_name.upper(),
        "homePageUrl": eureka.home_page_url,
        "statusPageUrl": eureka.status_page_url,
        "healthCheckUrl": eureka.health_check_url,
        "secureHealthCheckUrl": eureka.secure_health_check_url,
        "vipAddress": eureka.vip_address,
        "secureVipAddress": eureka.secure_vip_address,
        "isCoordinatingDiscoveryServer": "false",
        "lastUpdatedTimestamp": str(updated),
        "lastDirtyTimestamp": str(instance.revision or updated),
        "actionType": action,
        "asgName": eureka.asg_name,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _with_host(eureka: EurekaSpec, unusable: str, address: str) -> EurekaSpec:
    pattern = re.compile(rf"(?<=://){re.escape(unusable)}(?=[:/?#]|$)", re.IGNORECASE)
    host = f"[{address}]" if ":" in address else address
    urls = {name: pattern.sub(host, url, 1) for name in _URLS if (url := getattr(eureka, name))}
    # Some clients give their host name for their address too.
    return eureka.model_copy(
        update=urls | ({"ip_addr": None} if eureka.ip_addr == unusable else {})
    )


def milliseconds(seconds: float | None) -> int:
    return round((seconds or 0) * 1000)


def _data_center(eureka: EurekaSpec) -> dict[str, Any]:
    name = eureka.data_center.value
    if eureka.data_center is not DataCenter.AMAZON:
        return {"@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", "name": name}
    metadata = _readable(eureka.data_center_metadata)
    return {"@class": "com.netflix.appinfo.AmazonInfo", "name": name, "metadata": metadata}


def metadata(instance: Instance) -> dict[str, str]:
    shown = _readable(instance.metadata)
    override = instance.spec.override
    # Eureka has no weight, but its load balancers look for this key.
    if (override and override.weight is not None) or instance.weight != 1:
        shown["weight"] = f"{instance.weight:g}"
    return shown


def _readable(metadata: dict[str, str]) -> dict[str, str]:
    return {k: v for k, v in metadata.items() if k != "@class" and len(k) <= xml.LONGEST_KEY}


class Format:
    """JSON. Documents are joined from parts, so that each part is encoded only once."""

    headers = {"Content-Type": "application/json"}
    # Comes just before the number that every heartbeat changes.
    renewal_marker = b'"lastRenewalTimestamp":'

    def instance(self, fields: dict[str, Any]) -> bytes:
        return orjson.dumps(fields)

    def application(self, name: str, instances: Iterable[bytes]) -> bytes:
        return b'{"name":%s,"instance":[%s]}' % (orjson.dumps(name), b",".join(instances))

    def applications(self, version: int, hashcode: str, parts: Collection[bytes]) -> list[bytes]:
        head = f'"versions__delta":"{version}","apps__hashcode":"{hashcode}"'.encode()
        separated = [b","] * (2 * len(parts) - 1)
        separated[::2] = parts
        return [b'{"applications":{%s,"application":[' % head, *separated, b"]}}"]

    def document(self, root: bytes, part: bytes) -> list[bytes]:
        return [b'{"%s":' % root, part, b"}"]


class XmlFormat(Format):
    headers = {"Content-Type": "application/xml"}
    renewal_marker = b"<lastRenewalTimestamp>"

    def instance(self, fields: dict[str, Any]) -> bytes:
        return xml.element("instance", fields).encode()

    def application(self, name: str, instances: Iterable[bytes]) -> bytes:
        head = xml.element("name", name).encode()
        return b"<application>%s%s</application>" % (head, b"".join(instances))

    def applications(self, version: int, hashcode: str, parts: Collection[bytes]) -> list[bytes]:
        head = xml.element("versions__delta", version) + xml.element("apps__hashcode", hashcode)
        return [b"<applications>" + head.encode(), *parts, b"</applications>"]

    def document(self, root: bytes, part: bytes) -> list[bytes]:
        return [part]


JSON, XML = Format(), XmlFormat()
