"""What `KopfThread` assumes of kopf and aiohttp. Run this before raising a cap on either."""

import asyncio
import ssl
import threading

import pytest
from yarl import URL

from pulsegate.health import Health
from pulsegate.kube import handlers, kopf_thread
from pulsegate.kube.api import SECRETS, Api
from pulsegate.kube.cache import Cache
from pulsegate.kube.kopf_thread import KopfThread
from pulsegate.kube.watch import Watch
from sandbox.accidents.faults import BAD_WATCH_ANSWERS, WATCH
from sandbox.process import until
from sandbox.wire import Wire


@pytest.fixture
async def wire(cluster):
    """It keeps the first line of each request, in `requests`."""
    wire = Wire(cluster.port, ssl.create_default_context(cafile=cluster.certificate))
    wire.requests = []
    wire.drops = lambda first: wire.requests.append(first.partition(b"\r")[0].decode())
    await wire.open()
    yield wire
    wire.close()


@pytest.fixture
async def api(cluster, wire, monkeypatch):
    token = cluster.headers["Authorization"].removeprefix("Bearer ")
    kubeconfig = cluster.write_kubeconfig("contract", token, wire.url)
    location = "kubernetes.aio.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION"
    monkeypatch.setattr(location, str(kubeconfig))
    api = await Api.connect(in_cluster=False)
    yield api
    await api.client.close()


@pytest.fixture
async def watch(api, ns):
    watch = Watch(Cache(api, SECRETS, dict), ns.name, Health(lambda: None), after=None)
    threads = set(threading.enumerate())
    running = asyncio.create_task(KopfThread(api, handlers.credentials, [watch]).run())
    await until(lambda: watch.current)
    (thread,) = (each for each in set(threading.enumerate()) - threads if each.name == "kopf")
    yield watch
    assert not running.done()

    # A watcher that fails ends one of kopf's own tasks, and the rest can then be cancelled.
    watch.next_query = None
    await ns.add_login("last", "a", "b")
    assert "TypeError" in await running
    await until(lambda: not thread.is_alive())


@pytest.fixture(autouse=True)
def short_streams(monkeypatch):
    monkeypatch.setattr(kopf_thread, "STREAM_SECONDS", 1)


def names(watch):
    return {key.name for key, _ in watch.cache.items()}


async def test_kopf_only_discovers_and_watches_and_asks_again_when_a_stream_ends(ns, wire, watch):
    def streams():
        return {line for line in wire.requests if "watch=true" in line}

    await ns.add_login("first", "a", "b")
    await until(lambda: len(streams()) > 1)
    await ns.add_login("second", "a", "b")
    await until(lambda: names(watch) == {"first", "second"})

    requests = {(line.split()[0], URL(line.split()[1])) for line in wire.requests}
    assert {method for method, _ in requests} == {"GET"}
    lists = [url for _, url in requests if url.path == watch.path and "watch" not in url.query]
    assert [dict(url.query) for url in lists] == [{"limit": "100"}], "the only list is ours"
    assert not any("sendInitialEvents" in url.query for _, url in requests)


@pytest.mark.parametrize("answer", BAD_WATCH_ANSWERS)
async def test_kopf_reads_a_stream_only_through_our_filter(ns, wire, watch, answer):
    wire.answers = lambda request: BAD_WATCH_ANSWERS[answer] if WATCH in request else None
    await until(lambda: not watch.current)
    wire.answers = lambda request: None
    await until(lambda: watch.current)
    await ns.add_login("later", "a", "b")
    await until(lambda: names(watch) == {"later"})


async def test_the_largest_object_fits_in_a_line(ns, watch):
    await ns.add_login("large", "a", "b" * 1_040_000)
    await until(lambda: names(watch))
    assert watch.current
