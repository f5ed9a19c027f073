"""The own API over HTTP, against `pulsegate serve --standalone`."""

import asyncio
import gzip
import io
import json
import signal

import aiohttp
import jsonschema
import openapi_spec_validator
import pytest

from sandbox.fleet import Fleet
from sandbox.process import until
from sandbox.server import Pulsegate


async def line(stream):
    return json.loads(await asyncio.wait_for(stream.content.readline(), 30))


async def test_register_beat_discover_and_leave(api):
    fields = {
        "address": "203.0.113.1",
        "hostName": "orders-1.example",
        "ports": [{"name": "http", "port": 8080}],
        "weight": 0.5,
        "metadata": {"zone": 'ü "<a>"\n'},
    }
    assert (await api.register("a", lease={"intervalSeconds": 7}, **fields)).body["ready"]
    assert await api.beat("a") == (200, {"intervalSeconds": 7})
    assert await api.call("GET", "/services/orders") == (
        200,
        {"instances": [{"name": "a", **fields}]},
    )
    assert await api.deregister("a") == (204, None)
    assert await api.discover() == set()
    assert (await api.beat("a")).status == 404
    assert (await api.deregister("a")).status == 404


async def test_discovery_follows_each_change(api):
    await api.register("a")
    await api.register("b", state="Starting")
    assert await api.discover() == {"a"}
    assert (await api.call("GET", "/instances/b")).body["reason"] == "ReportedStarting"
    await api.register("b")
    assert await api.discover() == {"a", "b"}
    await api.register("a", service="pay")
    assert (await api.discover(), await api.discover("pay")) == ({"b"}, {"a"})


async def test_an_older_record_never_replaces_a_newer_one(api):
    await api.register("a", revision=20, state="Down")
    answer = await api.register("a", revision=19)
    assert (answer.body["revision"], answer.body["ready"]) == (20, False)
    for revision, status in [(19, 200), (20, 200), (21, 404), ("x", 400)]:
        answer = await api.call("PUT", f"/instances/a/heartbeat?revision={revision}")
        assert answer.status == status
    assert (await api.register("a", revision=21)).body["ready"]


async def test_a_watch_gives_a_snapshot_and_then_what_changed(api):
    await api.register("a")
    async with api.watch() as stream:
        snapshot = await line(stream)
        assert (snapshot["type"], snapshot["instances"][0]["name"]) == ("snapshot", "a")
        await api.register("unrelated", service="pay")
        await api.register("b", lease={"intervalSeconds": 1})
        assert [instance["name"] for instance in (await line(stream))["instances"]] == ["b"]
        assert await line(stream) == {"type": "update", "instances": [], "removed": ["b"]}


async def test_sigterm_ends_watches_cleanly(api, standalone):
    async with api.watch() as stream:
        await line(stream)
        assert await asyncio.to_thread(standalone.stop, signal.SIGTERM) == 0
        assert await stream.content.read() == b""


async def test_input_as_people_write_it(api):
    body = {
        "service": "ORDERS",
        "address": "2001:DB8:0::1",
        "ports": [{"port": "8080"}],
        "weight": "2",
        "state": "UP",
        "lifecycle": "ephemeral",
        "metadata": {"version": 2, "canary": True, "note": ""},
        "lease": {"intervalSeconds": None},
        "podRef": {"name": "", "uid": ""},
        "override": {},
    }
    text = "\ufeff" + json.dumps(body, indent=2).replace("\n", "\r\n")
    assert (await api.call("PUT", "//instances/a/", data=text.encode())).status == 200
    assert (await api.call("PUT", "/instances/a/heartbeat/", data="{}")).status == 200
    (found,) = (await api.call("GET", "/services/Orders/?watch=False")).body["instances"]
    assert (found["address"], found["ports"][0]["port"]) == ("2001:db8::1", 8080)
    assert (found["weight"], found["metadata"]) == (
        2,
        {"version": "2", "canary": "true", "note": ""},
    )


async def test_a_service_name_is_any_line_of_text(api):
    await api.register("a", service="pay/ü 100%")
    assert await api.discover("pay%2F%C3%BC%20100%25") == {"a"}


async def test_a_client_that_waits_to_be_asked_for_its_body_is_asked(api):
    answer = await api.call("PUT", "/instances/a", json={"service": "x"}, expect100=True)
    assert answer.status == 200


@pytest.mark.parametrize("ending", ["HTTP/1.0", "HTTP/1.1\r\nConnection: close"])
async def test_requests_in_a_row_on_one_connection_until_one_ends_it(api, standalone, ending):
    await api.register("a")
    beat = "PUT /v1/namespaces/shop/instances/a/heartbeat {}\r\nHost: x\r\n\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", standalone.port)
    writer.write((beat.format("HTTP/1.1") * 2 + beat.format(ending)).encode())
    answers = (await asyncio.wait_for(reader.read(), 30)).split(b'{"intervalSeconds":5}')
    writer.close()
    assert [b"Connection: close" in answer for answer in answers[:-1]] == [False, False, True]


