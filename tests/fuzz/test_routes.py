"""No input causes a 5xx or a traceback, spoils a listing, or leaves something unstored."""

import pytest

from sandbox.nacos import Channel
from tests.fuzz import inputs
from tests.fuzz.inputs import cases


async def test_own_api(target):
    await target.withstand_all(cases(inputs.native_registrations(target.own), 150))


@pytest.mark.parametrize(
    "requests",
    [inputs.eureka_registrations, inputs.eureka_calls, inputs.peer_batches, inputs.nacos_calls],
)
async def test_http(target, requests):
    await target.withstand_all(cases(requests(), 150))


async def test_grpc(target):
    codes = set()
    async with Channel(target.server.nacos_port) as channel:
        for kind, body in cases(inputs.grpc_calls(), 150):
            code = (await channel.send(inputs.as_payload(kind, body)))["errorCode"]
            assert code in (0, 400, 502), (kind, body)
            codes.add(code)
            target.check_stored()
        await target.check()
    assert codes >= {0, 400}
