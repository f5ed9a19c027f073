import asyncio
import random
from collections import Counter

import pytest

from pulsegate.client import Client, NoInstance
from sandbox.process import until


def names(view):
    return {instance.name for instance in view.instances}


async def test_it_follows_the_service(client, api):
    await api.register("a", ports=[{"port": 80}])
    view = await client.view("Orders")
    assert (names(view), view.current, view.pick().port) == ({"a"}, True, 80)
    assert await client.view("Orders") is view

    changes = view.changes()
    assert await anext(changes) == view.instances
    await api.register("b")
    await until(lambda: names(view) == {"a", "b"})
    assert len(await anext(changes)) == 2
    await api.deregister("a")
    assert [instance.name for instance in await anext(changes)] == ["b"]


async def test_it_keeps_its_last_answer_while_the_registry_is_away(standalone, client, api):
    await api.register("a")
    view = await client.view("orders")
    standalone.stop()
    await until(lambda: not view.current)
    await asyncio.sleep(1)
    assert view.pick().name == "a"

    standalone.start()
    await standalone.ready()
    await api.register("b")
    await until(lambda: view.current and names(view) == {"b"})


async def test_it_starts_empty_while_the_registry_is_away(standalone):
    standalone.stop()
    async with Client(standalone.url, namespace="shop") as client:
        view = await client.view("orders")
        assert not view.current
        with pytest.raises(NoInstance):
            view.pick()


async def test_picks_follow_the_weights(client, api):
    for name, weight in {"never": 0, "light": 0.5, "heavy": 1.5}.items():
        await api.register(name, weight=weight)
    await api.register("idle", service="pay/ü 100%", weight=0)
    view, idle = await client.view("orders"), await client.view("pay/ü 100%")
    random.seed(1)
    picks = Counter(view.pick().name for _ in range(4000))
    assert picks == {"light": pytest.approx(1000, rel=0.1), "heavy": pytest.approx(3000, rel=0.1)}
    assert names(idle) == {"idle"}
    with pytest.raises(NoInstance):
        idle.pick()


async def test_a_snapshot_of_megabytes(client, api):
    for number in range(30):
        await api.register(f"i{number}", metadata={"a": "x" * 100_000})
    assert len((await client.view("orders")).instances) == 30
