"""The API server and the models must refuse the same things."""

import json
from urllib.error import HTTPError

import pytest
from pydantic import ValidationError

from pulsegate.registry.spec import InstanceSpec
from sandbox import ROOT
from tests.support import LASTING, becomes

GOOD = [
    {},
    {"service": "Pay Roll_ü:1.0"},
    {"address": "2001:db8::1", "hostName": "a.example"},
    {"ports": [{"port": 1}, {"port": 65535}, {"name": "http", "port": 80}]},
    {"podRef": {"name": "a.b-c", "uid": "1"}},
    {"weight": 0},
    {"lease": {"intervalSeconds": 0.5, "timeoutSeconds": 1, "evictAfterSeconds": 1}},
    {"lease": {"intervalSeconds": 1.1, "evictAfterSeconds": 3.3}},
    {"lease": {"intervalSeconds": 3600, "timeoutSeconds": 86400}},
    {"override": {"outOfService": True, "weight": 0.5, "metadata": {"": "\x00"}}},
]
BAD = [
    {"service": ""},
    {"service": " orders"},
    {"service": "orders\n"},
    {"address": "orders.example"},
    {"address": "203.0.113.01"},
    {"address": "fe80::1%eth0"},
    {"ports": [{"port": 0}]},
    {"ports": [{"name": "a", "port": 1}, {"name": "a", "port": 2}]},
    {"ports": [{"name": "HTTP", "port": 1}]},
    {"podRef": {}},
    {"podRef": {"name": "../x"}},
    {"weight": -1},
    {"metadata": {str(number): "" for number in range(257)}},
    {"lease": {"intervalSeconds": 0.4}},
    {"lease": {"intervalSeconds": 3601}},
    {"lease": {"timeoutSeconds": 9.9}},
    {"lease": {"evictAfterSeconds": 14}},
    {"lease": {"timeoutSeconds": 86401}},
    {"state": "Fine"},
]


async def test_both_accept(ns):
    for number, fields in enumerate(GOOD):
        await ns.declare(f"i{number}", **fields)
        stored = (await ns.instance(f"i{number}"))["spec"]
        assert InstanceSpec.model_validate(stored) == InstanceSpec(**{"service": "orders"} | fields)


@pytest.mark.parametrize("fields", BAD, ids=lambda fields: str(fields)[:50])
async def test_both_refuse(ns, fields):
    with pytest.raises(HTTPError, match="422"):
        await ns.declare("a", **fields)
    with pytest.raises(ValidationError):
        InstanceSpec.model_validate({"service": "orders"} | fields)


async def test_a_lifecycle_is_immutable_and_a_registry_is_named_default(ns):
    await ns.declare("a")
    with pytest.raises(RuntimeError, match="lifecycle is immutable"):
        await ns.kubectl("patch", "si/a", "--type=merge", '-p={"spec":{"lifecycle":"Ephemeral"}}')
    registry = {"apiVersion": "pulsegate.dev/v1alpha1", "kind": "ServiceRegistry"}
    with pytest.raises(RuntimeError, match="its name is default"):
        await ns.kubectl("apply", "-f-", stdin=json.dumps(registry | {"metadata": {"name": "x"}}))


async def test_kubectl_explains_every_field(ns):
    assert "How often the instance beats" in await ns.kubectl("explain", "si.spec.lease")

    def undescribed(schema):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if "description" not in field:
                yield name
            yield from undescribed(field)

    for crd in json.loads(await ns.kubectl("get", "-f", ROOT / "crds", "-o", "json"))["items"]:
        assert not list(undescribed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))


async def test_the_largest_registration_can_be_stored(ns, fleet):
    metadata = {"a": "<" * 131_072, "b": "<" * 73_000}
    assert (await fleet.register("a" * 253, metadata=metadata, lease=LASTING)).status == 200
    await becomes(ns.phases, {"a" * 253: "Healthy"})
    assert (await ns.instance("a" * 253))["spec"]["metadata"] == metadata


async def test_the_examples_apply(ns):
    for example in (ROOT / "examples").glob("*.yaml"):
        await ns.kubectl("apply", "-f", example)
    assert await ns.phases()
