"""Eureka's protocol over HTTP. tests/interop has real clients, and the real server to compare."""

import gzip
import json
from xml.etree import ElementTree

import aiohttp
import pytest

from sandbox.eureka import Eureka, instances, record
from tests.support import becomes

XML = {"Content-Type": "application/xml"}
ODD_METADATA = {
    "prometheus.io/path": "/a?b=<c>&d",
    "1a:b c_d$": "x\r\ny",
    "区域😀": "größe",
    "": "no name",
    "bell": "\x07\x00",
    "@id": "$",
    "large": "x" * 100_000,
}


async def test_every_spelling_of_a_path(standalone):
    async with Eureka(standalone.url) as eureka:
        body = {"instance": record("a", "Orders")}
        assert await eureka.call("POST", "/eureka/v2/apps/orders/", json=body) == (204, b"")
        for root in ("/eureka", "/eureka/", "/eureka/v2", "/namespaces/default/eureka/v2"):
            for path in (
                "/apps",
                "/apps/",
                "/apps/delta/?regions=x",
                "/vips/orders",
                "/svips/orders",
            ):
                assert await eureka.statuses(root + path) == {"a": "UP"}
            assert await eureka.call("PUT", f"{root}/apps/ORDERS/a/", data="{}") == (200, b"")
        assert await eureka.statuses("/namespaces/other/eureka/apps") == {}


async def test_whatever_is_not_found_has_no_body(eureka):
    await eureka.register("a")
    for method, path in [
        ("PUT", "/apps/ORDERS/A"),
        ("PUT", "/apps/PAY/a"),
        ("PUT", "/apps/ORDERS/a?lastDirtyTimestamp=1700000000001"),
        ("PUT", "/apps/ORDERS/b/status?value=DOWN"),
        ("PUT", "/apps/ORDERS/b/metadata?a=b"),
        ("DELETE", "/apps/ORDERS/b"),
        ("DELETE", "/apps/ORDERS/b/status"),
        ("GET", "/apps/PAY"),
        ("GET", "/apps/ORDERS/b"),
        ("GET", "/instances/b"),
        ("GET", "/status"),
    ]:
        assert await eureka.call(method, path) == (404, b""), path


async def test_formats_and_compression_are_as_asked(standalone, eureka):
    await eureka.register("a")
    url = f"{standalone.url}/namespaces/shop/eureka/apps"
    quiet = ("Accept", "Accept-Encoding")
    async with aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=quiet) as session:
        for accept, kind, parse in [
            ({}, "xml", ElementTree.fromstring),
            ({"Accept": "*/*"}, "xml", ElementTree.fromstring),
            ({"Accept": "application/xml, application/JSON"}, "json", json.loads),
        ]:
            async with session.get(url, headers=accept) as plain:
                assert plain.content_type == f"application/{kind}"
                assert len(parse(document := await plain.read()))
            async with session.get(url, headers=accept | {"Accept-Encoding": "gzip"}) as packed:
                assert packed.headers["Content-Encoding"] == "gzip"
                assert gzip.decompress(await packed.read()) == document

    packed = gzip.compress(json.dumps({"instance": record("b")}).encode())
    await eureka.call("POST", "/apps/ORDERS", data=packed, headers={"Content-Encoding": "gzip"})
    assert await eureka.statuses() == {"a": "UP", "b": "UP"}


async def test_no_cached_answer_is_stale(eureka):
    paths = ["/apps", "/apps/delta", "/vips/two", "/svips/orders"]
    for revision, status in enumerate(["STARTING", "UP", "DOWN"], 1):
        await eureka.register("a", status=status, vipAddress="one,two", lastDirtyTimestamp=revision)
        assert [await eureka.statuses(path) for path in paths] == [{"a": status}] * 4
        for path in ("/apps", "/apps/ORDERS", "/instances/a"):
            xml = (await eureka.call("GET", path, headers={})).body
            assert f"<status>{status}</status>".encode() in xml
    await eureka.register("a", vipAddress="one")
    assert await eureka.statuses("/vips/two") == {}


