"""The writer's order and pace, and the cache's ordering of news, with made-up faults."""

import asyncio
import itertools

import pytest

from pulsegate.kube.api import PODS, ApiError
from pulsegate.kube.cache import Cache
from pulsegate.kube.writer import Priority, Writer
from pulsegate.registry.instance import Key
from sandbox.process import until

A, B, C = (Key("shop", name) for name in "abc")


@pytest.fixture
async def writer():
    writer = Writer(1000, lambda: writer.following, lambda: writer.leading)
    writer.following, writer.leading = False, True
    running = asyncio.create_task(writer.run())
    yield writer
    running.cancel()


async def test_a_leader_that_steps_down_owes_nothing(writer):
    async def fail():
        writer.following = True
        raise ApiError(500, "no")

    for key in (A, B):
        writer.mark(lambda _: fail, key, Priority.CREATE)
    await until(lambda: writer.idle)
    depths, age = writer.backlog()
    assert (sum(depths.values()), age) == (0, 0)


async def test_it_writes_by_priority_once_a_key_and_only_as_leader(writer):
    written = []

    def plan(key):
        async def write():
            written.append(key)

        return None if key in written else write

    writer.leading = False
    marks = [(A, "REFRESH"), (B, "CREATE"), (C, "REFRESH"), (C, "POD"), (C, "EVENT")]
    for key, priority in marks:
        writer.mark(plan, key, Priority[priority])
    await asyncio.sleep(0.3)
    assert not written
    writer.leading = True
    await until(lambda: writer.idle)
    assert written == [C, B, A]


async def test_a_write_that_keeps_failing_slows_down_however_often_it_is_marked(writer):
    loop, attempts = asyncio.get_running_loop(), []

    async def write():
        attempts.append(loop.time())
        raise ApiError(403, "exceeded quota")

    def plan(_):
        return write

    while len(attempts) < 4:
        writer.mark(plan, A, Priority.CREATE)
        await asyncio.sleep(0.01)
    pauses = [later - earlier for earlier, later in itertools.pairwise(attempts)]
    assert all(pause >= least for pause, least in zip(pauses, [0.24, 0.49, 0.99], strict=True))


def test_news_in_any_order_ends_in_the_newest_state():
    history = [("old", 1, False), ("old", 2, True), ("new", 3, False), ("new", 4, False)]
    for ending, expected in [([], "new"), ([("new", 5, True)], None)]:
        for order in itertools.permutations(history + ending):
            cache = Cache(None, PODS, lambda body: body["metadata"]["uid"])
            for uid, version, deleted in order:
                metadata = A._asdict() | {"uid": uid, "resourceVersion": str(version)}
                cache.observe({"metadata": metadata}, deleted=deleted)
            stored = cache.get(A)
            assert (stored and stored.value) == expected, order
            assert not stored or stored.version == 4
