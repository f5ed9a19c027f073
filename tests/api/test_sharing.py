import contextlib
import json

import pytest

from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.server import Pulsegate
from tests.support import LASTING

NAMESPACES = ["a", "b", "c", "d"]


@pytest.fixture
async def server(tmp_path, supervise, share):
    server = supervise(
        Pulsegate(tmp_path, ["--standalone", *(f"--share={each}" for each in share)])
    )
    await server.ready()
    async with contextlib.AsyncExitStack() as stack:
        server.fleets = {n: stack.push_async_exit(Fleet(server.url, n)) for n in NAMESPACES}
        server.eurekas = {
            n: stack.push_async_exit(Eureka(f"{server.url}/namespaces/{n}/eureka"))
            for n in NAMESPACES
        }
        yield server


@pytest.mark.parametrize(
    ("share", "seen"),
    [
        ([], ["a", "b", "c", "d"]),
        (["a,b", "b, c"], ["ab", "abc", "bc", "d"]),
        (["a,b", "*"], ["abcd"] * 4),
    ],
)
async def test_reads_are_shared_and_follow_changes(server, seen):
    for suffix in "12":
        for namespace, fleet in server.fleets.items():
            await fleet.register(namespace + suffix, lease=LASTING)
            await fleet.deregister(namespace + str(int(suffix) - 1))
        for viewer, others in zip(NAMESPACES, seen, strict=True):
            names = {(f"{n}/" if n != viewer else "") + n + suffix for n in others}
            assert await server.fleets[viewer].discover() == names
            for path in ("/apps", "/vips/orders"):
                assert set(await server.eurekas[viewer].statuses(path)) == {
                    n + suffix for n in others
                }


@pytest.mark.parametrize("share", [["a,b"]])
async def test_writes_are_not_shared_and_a_watch_sees_the_others(server):
    async with server.fleets["a"].watch() as stream:
        await stream.content.readline()
        await server.eurekas["b"].register("id")
        (name,) = (
            each["name"] for each in json.loads(await stream.content.readline())["instances"]
        )
    assert name.startswith("b/")
    for method, rest in [("PUT", ""), ("PUT", "/status?value=DOWN"), ("DELETE", "")]:
        assert (await server.eurekas["a"].on(method, "id", rest)).status == 404
    assert await server.eurekas["a"].statuses() == {"id": "UP"}


@pytest.mark.parametrize("share", [["a,b"]])
async def test_one_id_in_two_namespaces_is_one_record_and_the_ready_one(server):
    a, b = server.eurekas["a"], server.eurekas["b"]
    await a.register("id", ipAddr="203.0.113.1")
    assert await a.statuses() == {"id": "UP"}
    await b.register("id", ipAddr="203.0.113.2")
    assert (await b.get("id"))["ipAddr"] == "203.0.113.1"
    await a.register("id", ipAddr="203.0.113.1", status="DOWN")
    assert (await a.get("id"))["ipAddr"] == "203.0.113.2"
    await b.on("DELETE", "id")
    assert await b.statuses() == {"id": "DOWN"}
