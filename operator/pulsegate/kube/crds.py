"""The CustomResourceDefinitions, generated from the models."""

from typing import Any

import yaml

from pulsegate.kube.api import INSTANCES, REGISTRIES, Json, Kind
from pulsegate.kube.controllers import registries
from pulsegate.kube.status import InstanceStatus, RegistryStatus
from pulsegate.registry.fields import Model, cel
from pulsegate.registry.spec import InstanceSpec, Lifecycle, RegistrySpec

_READY = '.status.conditions[?(@.type=="Ready")]'


def manifests() -> dict[str, str]:
    """The YAML of each CRD, by file name."""
    header = "# Generated from the models by `make generate`. Do not edit.\n"
    return {
        f"{crd['spec']['names']['plural']}.yaml": header
        + yaml.safe_dump(crd, sort_keys=False, width=100)
        for crd in (_service_instance(), _service_registry())
    }


def _service_instance() -> Json:
    spec = _schema(InstanceSpec, "What the instance is, and how it beats.")
    # The only default that is stored: the rule that keeps it from changing needs a value.
    spec["properties"]["lifecycle"]["default"] = Lifecycle.DECLARED.value
    schema = {
        "description": "One running copy of a service, which proves by heartbeats that it lives.",
        "required": ["spec"],
        "properties": {"spec": spec, "status": _schema(InstanceStatus, "Whether it is healthy.")},
    }
    columns = [
        _column("Service", ".spec.service"),
        _column("Address", ".status.address"),
        _column("Phase", ".status.phase"),
        _column("Ready", f"{_READY}.status"),
        _column("Last Heartbeat", ".status.lease.lastRenewalTime", "date"),
        _column("Age", ".metadata.creationTimestamp", "date"),
        _column("Pod", ".spec.podRef.name", priority=1),
        _column("Reason", f"{_READY}.reason", priority=1),
        _column("Peer", ".spec.peer", priority=1),
    ]
    selectable = [{"jsonPath": path} for path in (".spec.service", ".status.phase")]
    return _crd(INSTANCES, schema, columns, {"shortNames": ["si"]}, selectableFields=selectable)


def _service_registry() -> Json:
    only_one = f"a namespace has one ServiceRegistry, and its name is {registries.NAME}"
    schema = {
        "description": "The self-preservation policy of a namespace, and its present mode.",
        "properties": {
            "spec": _schema(RegistrySpec, "The policy. Whatever is left out has its default."),
            "status": _schema(RegistryStatus, "How the namespace stands."),
        },
        **cel((f"self.metadata.name == '{registries.NAME}'", only_one)),
    }
    columns = [
        _column("Mode", ".status.mode"),
        _column("Instances", ".status.instances", "integer"),
        _column("Renewing", ".status.renewing", "integer"),
        _column("Preserved", ".status.preserved", "integer"),
        _column("Age", ".metadata.creationTimestamp", "date"),
    ]
    return _crd(REGISTRIES, schema, columns, {})


def _crd(kind: Kind, schema: Json, columns: list[Json], names: Json, **more: Any) -> Json:
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "categories": ["pulsegate"],
                **names,
            },
            "versions": [
                {
                    "name": kind.version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    **more,
                    "schema": {"openAPIV3Schema": {"type": "object", **schema}},
                }
            ],
        },
    }


def _column(name: str, path: str, kind: str = "string", **more: int) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, **more}


def _schema(model: type[Model], description: str) -> Json:
    schema = model.model_json_schema()
    return _structural(schema | {"description": description}, schema.pop("$defs", {}))


def _structural(node: Json, definitions: Json) -> Json:
    """Rewrite a JSON Schema in the narrower dialect of CRDs: no references, unions or nulls."""
    node = dict(node)
    if options := node.pop("anyOf", None):
        (option,) = (option for option in options if option.get("type") != "null")
        node = option | node
    if reference := node.pop("$ref", None):
        node = definitions[reference.rpartition("/")[2]] | node
    # Defaults stay in the operator, so that an object holds only what its author wrote.
    for keyword in ("title", "default", "$defs"):
        node.pop(keyword, None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if "exclusiveMinimum" in node:
        node |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    if "properties" in node:
        node.pop("additionalProperties", None)
        fields = node["properties"].items()
        node["properties"] = {name: _structural(field, definitions) for name, field in fields}
    for keyword in ("items", "additionalProperties"):
        if keyword in node:
            node[keyword] = _structural(node[keyword], definitions)
    return node
