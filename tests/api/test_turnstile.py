import asyncio

import pytest
from aiohttp.test_utils import make_mocked_request

from pulsegate.web import turnstile
from pulsegate.web.meters import Meter, Meters
from pulsegate.web.reply import NO_CONTENT
from pulsegate.web.router import Route, Router


@pytest.fixture
def served():
    return []


@pytest.fixture
def ask(served):
    async def handler(request):
        served.append(request.method)
        return NO_CONTENT

    routes = [
        Route("PUT", "/", handler, urgent=True),
        Route("GET", "/", handler),
        Route("POST", "/", handler),
    ]
    router = Router({"any": routes}, Meters(Meter), turnstile.Turnstile())
    requests = {route.method: make_mocked_request(route.method, "/") for route in routes}

    async def ask(*methods):
        answers = await asyncio.gather(*(router.handle(requests[method]) for method in methods))
        return [answer.status for answer in answers]

    return ask


async def test_a_beat_overtakes_all_that_waits_and_the_rest_keep_their_order(ask, served):
    others = ["GET", "POST"] * 50
    assert await ask(*others, "PUT") == [204] * 101
    assert served.index("PUT") == turnstile.PER_PASS
    assert [method for method in served if method != "PUT"] == others


async def test_only_reads_are_shed_and_it_opens_again(ask, monkeypatch):
    monkeypatch.setattr(turnstile, "LONGEST_WAIT_TO_READ", -1)
    first = ["GET"] * turnstile.PER_PASS
    assert (await ask(*first, "GET", "POST", "PUT"))[-4:] == [204, 503, 204, 204]
    await asyncio.sleep(0.01)
    assert await ask("GET") == [204]
