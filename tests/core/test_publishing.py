import random
from ipaddress import ip_network

import pytest

from pulsegate.registry.instance import Cause, Pod
from pulsegate.registry.publishing import (
    TARGETS_PER_SLICE,
    Outlet,
    Placement,
    Publisher,
    ServicePort,
    Shape,
    Target,
    next_write,
)
from tests.core.world import key

HTTP, ADMIN = ServicePort("http", 80), ServicePort("admin", 81)


def place(world, service_ports=(HTTP,), **fields):
    allowed = [ip_network(text) for text in ("203.0.113.0/25", "127.0.0.0/8", "2001:db8::/32")]
    outlet = Outlet("orders", "orders", tuple(service_ports), ("IPv4",))
    instance = world.register("a", **{"address": "203.0.113.1"} | fields)
    return Publisher(world.registry.pods, allowed).place(instance, outlet)


@pytest.mark.parametrize(
    ("service_ports", "ports", "expected"),
    [
        ([HTTP], [(None, 8080), ("other", 1)], {"http": 8080}),
        ([HTTP], [("other", 1), ("http", 8080)], {"http": 8080}),
        ([HTTP], [], {"http": 80}),
        ([HTTP, ADMIN], [(None, 81), ("http", 8080)], {"http": 8080, "admin": 81}),
        ([HTTP, ADMIN], [("http", 8080)], {"http": 8080}),
        ([ServicePort("http", "web")], [("http", 1), ("web", 2)], {"http": 2}),
        ([], [("http", 8080)], {}),
    ],
)
def test_ports_are_matched_by_name_then_by_number(world, service_ports, ports, expected):
    placement = place(world, service_ports, ports=[{"name": n, "port": p} for n, p in ports])
    assert {port.name: port.target for port in placement.shape.ports} == expected


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"address": "203.0.113.1"}, None),
        ({"address": "203.0.113.200"}, "AddressNotAllowed"),
        ({"address": "203.0.113.201"}, None),
        ({"address": "203.0.113.2"}, "AddressNotAllowed"),
        ({"address": "203.0.113.200", "podRef": {"name": "ours"}}, "AddressNotAllowed"),
        ({"address": "127.0.0.1"}, "UnusableAddress"),
        ({"address": "2001:db8::1"}, "WrongAddressFamily"),
        ({"address": None, "hostName": "db.example"}, "NoAddress"),
        ({"service_ports": [HTTP, ADMIN], "ports": [{"port": 9}]}, "NoMatchingPort"),
    ],
)
def test_only_our_pods_and_allowed_ranges_are_published(world, fields, reason):
    world.registry.set_pod(key("ours"), Pod("1", "203.0.113.201"))
    world.registry.set_pod(key("pay/theirs"), Pod("2", "203.0.113.2"))
    verdict = place(world, **fields)
    assert (verdict.reason if isinstance(verdict, Cause) else None) == reason


def settle(slices, placements):
    writes = 0
    while step := next_write(slices, placements.values()):
        name, content = step
        writes += 1
        assert len(content.targets) <= TARGETS_PER_SLICE
        if content.targets:
            slices[name or f"slice-{random.random()}"] = content
        else:
            del slices[name]
    published = [
        Placement(shape, target) for shape, targets in slices.values() for target in targets
    ]
    assert sorted(published, key=str) == sorted(placements.values(), key=str)
    return writes


@pytest.mark.parametrize("seed", range(5))
def test_one_arrival_or_departure_costs_one_write(seed):
    rng, slices = random.Random(seed), {}
    shapes = [Shape("IPv4", (HTTP,)), Shape("IPv4", (ADMIN,)), Shape("IPv6", (HTTP,))]

    def placement(number):
        return Placement(rng.choices(shapes, [50, 2, 1])[0], Target(str(number)))

    placements = {number: placement(number) for number in range(205)}
    settle(slices, placements)
    for number in rng.choices(range(260), k=100):
        if placements.pop(number, None) is None:
            placements[number] = placement(number)
        assert settle(slices, placements) == 1
    placements.clear()
    settle(slices, placements)
    assert slices == {}