async def test_lease_timestamps_are_filled_in(eureka):
    await eureka.register(
        "a", status="STARTING", leaseInfo={"renewalIntervalInSecs": 10, "durationInSecs": 5}
    )
    first = (await eureka.get("a"))["leaseInfo"]
    assert (first["renewalIntervalInSecs"], first["durationInSecs"]) == (10, 5)
    assert first["lastRenewalTimestamp"] == first["registrationTimestamp"] > 1.7e12
    assert first["serviceUpTimestamp"] == first["evictionTimestamp"] == 0
    await eureka.register("a")

    async def renewed():
        await eureka.on("PUT", "a")
        lease = (await eureka.get("a"))["leaseInfo"]
        return lease["lastRenewalTimestamp"] > lease["serviceUpTimestamp"] > 0

    await becomes(renewed, True)
    await eureka.on("DELETE", "a")
    gone = instances((await eureka.call("GET", "/apps/delta")).body)["a"]
    assert gone["leaseInfo"]["evictionTimestamp"] >= first["registrationTimestamp"]


async def test_a_lease_lasts_what_it_says_and_a_late_beat_still_revives_it(eureka):
    await eureka.register("a", leaseInfo={"renewalIntervalInSecs": 1, "durationInSecs": 4})
    await becomes(eureka.statuses, {})
    assert await eureka.on("PUT", "a") == (200, b"")
    assert await eureka.statuses() == {"a": "UP"}


async def test_a_late_down_after_a_delete_is_never_up_and_a_restart_works(eureka, api):
    await eureka.register("a", lastDirtyTimestamp=1)
    await eureka.on("DELETE", "a")
    await eureka.register("a", status="DOWN", lastDirtyTimestamp=2)
    assert (await eureka.statuses(), await api.discover()) == ({"a": "DOWN"}, set())
    await eureka.register("a", lastDirtyTimestamp=3)
    await eureka.register("a", status="DOWN", lastDirtyTimestamp=2)
    assert await eureka.statuses() == {"a": "UP"}


async def test_a_client_moves_itself_between_out_of_service_and_up(eureka):
    for status in ("OUT_OF_SERVICE", "UP", "OUT_OF_SERVICE"):
        await eureka.register("a", status=status)
        assert await eureka.statuses() == {"a": status}


@pytest.mark.parametrize("status", ["OUT_OF_SERVICE", "DOWN", "UNKNOWN"])
@pytest.mark.parametrize("undo", [("DELETE", "/status"), ("PUT", "/status?value=up")])
async def test_an_override_sticks_until_removed_and_no_beat_gets_a_404(eureka, api, status, undo):
    beat = ("PUT", "a", "?status=UP&lastDirtyTimestamp=1700000000000")
    await eureka.register("a")
    assert await eureka.on("PUT", "a", f"/status?value={status}") == (200, b"")
    await eureka.register("a")
    assert (await eureka.on(*beat)).status == 200
    listed = await eureka.get("a")
    assert (listed["status"], listed["overriddenStatus"]) == (status, status)
    assert await api.discover() == set()

    assert await eureka.on(undo[0], "a", undo[1]) == (200, b"")
    await eureka.register("a", overriddenStatus=status)
    assert (await eureka.on(*beat)).status == 200
    listed = await eureka.get("a")
    assert (listed["status"], listed["overriddenStatus"]) == ("UP", "UNKNOWN")


async def test_a_client_that_says_up_only_by_the_status_route(eureka):
    await eureka.register("a", status="STARTING")
    await eureka.on("PUT", "a", "/status?value=UP")
    assert await eureka.statuses() == {"a": "UP"}


async def test_any_id_can_renew_and_cancel_escaped_or_not(eureka):
    ids = ["http://host:80", "http://host:80/", "tx/203.0.113.5:8091", "a/status", "a", "A", "a b"]
    ids += ["pay#1.2", "pay#1.3", "${x}", "100%", "订单", "x" * 1024]
    for each in ids:
        assert (await eureka.register(each)).status == 204
    await eureka.register("a", app="PAY")
    assert set(await eureka.statuses("/vips/orders")) == set(ids)
    for raw in ["http://host:80", "http:/host:80", "tx/203.0.113.5:8091", "a+b"]:
        assert (await eureka.call("PUT", f"/apps/ORDERS/{raw}")).status == 200
    await eureka.call("PUT", "/apps/ORDERS/tx/203.0.113.5:8091/status?value=DOWN")
    assert (await eureka.get("tx/203.0.113.5:8091"))["status"] == "DOWN"
    await eureka.call("PUT", "/apps/ORDERS/a//status?value=DOWN")
    for unknown in ("A/status", "A/metadata", "a+b"):
        assert (await eureka.on("DELETE", unknown)).status == 404
    assert [(await eureka.get(each))["status"] for each in ("a", "a/status")] == ["DOWN", "UP"]
    for each in ids:
        assert (await eureka.on("PUT", each)).status == 200
        assert (await eureka.on("DELETE", each)).status == 200
    assert await eureka.statuses() == {"a": "UP"}


