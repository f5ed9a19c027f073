"""Services and EndpointSlices, to and from their JSON."""

from typing import NamedTuple

from pulsegate.kube.api import GROUP, Json
from pulsegate.registry.instance import Cause, service_key
from pulsegate.registry.publishing import Outlet, ServicePort, Shape, Slice, Target

SERVICE = f"{GROUP}/service"
MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
SERVICE_NAME = "kubernetes.io/service-name"
HEADLESS = "service.kubernetes.io/headless"
OURS = f"{MANAGED_BY}={GROUP}"

_READY = {"ready": True, "serving": True, "terminating": False}
_NOT_OURS_TO_FILL = Cause(
    "HasOwnEndpoints",
    f"{SERVICE} is ignored on a Service with a selector, or of the type ExternalName",
)


class ServiceObject(NamedTuple):
    outlet: Outlet
    headless: bool


class SliceObject(NamedTuple):
    service: str
    owner_uid: str | None
    content: Slice


def read_service(body: Json) -> ServiceObject | Cause | None:
    """None unless it asks for endpoints, and a Cause if it cannot have them."""
    metadata, spec = body["metadata"], body["spec"]
    wanted = metadata.get("annotations", {}).get(SERVICE, "").strip()
    if not wanted or "deletionTimestamp" in metadata:
        return None
    if spec.get("selector") or spec.get("type") == "ExternalName":
        return _NOT_OURS_TO_FILL
    ports = tuple(_read_port(port, "targetPort") for port in spec.get("ports") or ())
    outlet = Outlet(metadata["name"], service_key(wanted), ports, tuple(spec["ipFamilies"]))
    return ServiceObject(outlet, spec.get("clusterIP") == "None")


def read_slice(body: Json) -> SliceObject | None:
    """None if it is not ours. We see such a one only when it has a name that we wanted."""
    metadata = body["metadata"]
    labels = metadata.get("labels", {})
    if labels.get(MANAGED_BY) != GROUP:
        return None
    ports = tuple(_read_port(port, "port") for port in body.get("ports") or ())
    targets = frozenset(map(_read_target, body.get("endpoints") or ()))
    owner = next((each["uid"] for each in metadata.get("ownerReferences", ())), None)
    content = Slice(Shape(body["addressType"], ports), targets)
    return SliceObject(labels.get(SERVICE_NAME, ""), owner, content)


def slice_metadata(service: ServiceObject, uid: str) -> Json:
    name = service.outlet.name
    labels = {MANAGED_BY: GROUP, SERVICE_NAME: name} | ({HEADLESS: ""} if service.headless else {})
    owner = {"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid, "controller": True}
    return {"labels": labels, "ownerReferences": [owner]}


def slice_fields(content: Slice) -> Json:
    ports = [
        {"name": name, "port": number, "protocol": protocol, "appProtocol": app_protocol}
        for name, number, protocol, app_protocol in content.shape.ports
    ]
    return {"addressType": content.shape.family, "ports": ports}


def endpoints(content: Slice, namespace: str) -> list[Json]:
    return [
        {
            "addresses": [address],
            "conditions": _READY,
            "hostname": host_name,
            "targetRef": pod
            and {"kind": "Pod", "namespace": namespace, "name": pod[0], "uid": pod[1]},
        }
        for address, host_name, pod in sorted(content.targets, key=str)
    ]


def _read_port(port: Json, target: str) -> ServicePort:
    name, protocol = port.get("name", ""), port.get("protocol", "TCP")
    return ServicePort(name, port.get(target, 0), protocol, port.get("appProtocol"))


def _read_target(endpoint: Json) -> Target:
    # One that someone has made unready matches nothing that we want, and so is put right.
    address = endpoint["addresses"][0] if endpoint.get("conditions") == _READY else ""
    reference = endpoint.get("targetRef")
    pod = (reference.get("name", ""), reference.get("uid", "")) if reference else None
    return Target(address, endpoint.get("hostname"), pod)
