import asyncio

import pytest

from sandbox.cluster import running_cluster
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.server import Pulsegate, install_chart, install_crds

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def cluster():
    with running_cluster() as cluster:
        asyncio.run(install_crds(cluster))
        yield cluster


@pytest.fixture
async def ns(cluster):
    return await Namespace.create(cluster)


@pytest.fixture
def keep():
    """Stops each process that it is given, and shows its log if the test fails."""
    processes = []

    def keep(process):
        processes.append(process)
        return process

    yield keep
    for process in processes:
        process.stop()
        print(process.log[-20_000:])


@pytest.fixture
def supervise(keep):
    """The same, and it fails the test if one logged a crash."""
    processes = []
    yield lambda process: processes.append(keep(process)) or process
    assert not any("Traceback" in process.log for process in processes)


@pytest.fixture
def values():
    """The chart's values. A test parametrizes this to change them."""
    return {}


@pytest.fixture
async def operator(ns, values, supervise):
    await install_chart(ns, **values)
    operator = supervise(await Pulsegate.from_release(ns))
    await operator.ready()
    return operator


@pytest.fixture
async def fleet(ns, operator):
    headers = {"Authorization": f"Bearer {await ns.token()}"}
    async with Fleet(operator.url, ns.name, headers) as fleet:
        yield fleet


@pytest.fixture
async def standalone(tmp_path, supervise):
    server = supervise(Pulsegate(tmp_path, ["--standalone"]))
    await server.ready()
    return server


@pytest.fixture
async def api(standalone):
    async with Fleet(standalone.url, "shop") as fleet:
        yield fleet