async def test_odd_metadata_spoils_no_document_and_survives_xml_both_ways(eureka, api):
    await eureka.register("odd", metadata=ODD_METADATA | {"@class": "x", "k" * 60_000: "v"})
    await api.register("native", service="<&ü>", metadata={"@class": "x"})
    assert (await eureka.get("odd"))["metadata"] == ODD_METADATA
    everything = ElementTree.fromstring((await eureka.call("GET", "/apps", headers={})).body)
    assert [name.text for name in everything.findall("*/name")] == ["ORDERS", "<&Ü>"]
    assert everything.findtext(".//prometheus.io_.002fpath") == "/a?b=<c>&d"

    xml = (await eureka.call("GET", "/apps/ORDERS/odd", headers={})).body
    copy = xml.replace(b">odd<", b">copy<")
    assert (await eureka.call("POST", "/apps/ORDERS", data=copy, headers=XML)).status == 204
    writable = {key: value for key, value in ODD_METADATA.items() if key} | {"bell": "\ufffd" * 2}
    assert (await eureka.get("copy"))["metadata"] == writable


async def test_registrations_as_clients_write_them(eureka, api):
    sparse = {"app": "orders", "hostName": "js", "ipAddr": "js.example", "port": "80"}
    sparse |= {"dataCenterInfo": {"name": "myown"}, "status": "up", "leaseInfo": None}
    sparse |= {"metadata": {"n": 1, "b": True, "z": None, "deep": {"a": []}}, "new": {"a": 1}}
    sparse |= {"vipAddress": 7, "securePort": {"$": -1, "@enabled": True}}
    sparse |= {"leaseInfo": {"renewalIntervalInSecs": 0.5, "durationInSecs": 2**40}}
    await eureka.call("POST", "/apps/ORDERS", data="\ufeff" + json.dumps({"instance": sparse}))
    js = await eureka.get("js")
    assert (js["status"], js["ipAddr"], js["port"]["$"]) == ("UP", "js.example", 80)
    assert js["metadata"] == {"n": "1", "b": "true", "z": "null", "deep": '{"a":[]}'}

    indented = """<?xml version="1.0" encoding="ISO-8859-1"?>\r\n<instance>\r
      <hostName>größe</hostName> <app>ORDERS</app> <ipAddr>203.0.113.1</ipAddr> <status>Up</status>
      <port>80</port> <securePort enabled="true"> 443 </securePort> <countryId/> <homePageUrl/>
      <dataCenterInfo> <name>MyOwn</name> <metadata/> </dataCenterInfo>
      <leaseInfo> <durationInSecs>0</durationInSecs> </leaseInfo>
      <metadata class="java.util.HashMap"> <a_b> c </a_b> <blank> </blank> </metadata>
    </instance>"""
    await eureka.call("POST", "/apps/ORDERS", data=indented.encode("latin-1"), headers=XML)
    go = await eureka.get("größe")
    assert (go["status"], go["homePageUrl"], go["leaseInfo"]["durationInSecs"]) == ("UP", "", 90)
    assert go["metadata"] == {"a_b": " c ", "blank": " "}
    found = (await api.call("GET", "/services/orders")).body["instances"][1]
    assert found["ports"] == [{"name": "http", "port": 80}, {"name": "https", "port": 443}]


