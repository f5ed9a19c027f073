"""Three real processes and 1,000 beating instances, through each fault in turn."""

import asyncio

import pytest
import pytest_asyncio

from sandbox.drills import DRILLS, drill_ground
from sandbox.process import until
from sandbox.traffic import Tally

pytestmark = pytest.mark.asyncio(loop_scope="module")

# Past the Lease. `make bench` plays the same drills with two minutes.
OUTAGE = 15


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def ground(cluster):
    async with drill_ground(cluster, 1000, OUTAGE) as ground:
        yield ground


@pytest.mark.parametrize("name", DRILLS)
async def test_no_promise_is_broken(ground, name):
    before = [len(process.log) for process in ground.replicas.processes]
    try:
        async with asyncio.timeout(240):
            assert await ground.run(DRILLS[name]) == Tally()
    finally:
        logs = [p.log[start:] for p, start in zip(ground.replicas.processes, before, strict=True)]
        for log in logs:
            print(*(line for line in log.splitlines() if "/c" not in line), "---", sep="\n")
    assert "Traceback" not in "".join(logs)


async def test_the_tally_counts_each_kind_of_harm(ground):
    ns, traffic = ground.replicas.ns, ground.traffic
    await until(lambda: traffic.deregistered)
    async with traffic.changing:
        assert await traffic.tally() == Tally()
        for name in (min(traffic.live), min(traffic.registered.keys() - traffic.overridden)):
            await ns.edit(name, override={"outOfService": True})
        await ns.declare(min(traffic.deregistered), service="churn", metadata={"revision": "0"})
        assert await traffic.tally(patience=5) == Tally(1, 1, 1, 1)
