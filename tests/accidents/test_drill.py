"""A short accident drill. `benchmarks.accidents` plays a long one, and judges its times."""

import asyncio
import itertools

import pytest

from sandbox.accidents.drill import Scenario, endless, running_drill
from sandbox.accidents.faults import accident

ACCIDENTS = 6


@pytest.mark.parametrize(("listed", "seed"), [(False, 1), (True, 2)])
async def test_no_promise_is_broken(site, seed):
    async with running_drill(site) as drill:
        for scenario, seconds in itertools.islice(endless(seed, listed=site.listed), ACCIDENTS):
            outcome = await drill.play(scenario, min(seconds, 10))
            assert outcome.broken_promises() == [], scenario.name
            assert outcome.bystander.requests


async def test_the_drill_notices_harm(site):
    @accident
    async def sabotage(site):
        await site.bystander.edit("token-0", override={"outOfService": True})
        await site.bystander.kubectl("delete", "secret", "login")
        await asyncio.sleep(1)
        yield
        await site.bystander.edit("token-0", override=None)
        await site.bystander.add_login("login", site.bystander.name, "a password of some length")

    async with running_drill(site) as drill:
        await site.bystander.all_healthy(9)
        broken = (await drill.play(Scenario("sabotage", sabotage), 0)).broken_promises()
    assert "bystander: token-0 was unlisted" in broken
    assert any(promise.endswith("read by login 401") for promise in broken)