async def test_bad_input_gets_a_400_that_names_the_cause_and_loses_nothing(eureka):
    def sent(**fields):
        return {"json": {"instance": record("a") | fields}}

    def xml(text):
        return {"data": text, "headers": XML}

    await eureka.register("a")
    before = await eureka.get("a")
    entity = '<!DOCTYPE a [<!ENTITY e "x">]><instance><app>&e;</app></instance>'
    deep = "<a>" * 20_000 + "</a>" * 20_000
    for request, cause in [
        ({"data": "{"}, "cannot parse"),
        ({"data": "[" * 100_000}, "cannot parse"),
        ({"json": []}, "must be an object"),
        ({"json": record("a")}, "holds no instance"),
        (xml("<instance>"), "cannot parse"),
        (xml(entity), "DOCTYPE"),
        (xml('<!DOCTYPE a [<!ATTLIST a x CDATA "x">]><instance/>'.encode("utf-16")), "DOCTYPE"),
        (xml("<instance><_-><a/></_-></instance>"), "Missing"),
        ({"data": '{"instance": {"app": %s}}' % ("[" * 1010 + "]" * 1010)}, "app: must be text"),
        (xml(f"<instance><metadata>{deep}</metadata></instance>"), "nested"),
        (
            xml(f"<instance><dataCenterInfo><name>{deep}</name></dataCenterInfo></instance>"),
            "nested",
        ),
        (sent(hostName=""), "Missing hostname"),
        (sent(ipAddr=None), "Missing ip address"),
        (sent(app="pay"), "expecting ORDERS but was PAY"),
        (sent(dataCenterInfo=None), "Missing dataCenterInfo"),
        (sent(dataCenterInfo={"name": "Moon"}), "dataCenter"),
        (sent(hostName="a\nb"), "hostName"),
        (sent(instanceId=["a"]), "instanceId"),
        (sent(port={"$": 65536}), "port"),
        (sent(countryId=2**31), "countryId"),
        (sent(leaseInfo={"durationInSecs": "long"}), "durationInSecs"),
        (sent(lastDirtyTimestamp="soon"), "lastDirtyTimestamp"),
        (sent(metadata=[]), "metadata"),
    ]:
        answer = await eureka.call("POST", "/apps/ORDERS", **request)
        assert answer.status == 400, cause
        assert cause in answer.body["error"]
    for rest in ("/status", "/status?value=FINE", "?lastDirtyTimestamp=x"):
        assert (await eureka.on("PUT", "a", rest)).status == 400
    assert await eureka.get("a") == before


async def test_metadata_updates_merge_up_to_a_size_that_can_be_stored(eureka):
    await eureka.register("a", metadata={"zone": "a", "keep": "x" * 130_000})
    await eureka.on("PUT", "a", "/metadata?zone=b&zone=c&path=%2Fa+b")
    metadata = (await eureka.get("a"))["metadata"]
    assert (metadata["zone"], metadata["path"], len(metadata)) == ("b", "/a b", 3)
    statuses = [
        (await eureka.on("PUT", "a", f"/metadata?k{n}={'x' * 8000}")).status for n in range(10)
    ]
    assert statuses == [200] * 9 + [413]


async def test_an_instance_from_the_own_api_is_a_whole_eureka_instance(eureka, api):
    ports = [{"name": "https", "port": 443}, {"name": "web", "port": 80}]
    lease = {"intervalSeconds": 100.5}
    await api.register("a", address="203.0.113.1", ports=ports, weight=2, lease=lease)
    await api.register("worker")
    await api.register("vip", service="pay", ports=[{"port": 81}], eureka={"vipAddress": "old"})
    vip = await eureka.get("vip", app="PAY")
    assert (vip["port"]["$"], vip["vipAddress"], vip["secureVipAddress"]) == (81, "old", "pay")
    a, worker = await eureka.get("a"), await eureka.get("worker")
    assert (a["hostName"], a["ipAddr"], a["vipAddress"]) == ("203.0.113.1", "203.0.113.1", "orders")
    assert [a["port"], a["securePort"]] == [{"$": n, "@enabled": "true"} for n in (80, 443)]
    assert (a["metadata"], a["leaseInfo"]["renewalIntervalInSecs"]) == ({"weight": "2"}, 101)
    assert (worker["hostName"], worker["port"]["@enabled"]) == ("worker", "false")
    assert (await eureka.on("DELETE", "worker")).status == 200
    assert await api.discover() == {"a"}
