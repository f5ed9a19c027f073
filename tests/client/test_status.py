import asyncio
import logging
import threading

import pytest

from pulsegate.client import Registered, State, StateChanged
from sandbox.process import until
from tests.support import becomes, stays

BRISK = {"interval": 0.5, "timeout": 5}
# With no beat and no periodic look in sight, whatever happens was caused on demand.
SLOW = {"interval": 600}


async def test_it_is_starting_until_the_application_says_up(client, api):
    instance = await client.add(
        "a", "orders", state=State.STARTING, health_check=lambda: True, **SLOW
    )
    assert instance.standing.reason == "ReportedStarting"
    await asyncio.to_thread(instance.set_state, State.UP)
    assert instance.state is State.UP
    await becomes(api.discover, {"a"})


async def test_an_instance_that_starts_down_is_never_listed(relay, relayed):
    await relayed.add("a", "orders", health_check=lambda: False)
    assert relay.states == ["Down"]


@pytest.mark.parametrize(
    "failure", ["false", "raises", "hangs", "hangs in a thread", "slow in a thread", "cancelled"]
)
async def test_a_failing_health_check_means_down_while_beats_go_on(relay, relayed, caplog, failure):
    healthy = threading.Event()
    healthy.set()

    async def check():
        if failure == "raises" and not healthy.is_set():
            raise ConnectionError("no database")
        if failure == "cancelled" and not healthy.is_set():
            raise asyncio.CancelledError
        if failure == "hangs":
            await until(healthy.is_set)
        return healthy.is_set()

    def check_in_thread():
        healthy.wait(0.75 if "slow" in failure else None)

    health_check = check_in_thread if "thread" in failure else check
    await relayed.add("a", "orders", health_check=health_check, **BRISK)
    healthy.clear()
    await until(lambda: relay.states == ["Up", "Down"])
    beats = relay.count("beat")
    await until(lambda: relay.count("beat") > beats + 2)
    assert sum(thread.name == "pulsegate-probe" for thread in threading.enumerate()) <= 1
    healthy.set()
    await until(lambda: relay.states == ["Up", "Down", "Up"])
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert [line.partition(":")[0] for line in warnings] == [
        "a went from Up to Down",
        "a went from Down to Up",
    ]


async def test_listeners_hear_everything_although_one_raises(client, api, caplog):
    heard, heard_async = [], []

    async def listen_async(event):
        heard_async.append(event)

    listeners = [lambda _: 1 / 0, heard.append, listen_async]
    instance = await client.add("a", "orders", listeners=listeners, **SLOW)
    instance.set_state(State.OUT_OF_SERVICE)
    instance.set_state(State.DOWN)
    await until(lambda: len(heard_async) == 4)
    assert heard == heard_async
    assert heard[1:3] == [
        StateChanged(State.UP, State.OUT_OF_SERVICE),
        StateChanged(State.OUT_OF_SERVICE, State.DOWN),
    ]
    assert heard[3] == Registered(instance.standing)
    assert caplog.text.count("ZeroDivisionError") == 4


async def test_a_flapping_state_is_rate_limited_and_its_last_word_arrives(relay, relayed):
    instance = await relayed.add("a", "orders", **SLOW)
    started = asyncio.get_running_loop().time()
    for state in [State.DOWN, State.UP] * 20 + [State.OUT_OF_SERVICE]:
        instance.set_state(state)
        await asyncio.sleep(0.02)
    await until(lambda: relay.states[-1] == "OutOfService")
    first, burst, per_second = 1, 2, asyncio.get_running_loop().time() - started
    assert first + burst < len(relay.states) <= first + burst + per_second


async def test_a_change_that_is_held_back_takes_the_next_beats_place(relay, relayed):
    instance = await relayed.add("a", "orders", **BRISK)
    for state in [State.DOWN, State.UP] * 3:
        relay.calls.clear()
        instance.set_state(state)
        await until(lambda: relay.states)
        assert relay.states == [state]
        # One beat may have been on its way already.
        assert relay.count("beat") <= 1


async def test_a_change_during_a_registration_keeps_the_record_dirty(relay, relayed, api):
    instance = await relayed.add("a", "orders", **SLOW)
    relay.open.clear()
    instance.set_state(State.DOWN)
    await until(lambda: relay.states == ["Up", "Down"])
    instance.set_state(State.UP)
    await asyncio.sleep(0.1)
    relay.open.set()
    await until(lambda: relay.states == ["Up", "Down", "Up"])
    await becomes(api.discover, {"a"})
    revisions = [call.body["revision"] for call in relay.calls]
    assert revisions == sorted(set(revisions))


@pytest.mark.parametrize("on_demand", [False, True])
async def test_the_address_host_name_and_lease_are_looked_at_again(client, api, on_demand):
    now = {"address": "203.0.113.1", "host": "one", "interval": 600 if on_demand else 0.5}

    async def host_name():
        return now["host"]

    async def listed():
        (found,) = (await api.call("GET", "/services/orders")).body["instances"]
        interval = (await api.call("GET", "/instances/a")).body["intervalSeconds"]
        return {"address": found["address"], "host": found["hostName"], "interval": interval}

    instance = await client.add(
        "a",
        "orders",
        address=lambda: now["address"],
        host_name=host_name,
        interval=lambda: now["interval"],
    )
    assert await listed() == now
    now |= {"address": "203.0.113.2", "host": "two", "interval": 700}
    if on_demand:
        instance.refresh()
    await becomes(listed, now)


async def test_a_look_that_fails_keeps_the_record(relay, relayed, api, caplog):
    addresses = iter(["203.0.113.1", "nonsense"])
    await relayed.add("a", "orders", address=lambda: next(addresses), **BRISK)
    await until(lambda: caplog.text.count("keeps its record") >= 2)
    await stays(api.discover, {"a"}, 1)
    assert relay.count("register") == 1
