"""One tenant's accident stays that tenant's."""

import asyncio
import signal

import pytest

from sandbox.accidents import faults
from sandbox.eureka import Eureka
from sandbox.process import until
from tests.support import (
    BRISK,
    HEALTHY,
    LASTING,
    OPEN,
    PENDING,
    becomes,
    gate,
    listings,
    standing,
    statuses,
    stays,
)

POD = "127.0.7.1"
WELL = [set(), set()]
ANONYMOUS = {"anonymous": True}
both_ways = pytest.mark.parametrize("listed", [False, True], ids=["all", "listed"])
when_listed = pytest.mark.parametrize("listed", [True], ids=["listed"])


async def restart_each(site):
    for process in site.serving:
        await asyncio.to_thread(process.stop, signal.SIGTERM)
        process.start()
        await process.ready()


async def is_untouched(site, clients, name="new"):
    """The bystander's pod gets its gate, an override is stored, and a dead instance goes."""
    bystander = site.bystander
    await bystander.add_pod(name, POD)
    pod = await clients(bystander, POD)
    async with Eureka(f"{site.serving[0].url}/eureka", source=POD) as eureka:
        assert (await eureka.register(name, ipAddr=POD)).status == 204
        await becomes(gate(bystander, name), OPEN, timeout=10)
        assert (await eureka.on("PUT", name, "/status?value=OUT_OF_SERVICE")).status == 200
    await pod[1].register("dies", service="other", lease={**BRISK, "evictAfterSeconds": 600})
    await becomes(standing(bystander, "dies"), ("Unhealthy", "False", "LeaseExpired"), timeout=25)
    await bystander.delete_pod(name)
    await becomes(bystander.phases, {}, timeout=10)


@both_ways
async def test_a_deleted_namespace_stops_no_other_and_no_start(site, clients):
    fleets = await clients(site.tenant)
    await fleets[0].register("a", lease=LASTING)
    await becomes(standing(site.tenant, "a"), HEALTHY)
    gone = [{f"{site.tenant.name} Gone"}] * 2
    async with faults.namespace_deleted(site):
        await becomes(site.degraded, gone)
        await until(lambda: all(f"{site.tenant.name} is Gone" in p.log for p in site.serving))
        await restart_each(site)
        await is_untouched(site, clients)
        assert await site.degraded() == gone
    await becomes(site.degraded, WELL)
    login = await site.tenant.add_login("login", "new", "password")
    fleets = await clients(site.tenant, headers=login)
    await becomes(statuses(fleets), [200, 200])
    await fleets[0].register("b", lease=LASTING)
    await becomes(site.tenant.phases, {"b": "Healthy"})


@both_ways
@pytest.mark.parametrize("values", [ANONYMOUS])
async def test_a_deleted_namespace_keeps_no_instance_and_takes_none(site, clients):
    fleets = await clients(site.tenant)

    async def keep_registering():
        while True:
            for number in range(20):
                await fleets[number % 2].register(f"i{number}", lease=LASTING)

    async def instances():
        return [(await each.metrics())["instances Healthy"] for each in site.serving]

    registering = asyncio.create_task(keep_registering())
    await site.tenant.all_healthy(20)
    async with faults.namespace_deleted(site):
        await becomes(instances, [0, 0])
        await becomes(statuses(fleets), [404, 404])
        assert await statuses(fleets, "PUT", "/instances/x", json={"service": "x"})() == [404] * 2
        await stays(instances, [0, 0], 1)
    await site.tenant.all_healthy(20)
    registering.cancel()


@when_listed
async def test_a_forbidden_namespace_is_served_from_memory_or_not_at_all(site, clients):
    tenant, fleets = site.tenant, await clients(site.tenant)
    await tenant.add_pod("pod", "127.0.7.9")
    pod = await clients(tenant, "127.0.7.9")
    await pod[0].register("in-pod", lease=LASTING)
    await fleets[0].join("dies", 0.5, lease=BRISK)
    await tenant.declare("declared", service="other")
    await becomes(gate(tenant, "pod"), OPEN)
    await becomes(standing(tenant, "declared"), PENDING)

    async with faults.role_deleted(site):
        await becomes(site.degraded, [{f"{tenant.name} Forbidden"}] * 2)
        fleets[0].silence("dies")
        await is_untouched(site, clients)
        await becomes(listings(fleets), [{"in-pod"}] * 2)
        assert await statuses(pod, "PUT", "/instances/in-pod/heartbeat")() == [200, 200]
        assert await statuses(pod)() == [503, 503]
        async with fleets[0].session.get(site.serving[0].url) as page:
            assert f"{tenant.name} is Forbidden" in await page.text()
        async with (await clients(site.bystander))[0].session.get(site.serving[0].url) as page:
            assert tenant.name not in await page.text()

        await restart_each(site)
        assert await site.degraded() == [{f"{tenant.name} NotLoaded"}] * 2
        assert await statuses(fleets)() == await statuses(pod)() == [503, 503]

    await becomes(statuses(pod), [200, 200])
    await becomes(tenant.phases, {"in-pod": "Healthy", "declared": "Pending"})
    assert await listings(pod)() == [{"in-pod"}] * 2
    assert await gate(tenant, "pod")() == OPEN
    await becomes(site.degraded, WELL)