async def endless():
    for _ in range(160):
        yield b" " * 65536


async def test_bad_input_gets_a_4xx_that_names_the_cause_and_loses_nothing(api):
    def body(**fields):
        return {"json": {"service": "orders"} | fields}

    def gzipped(data):
        return {"data": data, "headers": {"Content-Encoding": "gzip"}}

    await api.register("a")
    cases = [
        ("a", {"data": "{nope"}, 400, "Invalid JSON"),
        ("a", {"data": ""}, 400, "Invalid JSON"),
        ("a", {"data": b'{"service": "\xff"}'}, 400, "Invalid JSON"),
        ("a", {"data": "[" * 100_000}, 400, "recursion limit"),
        ("a", {"data": '{"service": "x", "weight": NaN}'}, 400, "weight"),
        ("a", {"json": []}, 400, "object"),
        ("a", {"json": {}}, 400, "service: Field required"),
        ("a", body(adress="x"), 400, "adress: unknown field"),
        ("a", body(lease={"timeoutSeconds": 9}), 400, "at least twice intervalSeconds"),
        ("a", body(address="orders.example"), 400, "goes in hostName"),
        ("a", body(ports=[{"port": 0}]), 400, "ports.0.port"),
        ("a", body(service="a\nb"), 400, "service: must be one line"),
        ("a", body(metadata={"v": 1.10}), 400, "metadata.v: must be in quotes"),
        ("a", gzipped(b"not gzip"), 400, "Content-Encoding"),
        ("a", body(lifecycle="Declared"), 400, "kubectl apply"),
        ("a", body(lifecycle="Persistent"), 409, "deregister it first"),
        ("a", body(override={"outOfService": True}), 409, "kubectl -n shop patch"),
        ("a", {"data": io.BytesIO(b" " * 10_000_000)}, 413, "200 KiB"),
        ("a", {"data": endless()}, 413, "200 KiB"),
        ("a", gzipped(gzip.compress(b" " * 10_000_000)), 413, "200 KiB"),
        ("Bad_Name", body(), 400, "not a legal object name"),
        ("a%2Fstatus", body(), 400, "not a legal object name"),
        ("a" * 254, body(), 400, "253"),
        ("Bad_Name/heartbeat", {}, 400, "not a legal object name"),
        ("a/nothing", {}, 404, "no such route"),
    ]
    for name, request, status, cause in cases:
        answer = await api.call("PUT", f"/instances/{name}", **request)
        assert answer.status == status, cause
        assert cause in answer.body["error"]
    assert await api.call("POST", "/instances/a/heartbeat") == (
        405,
        {"error": "this route takes PUT"},
    )
    assert (await api.call("GET", "/services/orders?watch=maybe")).status == 400
    assert await api.discover() == {"a"}


async def test_malformed_http_is_refused_and_not_logged(standalone):
    reader, writer = await asyncio.open_connection("127.0.0.1", standalone.port)
    writer.write(b"GET /healthz HTTP/1.1\r\nAuthorization: Bearer hunter2\n\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert "hunter2" not in standalone.log


async def test_a_namespace_that_is_not_served_or_not_legal(tmp_path, supervise):
    server = supervise(Pulsegate(tmp_path, ["--standalone", "--namespace=a", "--namespace=b"]))
    await server.ready()
    for namespace, status, cause in [("b", 200, ""), ("c", 404, "served"), ("A_", 400, "legal")]:
        async with Fleet(server.url, namespace) as fleet:
            answer = await fleet.register("a")
        assert answer.status == status
        assert cause in answer.body.get("error", "")


async def test_a_frozen_registry_holds_the_lost_time_against_nobody(api, standalone):
    await api.register("a", lease={"intervalSeconds": 1})
    standalone.freeze()
    await asyncio.sleep(4)
    standalone.thaw()
    await asyncio.sleep(0.3)
    assert await api.discover() == {"a"}
    await until(lambda: "shop/a is Evicted" in standalone.log)


async def test_answers_match_the_openapi_document(api, standalone):
    async with aiohttp.request("GET", f"{standalone.url}/openapi.json") as response:
        document = await response.json()
    openapi_spec_validator.validate(document)

    for method, route, status in [
        ("put", "/instances/{name}/heartbeat", 404),
        ("put", "/instances/{name}", 200),
        ("get", "/instances/{name}", 200),
        ("put", "/instances/{name}/heartbeat", 200),
        ("get", "/services/{service}", 200),
    ]:
        path = route.format(name="a", service="orders")
        answer = await api.call(method, path, json={"service": "orders", "ports": [{"port": 1}]})
        assert answer.status == status
        responses = document["paths"]["/v1/namespaces/{namespace}" + route][method]["responses"]
        schema = responses[str(status)]["content"]["application/json"]["schema"]
        jsonschema.validate(answer.body, schema | {"components": document["components"]})
