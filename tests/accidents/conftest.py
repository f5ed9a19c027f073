import asyncio
import contextlib

import pytest

from sandbox.accidents.site import running_site
from sandbox.cluster import running_cluster
from sandbox.fleet import Fleet
from sandbox.server import install_crds


@pytest.fixture(scope="module")
def cluster():
    """One of its own, as these tests break what is cluster-wide."""
    with running_cluster() as cluster:
        asyncio.run(install_crds(cluster))
        yield cluster


@pytest.fixture
def listed():
    """Whether the chart lists its namespaces. A test parametrizes this to change it."""
    return False


@pytest.fixture
async def site(cluster, listed, values, supervise):
    async with running_site(cluster, listed=listed, **values) as site:
        for process in site.replicas.processes:
            supervise(process)
        yield site


@pytest.fixture
async def clients(site):
    """`await clients(ns)` has a client for each replica: with a token, or from a pod's address."""
    async with contextlib.AsyncExitStack() as stack:

        async def clients(ns, source=None, headers=None):
            if not (source or headers):
                headers = {"Authorization": f"Bearer {await ns.token()}"}
            fleets = (Fleet(each.url, ns.name, headers, source) for each in site.serving)
            return [await stack.enter_async_context(fleet) for fleet in fleets]

        yield clients
