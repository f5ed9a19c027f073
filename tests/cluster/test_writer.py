"""The writer's order and pace, and the cache's ordering of news, with made-up faults."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from pulsegate.health import Health, Source
from pulsegate.kube.api import PODS
from pulsegate.kube.cache import Cache
from pulsegate.kube.errors import ApiError
from pulsegate.kube.writer import SHARED_SLOTS, Priority, Writer
from pulsegate.registry.instance import Key
from sandbox.process import until

A, B, C = (Key("shop", name) for name in "abc")


@pytest.fixture
def health():
    health = Health(lambda: None)
    health.loaded = True
    return health


@pytest.fixture
async def writer(health):
    writer = Writer(1000, health, lambda: writer.following, lambda: writer.leading)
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
    depths, age = writer.depths_and_age()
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


def once_each(written, attempt=None):
    """A planner that asks for one write of each key, until `attempt(key)` has not raised."""

    def plan(key):
        async def write():
            if attempt:
                await attempt(key)
            written.append(key)

        return None if key in written else write

    return plan


def keys(namespace, count):
    return [Key(namespace, str(number)) for number in range(count)]


async def test_namespaces_take_turns_whatever_their_priorities(writer):
    plan = once_each(written := [])
    for key in keys("busy", 100):
        writer.mark(plan, key, Priority.POD)
    writer.mark(plan, A, Priority.REFRESH)
    await until(lambda: writer.idle)
    assert (len(written), written.index(A)) == (101, 1)


async def test_namespaces_whose_writes_hang_leave_a_slot_for_each_other(writer):
    hanging = []

    async def attempt(key):
        if key != A:
            hanging.append(key)
            await asyncio.Event().wait()

    plan = once_each(written := [], attempt)
    for key in (key for number in range(20) for key in keys(f"hangs-{number}", 50)):
        writer.mark(plan, key, Priority.POD)
    await until(lambda: len(hanging) >= SHARED_SLOTS)
    writer.mark(plan, A, Priority.REFRESH)
    await until(lambda: written)
    assert len(hanging) == SHARED_SLOTS


async def test_a_refusing_namespace_backs_off_as_a_whole_and_says_so(writer, health):
    refused, quota = [], [0]

    async def attempt(key):
        if key != A and not quota[0]:
            refused.append(key)
            raise ApiError(403, "exceeded quota")

    plan = once_each(written := [], attempt)
    for key in keys("shop", 500):
        writer.mark(plan, key, Priority.CREATE)
    await until(lambda: health.of_namespace("shop"))
    assert health.of_namespace("shop") == ("RefusingWrites", "a write failed: exceeded quota")
    # As after a takeover, many turn out to need no write.
    for key in keys("shop", 100):
        writer.mark(lambda _: None, key, Priority.TRANSITION)
    writer.mark(plan, A, Priority.TRANSITION)
    await until(lambda: written)
    assert len(refused) < 20
    quota[0] = 500
    await until(lambda: writer.idle)
    assert (len(written), health.of_namespace("shop")) == (501, None)


async def test_it_keeps_the_jobs_of_a_forbidden_namespace_until_that_is_watched(writer, health):
    plan, (elsewhere,) = once_each(written := []), keys("pay", 1)
    health.report_watch("shop", Source.PODS, "no", loaded=True, forbidden=True)
    for key in (A, elsewhere):
        writer.mark(plan, key, Priority.POD)
    assert await until(lambda: written) == [elsewhere]
    health.report_watch("shop", Source.PODS, None, loaded=True, forbidden=False)
    await until(lambda: writer.idle)
    assert written == [elsewhere, A]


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


async def test_a_list_prunes_what_a_late_event_brought_and_keeps_what_is_newer():
    def pod(key, version):
        return {"metadata": key._asdict() | {"uid": key.name, "resourceVersion": str(version)}}

    async def pages(*_):
        cache.observe(pod(A, 11))
        cache.observe(pod(B, 21))
        yield {"metadata": {"resourceVersion": "20"}, "items": [pod(C, 5)]}

    cache = Cache(
        SimpleNamespace(pages=pages), PODS, lambda body: body["metadata"]["resourceVersion"]
    )
    for stale in (pod(A, 10), pod(C, 900), pod(Key("shop", "d"), 901)):
        cache.observe(stale)
    assert await cache.relist("shop") == 20
    assert dict(cache.items()) == {B: "21", C: "5"}


async def test_a_new_job_goes_before_those_that_keep_failing(writer):
    attempts = []

    async def attempt(key):
        attempts.append(key)
        if key != A:
            raise ApiError(403, "denied")

    plan = once_each(written := [], attempt)
    for key in keys("shop", 8):
        writer.mark(plan, key, Priority.CREATE)
    await until(lambda: len(attempts) > 8)
    before = len(attempts)
    writer.mark(plan, A, Priority.CREATE)
    await until(lambda: written)
    assert attempts[before] == A
