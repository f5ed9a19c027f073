"""pulsegate leaves other operators' marks alone, and signs its own."""

import json

from tests.support import HEALTHY, LASTING, OPEN, becomes, gate, standing, writes

FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"
KOPF_STATE = {
    "finalizers": [FINALIZER],
    "annotations": {"kopf.zalando.org/last-handled-configuration": "not JSON"},
}


async def test_another_kopf_operators_finalizers_and_annotations_are_its_own(ns, fleet):
    await ns.add_pod("pod", metadata=KOPF_STATE)
    await fleet.register("a", podRef={"name": "pod"}, lease=LASTING)
    await becomes(gate(ns, "pod"), OPEN, timeout=20)
    await becomes(standing(ns, "a"), HEALTHY)
    await ns.cluster.call("PATCH", f"{ns.instances}/a", {"metadata": KOPF_STATE})
    await ns.edit("a", override={"outOfService": True})
    await becomes(gate(ns, "pod"), ("False", "Overridden"), timeout=20)

    assert (await ns.instance("a"))["metadata"]["finalizers"] == [FINALIZER]
    assert not [
        write
        for write in writes(ns, "pods", "serviceinstances")
        if write["verb"] == "patch" and "subresource" not in write["objectRef"]
    ]


async def test_its_field_manager_is_called_pulsegate(ns, fleet):
    await fleet.register("a", lease=LASTING)
    await becomes(standing(ns, "a"), HEALTHY)
    found = json.loads(await ns.kubectl("get", "si", "a", "--show-managed-fields", "-ojson"))
    assert {each["manager"] for each in found["metadata"]["managedFields"]} == {"pulsegate"}
