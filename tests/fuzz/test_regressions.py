"""What fuzzing has found."""

from sandbox.nacos import SERVICE, Channel
from tests.fuzz.inputs import NACOS, Request, as_bytes, as_form, as_payload, nested

TOO_DEEP = NACOS | {"port": 81, "healthy": nested(1000)}


async def test_json_nested_deeper_than_pythons_stack_is_refused(target):
    form = as_form({"serviceName": "orders", "beat": TOO_DEEP}).encode()
    assert target.withstand(Request("PUT", "/nacos/v1/ns/instance/beat", form)) == 400

    body = as_bytes(SERVICE | {"type": "registerInstance", "instance": TOO_DEEP})
    async with Channel(target.server.nacos_port) as channel:
        answer = await channel.send(as_payload("InstanceRequest", body))
    assert answer["message"] == "the payload holds no JSON object"


async def test_the_largest_override_leaves_room_for_the_largest_record(target):
    def send(method, size):
        # The API server stores each of these as six bytes.
        form = b"metadata=a=%s,b=%s" % (b"<" * (size // 2), b"<" * (size // 2))
        url = "/nacos/v1/ns/instance?serviceName=orders&ip=203.0.113.10&port=8080"
        return target.withstand(Request(method, url, form))

    assert send("PUT", 204_000) == 413
    assert send("PUT", 32_700) == 200
    assert send("POST", 204_000) == 200


async def test_a_lease_is_judged_unrounded_as_the_api_server_does(target):
    lease = {"intervalSeconds": 1.0000000001, "evictAfterSeconds": 2.9995}
    body = as_bytes({"service": "orders", "lease": lease})
    assert target.withstand(Request("PUT", f"{target.own}/instances/one", body)) == 400
