import asyncio
import time

import pytest

from pulsegate.client import Client, Refused
from sandbox.process import free_port, until
from tests.support import becomes, stays

BRISK = {"interval": 0.5, "timeout": 3}


def tasks_of(name):
    return [task for task in asyncio.all_tasks() if task.get_name() == f"pulsegate {name}"]


async def test_it_registers_beats_and_leaves(standalone, api):
    async with Client(standalone.url + "/", namespace="shop") as client:
        await client.add("a", "orders", port=80, ports={"admin": 81}, metadata={"a": "b"}, **BRISK)
        (found,) = (await api.call("GET", "/services/orders")).body["instances"]
        assert (found["address"], found["metadata"]) == ("127.0.0.1", {"a": "b"})
        assert found["ports"] == [{"name": None, "port": 80}, {"name": "admin", "port": 81}]
        await stays(api.discover, {"a"}, 4)
        assert (await client.add("b", "orders")).standing.interval_seconds == 5
        await client.remove("b")
        assert await api.discover() == {"a"}
    assert await api.discover() == set()
    assert not tasks_of("a")


async def test_adding_again_replaces_the_task(relay, relayed):
    await relayed.add("a", "orders", **BRISK)
    await until(lambda: relay.count("beat"))
    earlier = tasks_of("a")
    await asyncio.gather(*(relayed.add("a", "orders", interval=600) for _ in range(3)))
    relay.calls.clear()
    await asyncio.sleep(1.5)
    assert all(task.done() for task in earlier)
    assert len(tasks_of("a")) == len(earlier)
    assert relay.count("beat") == relay.count("leave") == 0


async def test_a_mistake_in_adding_again_leaves_the_earlier_one_beating(client, api):
    await client.add("a", "orders", **BRISK)
    with pytest.raises(Refused, match="409"):
        await client.add("a", "orders", persistent=True)
    await stays(api.discover, {"a"}, 4)


async def test_leaving_outwaits_a_registration_and_outlasts_a_failure(relay, api):
    async with Client(relay.url, namespace="shop") as client:
        for number in range(100):
            last = await client.add(f"i{number}", "orders", address=None, port=number + 1)
        relay.fault, relay.faulty, relay.delays = 503, "/i0", {"register": 0.2}
        last.update(weight=2)
        await until(lambda: relay.count("register") > 100)
    await stays(api.discover, {"i0"}, 0.5)


async def test_leaving_fails_over_past_a_silent_server(standalone, relay, api):
    async with Client([relay.url, standalone.url], namespace="shop") as client:
        await client.add("a", "orders", interval=600)
        relay.open.clear()
    assert await api.discover() == set()


async def test_a_persistent_instance_sends_changes_but_no_beats_and_stays(relay, api):
    async with Client(relay.url, namespace="shop") as client:
        instance = await client.add("db", "orders", persistent=True, **BRISK)
        await asyncio.sleep(1.5)
        instance.update(weight=2)
        await until(lambda: len(relay.calls) == 2)
    assert [call.what for call in relay.calls] == ["register", "register"]
    assert await api.discover() == {"db"}
    async with Client(relay.url, namespace="shop") as later:
        await later.remove("db")
    assert await api.discover() == set()


async def test_the_interval_in_each_answer_wins(relay, relayed, api):
    await relayed.add("a", "orders", **BRISK)
    await api.register("a", revision=2**52, lease={"intervalSeconds": 600})
    relay.calls.clear()
    await until(lambda: relay.calls)
    await asyncio.sleep(2)
    assert [call.what for call in relay.calls] == ["beat"]


async def test_not_found_means_register_again_at_once(relay, relayed, api):
    await relayed.add("a", "orders", interval=8)
    await api.deregister("a")
    await becomes(api.discover, {"a"})
    assert [call.what for call in relay.calls[:3]] == ["register", "beat", "register"]
    assert relay.calls[2].time - relay.calls[1].time < 8, "it waited for the next interval"


async def test_an_update_that_the_server_lost_is_sent_again(client, api):
    await client.add("a", "orders", **BRISK)
    await api.deregister("a")
    await api.register("a", service="stale", revision=1)
    await becomes(api.discover, {"a"})


async def test_a_clock_that_is_behind_its_earlier_lifes_still_registers(client, api):
    await api.register("a", state="Down", revision=int((time.time() + 3600) * 1000))
    await client.add("a", "orders")
    assert await api.discover() == {"a"}


@pytest.mark.parametrize("fault", [500, 429, 401, 302, 200])
async def test_a_failed_beat_never_ends_the_loop(relay, relayed, fault):
    await relayed.add("a", "orders", **BRISK)
    relay.fault = fault
    await until(lambda: relay.count("beat") >= 3)
    relay.fault = None
    relay.calls.clear()
    await until(lambda: relay.count("beat") >= 2)


async def test_it_fails_over_past_a_dead_and_a_silent_server(standalone, relay, api):
    servers = [f"127.0.0.1:{free_port()}", relay.url, standalone.url]
    async with Client(servers, namespace="shop") as client:
        await client.add("a", "orders", interval=0.5, timeout=4)
        assert relay.count("register") == 1
        relay.open.clear()
        await stays(api.discover, {"a"}, 5)
        assert relay.count("beat") == 1


async def test_it_waits_for_a_registry_that_is_away_and_says_so_once(standalone, api, caplog):
    standalone.stop()
    async with Client(standalone.url, namespace="shop") as client:
        instance = await client.add("a", "orders", **BRISK)
        await asyncio.sleep(1)
        assert instance.standing is None
        standalone.start()
        await instance.registered()
        assert await api.discover() == {"a"}
    assert caplog.text.count("the registry is away") == 1


async def test_mistakes_are_raised_and_leave_nothing_running(standalone, client):
    with pytest.raises(ValueError, match="name: must be lower-case"):
        await client.add("Not/Legal", "orders")
    with pytest.raises(ValueError, match="at least twice"):
        await client.add("a", "orders", timeout=6)
    with pytest.raises(ValueError, match="adress: unknown field"):
        await client.add("a", "orders", host_name=lambda: "a", adress="203.0.113.1")
    with pytest.raises(ValueError, match="no password") as error:
        Client("http://me:hunter2@localhost", namespace="shop")
    assert "hunter2" not in str(error.value)
    async with Client(standalone.url + "/wrong", namespace="shop") as lost:
        with pytest.raises(Refused, match="404"):
            await lost.add("a", "orders")
        with pytest.raises(Refused, match="404"):
            await lost.view("orders")
    assert not tasks_of("a")


async def test_a_blocked_event_loop_stops_the_beats(client, standalone):
    await client.add("a", "orders", interval=0.5)
    deadline = time.monotonic() + 60
    while "shop/a is Unhealthy" not in standalone.log:
        assert time.monotonic() < deadline
        time.sleep(0.1)  # noqa: ASYNC251
