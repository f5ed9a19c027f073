"""Three generations of Spring Cloud, with a login, against the operator."""

from itertools import product

import aiohttp
import pytest

from sandbox.java import SMALL_JVM, SPRING, SpringApp, spring_client
from sandbox.process import until
from sandbox.rollout import Rollout
from sandbox.server import Pulsegate
from tests.interop import clients
from tests.interop.clients import Client, add
from tests.interop.relay import Relay
from tests.support import becomes

AWKWARD_IDS = ("http://host:80", "pay#1.2", "tx/203.0.113.5:8091")
# This client takes the rest of the id for the URL's fragment, and never sends it.
CUT_SHORT = ("2.7.18", "pay#1.2")

every_version = pytest.mark.parametrize("boot", SPRING)


@pytest.fixture
def jar(boot):
    return spring_client(boot)


@pytest.fixture
def followers():
    return 0


@pytest.fixture
async def relay(ns, operator, followers, supervise):
    replicas = [operator, *[supervise(await Pulsegate.from_release(ns)) for _ in range(followers)]]
    for replica in replicas:
        await replica.ready()
    async with Relay(*(replica.port for replica in replicas)) as relay:
        yield relay


@pytest.fixture
async def start(jar, ns, relay, tmp_path, keep):
    await ns.add_login("spring", "spring", "s3cret")
    url = f"http://spring:s3cret@127.0.0.1:{relay.port}/eureka/"

    def start(name="caller", instance_id="me", lease=600):
        properties = {
            "spring.application.name": name,
            "spring.cloud.loadbalancer.cache.enabled": "false",
            "eureka.client.service-url.defaultZone": url,
            "eureka.client.registry-fetch-interval-seconds": 1,
            "eureka.instance.instance-id": instance_id,
            "eureka.instance.lease-renewal-interval-in-seconds": 1,
            "eureka.instance.lease-expiration-duration-in-seconds": lease,
            "eureka.instance.metadata-map.team": "blue",
        }
        app = keep(SpringApp(jar, tmp_path, properties, *SMALL_JVM))
        return Client(app, app.port)

    return start


def stored(ns):
    """Reads the phase of each ServiceInstance, by its service and its Eureka id."""

    async def read():
        return {
            (item["spec"]["service"], item["spec"].get("instanceId", item["metadata"]["name"])): (
                item.get("status", {}).get("phase")
            )
            for item in (await ns.find(ns.instances))["items"]
        }

    return read


@every_version
async def test_an_app_registers_beats_returns_and_leaves(start, ns, fleet, relay):
    app = start(lease=clients.LEASE_SECONDS)
    await clients.registers(app, fleet)
    await becomes(stored(ns), {("caller", "me"): "Healthy"})
    await clients.outlives_its_lease(fleet, relay)
    await clients.returns_when_forgotten(fleet, relay)
    await becomes(stored(ns), {("caller", "me"): "Healthy"})
    await clients.leaves(app, fleet, relay)
    await becomes(stored(ns), {})


@every_version
async def test_an_app_calls_another_even_with_an_odd_neighbour(start, ns, fleet):
    caller = start()
    start("billing", "other")
    await caller.finds("billing", "other")
    await becomes(stored(ns), {("caller", "me"): "Healthy", ("billing", "other"): "Healthy"})
    await clients.discovers(caller, fleet)
    assert await caller.get("/call/billing", aiohttp.ClientResponse.text) == "billing"


@every_version
async def test_deltas_suffice_until_a_restart_loses_their_history(
    start, ns, operator, fleet, relay
):
    app = start()
    await add(fleet, "a")
    await app.finds("caller", "me")
    await app.finds("orders", "a")
    await relay.sees("GET", "/delta")
    full_fetches = relay.statuses("GET", "/apps")

    # A service loses its last instance and gains another: in the app's sight, then out of it.
    await fleet.deregister("a")
    await app.finds("orders")
    await add(fleet, "b")
    await app.finds("orders", "b")
    async with relay.between_two_fetches():
        await fleet.deregister("b")
        await add(fleet, "c")
    await app.finds("orders", "c")
    # A hash that did not match would bring a full fetch before the next delta.
    await relay.sees("GET", "/delta", times=2)
    assert relay.statuses("GET", "/apps") == full_fetches

    # This leaves the hash as it was, and no delta can tell that `c` has gone.
    await becomes(stored(ns), {("caller", "me"): "Healthy", ("orders", "c"): "Healthy"})
    async with relay.between_two_fetches():
        operator.stop()
        await ns.cluster.call("DELETE", f"{ns.instances}/c")
        operator.start()
        await operator.ready()
        await add(fleet, "d")
        await until(lambda: clients.listed(fleet))
    await app.finds("orders", "d")


@pytest.mark.parametrize(("boot", "followers"), [("4.2.0", 2)])
async def test_deltas_from_three_replicas_in_turn_keep_an_app_right(start, fleet, relay):
    app = start()
    await app.finds("caller", "me")
    await relay.sees("GET", "/delta", times=3)
    full_fetches = relay.statuses("GET", "/apps")
    await add(fleet, "i0")
    for number in range(1, 7):
        await add(fleet, f"i{number}")
        await fleet.deregister(f"i{number - 1}")
        await app.finds("orders", f"i{number}")
    await relay.sees("GET", "/delta", times=4)
    await app.finds("orders", "i6")
    assert relay.statuses("GET", "/apps") == full_fetches


@pytest.mark.parametrize(
    ("boot", "instance_id"),
    [case for case in product(SPRING, AWKWARD_IDS) if case != CUT_SHORT],
)
async def test_an_id_that_is_awkward_in_a_url_renews_and_cancels(
    start, instance_id, ns, fleet, relay
):
    app = start(instance_id=instance_id)
    await app.finds("caller", instance_id)
    await becomes(stored(ns), {("caller", instance_id): "Healthy"})
    await clients.leaves(app, fleet, relay)
    await becomes(stored(ns), {})


@pytest.mark.parametrize(("boot", "instance_id"), [CUT_SHORT])
async def test_an_app_that_cuts_its_id_short_lives_by_registering_and_leaves_as_down(
    start, instance_id, fleet, relay
):
    app = start(instance_id=instance_id)
    await app.finds("caller", instance_id)
    await relay.sees("PUT", "/CALLER/pay", 404)
    await relay.sees("POST", "/CALLER", 204)
    assert len(await clients.listed(fleet)) == 1

    await app.leave()
    assert relay.statuses("DELETE", "/CALLER/pay") == [404]
    assert await clients.listed(fleet) == []


async def test_a_rollout_under_load_fails_no_call(ns, operator):
    """The apps have no credential, and give their pods' bare names as their hosts."""
    rollout = Rollout(ns, spring_client("4.2.0"), operator.port, gated=True)
    await rollout.play()
    assert rollout.outcomes["succeeded"] > 100
    assert rollout.outcomes["failed"] == 0
    assert "claim the id" not in operator.log
