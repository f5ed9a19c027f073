"""EndpointSlices. Their addresses are data that nothing connects to."""

import asyncio

import pytest

from sandbox.process import until
from tests.support import LASTING, becomes, events, field, stays, writes

ALLOWED = {"allowCidrs": ["203.0.113.0/25", "2001:db8::/32", "127.0.0.0/8"], "writeRate": 1000}


@pytest.fixture
def values():
    return ALLOWED


def published(ns, service="orders"):
    """Reads each address with its ports, as kube-proxy would."""

    async def read():
        selector = f"?labelSelector=kubernetes.io/service-name={service}"
        return {
            endpoint["addresses"][0]: {port["name"]: port["port"] for port in each["ports"] or ()}
            for each in (await ns.find(ns.slices + selector))["items"]
            for endpoint in each["endpoints"] or ()
        }

    return read


def objection(ns, name):
    async def read():
        conditions = await field(ns, name, "status", "conditions")() or ()
        return next((c["reason"] for c in conditions if c["type"] == "Published"), None)

    return read


def vm(address, **ports):
    named = [{"name": name, "port": port} for name, port in (ports or {"http": 8080}).items()]
    return {"address": address, "ports": named, "lease": LASTING}


async def test_both_families_and_several_ports_and_only_the_ready(ns, fleet):
    ports = [{"name": "http", "port": 80, "appProtocol": "http"}, {"name": "admin", "port": 81}]
    await fleet.register("v4", **vm("203.0.113.1", http=8080, admin=9090))
    await ns.add_service("orders", "ORDERS ", clusterIP="None", ports=ports)
    await fleet.register("v6", **vm("2001:DB8:0::1", http=8080))
    await fleet.register("down", **vm("203.0.113.2"), state="Down")
    both = {"203.0.113.1": {"http": 8080, "admin": 9090}, "2001:db8::1": {"http": 8080}}
    await becomes(published(ns), both)

    first = min((await ns.find(ns.slices))["items"], key=lambda each: each["addressType"])
    service = await ns.find(f"{ns.core}/services/orders")
    assert first["metadata"]["ownerReferences"][0]["uid"] == service["metadata"]["uid"]
    assert first["ports"][0]["appProtocol"] == "http"
    assert first["endpoints"][0]["hostname"] == "v4"

    await fleet.deregister("v6")
    await fleet.register("v4", **vm("203.0.113.1", http=1))
    await becomes(published(ns), {"203.0.113.1": {"http": 1}})
    await ns.kubectl("annotate", "service/orders", "pulsegate.dev/service-")
    await becomes(lambda: ns.kubectl("get", "endpointslices", "-o", "name"), "")


async def test_one_that_is_left_out_says_why_and_spoils_nothing(ns, fleet):
    addresses = {"good": "203.0.113.1", "outside": "203.0.113.200", "loopback": "127.0.0.1"}
    for name, address in addresses.items():
        await fleet.register(name, **vm(address))
    await ns.add_service("orders")
    await becomes(objection(ns, "outside"), "AddressNotAllowed")
    await becomes(objection(ns, "loopback"), "UnusableAddress")
    await becomes(published(ns), {"203.0.113.1": {"http": 8080}})
    assert await objection(ns, "good")() is None
    assert await fleet.discover() == set(addresses)

    await ns.add_pod("pod", "203.0.113.200", gated=False)
    await becomes(objection(ns, "outside"), None)
    await becomes(published(ns), {ip: {"http": 8080} for ip in ("203.0.113.1", "203.0.113.200")})
    await ns.delete_pod("pod")
    await becomes(published(ns), {"203.0.113.1": {"http": 8080}})


@pytest.mark.parametrize("values", [{}])
async def test_by_default_only_pods_are_published(ns, fleet):
    await ns.add_service("orders")
    await ns.add_pod("pod", "203.0.113.2")
    await fleet.register("vm", **vm("203.0.113.1"))
    await fleet.register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    await becomes(published(ns), {"203.0.113.2": {"http": 80}})
    await becomes(objection(ns, "vm"), "AddressNotAllowed")


async def test_one_change_is_one_write_and_a_restart_none(ns, operator, fleet):
    await ns.add_service("orders", clusterIP="None")
    for number in range(1, 151):
        await fleet.register(f"i{number}", **vm(f"2001:db8::{number}"))

    async def count():
        return len(await published(ns)())

    await becomes(count, 150)
    await ns.all_healthy(150)
    assert len((await ns.find(ns.slices))["items"]) == 2
    before = len(writes(ns, "endpointslices"))
    await fleet.deregister("i1")
    await becomes(count, 149)
    await fleet.register("i2", **vm("2001:db8::2"), metadata={"only": "this"})
    operator.stop()
    operator.start()
    await operator.ready()
    await asyncio.sleep(1)
    assert len(writes(ns, "endpointslices")) == before + 1


async def test_what_is_not_ours_is_never_touched(ns, fleet):
    theirs = {
        "metadata": {"name": "theirs", "labels": {"kubernetes.io/service-name": "orders"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["203.0.113.99"]}],
        "ports": [{"name": "http", "port": 1}],
    }
    await ns.cluster.call("POST", ns.slices, theirs)
    await ns.add_service("selecting", selector={"app": "orders"})
    await ns.add_service("silent", None)
    await ns.add_service("orders")
    await fleet.register("a", **vm("203.0.113.1"))
    await becomes(published(ns), {"203.0.113.1": {"http": 8080}, "203.0.113.99": {"http": 1}})
    assert [name for name, _ in await until(events(ns, "HasOwnEndpoints"))] == ["selecting"]

    # Someone takes one of ours over, and so it has the name that we would use.
    (taken,) = {write["objectRef"]["name"] for write in writes(ns, "endpointslices")}
    await ns.kubectl("label", "endpointslice", taken, "endpointslice.kubernetes.io/managed-by-")

    async def names():
        return len((await ns.find(ns.slices))["items"])

    await becomes(names, 3)
    await fleet.deregister("a")
    await becomes(names, 2)
    await stays(published(ns), {"203.0.113.1": {"http": 8080}, "203.0.113.99": {"http": 1}}, 1)
    assert not writes(ns, "services")


async def test_our_slice_is_put_back_if_it_is_edited_or_its_service_is_made_anew(ns, fleet):
    await ns.add_service("orders")
    await fleet.register("a", **vm("203.0.113.1"))
    wanted = await until(published(ns))
    (name,) = (each["metadata"]["name"] for each in (await ns.find(ns.slices))["items"])
    await ns.cluster.call(
        "PATCH", f"{ns.slices}/{name}", {"endpoints": [{"addresses": ["203.0.113.9"]}]}
    )
    await becomes(published(ns), wanted)

    await ns.kubectl("delete", "service/orders")
    await ns.add_service("orders")
    uid = (await ns.find(f"{ns.core}/services/orders"))["metadata"]["uid"]

    async def owners():
        return [
            s["metadata"]["ownerReferences"][0]["uid"] for s in (await ns.find(ns.slices))["items"]
        ]

    await becomes(owners, [uid])