@when_listed
async def test_a_namespace_that_loads_late_keeps_its_instances_gates_and_slices(site, clients):
    tenant, fleets = site.tenant, await clients(site.tenant)
    await tenant.add_pod("pod")
    await tenant.add_service("orders")
    await fleets[0].register("in-pod", podRef={"name": "pod"}, lease=LASTING)
    await becomes(gate(tenant, "pod"), OPEN)
    await becomes(standing(tenant, "in-pod"), HEALTHY)

    async def objects():
        found = await tenant.kubectl("get", "pods,endpointslices,serviceinstances", "-oyaml")
        return "kind: EndpointSlice" in found and found

    before = await until(objects)
    async with faults.role_deleted(site):
        for process in site.serving:
            process.stop()
        await site.home.kubectl("delete", "lease", "pulsegate")
        for process in site.serving:
            process.start()
        await site.replicas.ready()
    await becomes(statuses(fleets), [200, 200])
    await stays(listings(fleets), [{"in-pod"}] * 2, 2)
    assert await objects() == before


@when_listed
async def test_a_stale_pod_keeps_no_address_from_a_pod_that_is_watched(site, clients):
    await site.bystander.add_pod("older", ip=None)
    await asyncio.sleep(1)  # Creation times have whole seconds.
    await site.tenant.add_pod("newer", POD)
    await becomes(statuses(await clients(site.tenant, POD)), [200, 200])
    async with faults.role_deleted(site):
        await becomes(site.degraded, [{f"{site.tenant.name} Forbidden"}] * 2)
        await site.tenant.delete_pod("newer")
        await site.bystander.set_pod_status("older", podIP=POD)
        await becomes(statuses(await clients(site.bystander, POD)), [200, 200], timeout=10)


@when_listed
async def test_a_namespace_that_is_made_again_at_once_inherits_no_instance(site, clients):
    await (await clients(site.tenant))[0].register("a", lease=LASTING)
    await becomes(standing(site.tenant, "a"), HEALTHY)
    async with faults.namespace_deleted(site):
        pass
    fleets = await clients(site.tenant)
    await becomes(statuses(fleets), [200, 200])
    await becomes(listings(fleets), [set(), set()], timeout=10)
    await stays(site.tenant.phases, {}, 3)


async def test_logins_that_cannot_be_read_are_not_called_wrong(site, clients):
    tenant = site.tenant
    old = await clients(tenant, headers=await tenant.add_login("old", "old", "password"))
    await becomes(statuses(old), [200, 200])
    async with faults.role_deleted(site, "secrets"):
        await becomes(site.degraded, [{f"{tenant.name} StaleLogins"}] * 2)
        login = await tenant.add_login("new", "new", "password")
        new = await clients(tenant, headers=login)
        assert (await statuses(old)(), await statuses(new)()) == ([200, 200], [503, 503])
        assert await statuses(await clients(site.bystander, headers=login))() == [401, 401]
    await becomes(statuses(new), [200, 200])


@when_listed
async def test_a_tenants_failing_watches_touch_no_other(site, clients):
    leader = await site.replicas.leader()
    async with faults.tenants_watches_fail(site, "an error event"):
        await becomes(site.degraded, [{f"{site.tenant.name} Unwatched"}] * 2)
        await is_untouched(site, clients)
    await becomes(site.degraded, WELL)
    assert await site.replicas.leader() is leader


async def test_a_full_quota_starves_no_other_tenant_and_none_of_its_own_deaths(site, clients):
    tenant, fleets = site.tenant, await clients(site.tenant)
    await fleets[0].join("dies", 0.5, lease={**BRISK, "evictAfterSeconds": 600})
    await becomes(standing(tenant, "dies"), HEALTHY)
    async with faults.quota_exceeded(site, 3500):
        fleets[0].silence("dies")
        await is_untouched(site, clients)
        await becomes(standing(tenant, "dies"), ("Unhealthy", "False", "LeaseExpired"), timeout=25)
        assert {f"{tenant.name} RefusingWrites"} in await site.degraded()
        assert "exceeded quota" in (await site.replicas.leader()).process.log
    await becomes(site.degraded, WELL)


@pytest.mark.parametrize("accident", [faults.pods_flap, faults.webhook_hangs])
async def test_writes_that_never_end_starve_no_other_tenant(site, clients, accident):
    async with accident(site):
        await is_untouched(site, clients)


async def test_a_registration_that_changes_nothing_costs_no_write(site):
    def patches():
        return [
            write
            for write in site.cluster.writes(site.home.name)
            if write["objectRef"].get("namespace") == site.tenant.name
            and (write["verb"], write["objectRef"].get("subresource")) == ("patch", None)
        ]

    async with faults.clients_repeat_their_registrations(site):
        await site.tenant.all_healthy(150)
        await asyncio.sleep(2)
        assert not patches()


@pytest.mark.parametrize("values", [ANONYMOUS])
async def test_a_namespace_that_comes_back_is_stored_through_a_follower(site, clients):
    leader = site.replicas.members.index(await site.replicas.leader())
    fleets = await clients(site.tenant)
    async with faults.namespace_deleted(site):
        assert await statuses(fleets, "PUT", "/instances/a", json={"service": "x"})() == [404] * 2
    register = statuses([fleets[1 - leader]], "PUT", "/instances/a", json={"service": "x"})
    await becomes(register, [200])
    await becomes(site.tenant.phases, {"a": "Healthy"}, timeout=10)
