import pytest

from pulsegate.errors import Forbidden
from pulsegate.registry.limits import MOST_PER_POD
from tests.core.world import World, key


def test_a_full_namespace_takes_no_more_but_keeps_what_it_has():
    world = World(most_per_namespace=3)
    world.fleet(3)
    with pytest.raises(Forbidden, match="limit of 3 instances"):
        world.register("more")
    assert world.register("i0", weight=2).weight == 2
    assert world.register("pay/more").ready
    world.registry.deregister(key("i1"))
    assert world.register("more").ready


def test_a_namespace_has_only_so_much_room_for_metadata():
    world, large = World(most_per_namespace=10), {"metadata": {"k": "x" * 11_000}}
    world.register("small")
    world.register("a", **large)
    world.register("b", **large)
    for grow in (
        lambda: world.register("c"),
        lambda: world.register("small", **large),
        lambda: world.registry.add_metadata(key("small"), {"k": "v"}),
    ):
        with pytest.raises(Forbidden, match="20 KiB"):
            grow()
    assert world.register("a", **large).ready
    world.register("b")
    assert world.register("c").ready


def test_a_pod_has_only_so_many_instances(world):
    for number in range(MOST_PER_POD):
        world.register(f"i{number}", service=f"s{number}", podRef={"name": "pod"})
    with pytest.raises(Forbidden, match="its pod is at the limit"):
        world.register("more", podRef={"name": "pod"})
    assert world.register("i0", service="s0", weight=2, podRef={"name": "pod"}).weight == 2
