import asyncio
import signal

import pytest

from pulsegate.gateway.access import sessions
from sandbox.nacos import Channel, Nacos
from sandbox.process import free_port, until
from sandbox.replicas import running_replicas
from sandbox.server import Pulsegate, install_chart
from tests.support import BRISK, OPEN, becomes, field, gate, standing, stays

A, B = "203.0.113.1", "203.0.113.2"
anonymous = pytest.mark.parametrize("values", [{"anonymous": True, "allowCidrs": ["127.0.0.1"]}])


@pytest.fixture
async def nacos(operator):
    async with Nacos(operator.nacos_port) as nacos:
        yield nacos


@anonymous
async def test_what_an_administrator_set_outlasts_our_restart(ns, operator, nacos):
    policy = '{"spec": {"selfPreservation": {"thresholdPercent": 85}}}'
    for ip in (A, B):
        await nacos.call("POST", "/instance", ip=ip, groupName="blue", healthy=ip == A)
    await until(ns.registry_status)
    await ns.kubectl("patch", "serviceregistry/default", "--type=merge", "-p", policy)
    await nacos.call("PUT", "/instance", ip=A, groupName="blue", enabled="false")
    await nacos.call("PUT", "/service", groupName="blue", protectThreshold=0.5)
    operator.stop()
    operator.start()
    await operator.ready()
    await nacos.call("POST", "/instance", ip=A, groupName="blue")
    assert (await nacos.hosts(groupName="blue"), await nacos.hosts()) == ({B: True}, {})
    assert (await ns.find(f"{ns.registries}/default"))["spec"] == {
        "selfPreservation": {"thresholdPercent": 85},
        "nacosServices": {"public/blue/orders": {"protectThreshold": 0.5}},
    }


@anonymous
async def test_a_token_from_before_credentials_is_as_good_as_its_login(ns, operator, supervise):
    async with Nacos(operator.nacos_port) as right, Nacos(operator.nacos_port) as wrong:
        assert (await right.log_in("app", "right")).body["tokenTtl"] == sessions.LIFETIME
        assert (await wrong.log_in("app", "wrong")).status == 200
    await ns.add_login("login", "app", "right")
    await install_chart(ns)
    strict = supervise(await Pulsegate.from_release(ns))
    await strict.ready()

    async with Nacos(strict.nacos_port) as nacos:
        for params, status in [
            (right.params, 200),
            (wrong.params, 403),
            ({"username": "app", "password": "right"}, 200),
            ({"accessToken": "9" + right.params["accessToken"]}, 403),
        ]:
            assert (await nacos.call("GET", "/instance/list", **params)).status == status
        assert (await nacos.log_in("app", "wrong")).status == 403
    async with Channel(strict.nacos_port, right.params["accessToken"]) as channel:
        assert (await channel.register(A))["success"]
        await ns.kubectl("delete", "secret", "login")
        await asyncio.wait_for(channel.ended.wait(), 30)


def test_a_token_lasts_as_long_as_it_says():
    token = sessions.token_for(b"secret", b"login", 1000)
    assert sessions.login_of(b"secret", token, [b"other", b"login"]) == b"login"
    assert sessions.login_of(b"other", token, [b"login"]) is None
    assert [sessions.has_expired(token, 1000 + sessions.LIFETIME + n) for n in (-1, 0)] == [
        False,
        True,
    ]


async def test_a_pod_needs_no_login_and_its_persistent_instance_follows_it(ns, operator):
    await ns.add_pod("pod", "127.0.0.1")
    async with Channel(operator.nacos_port) as channel, Nacos(operator.nacos_port) as nacos:
        assert (await channel.register(A))["errorCode"] == 403
        await channel.register("127.0.0.1")
        await nacos.call("POST", "/instance", ip="127.0.0.1", serviceName="db", ephemeral="false")
        await becomes(gate(ns, "pod"), OPEN)
        await ns.all_healthy(2)
        await ns.delete_pod("pod")
        await becomes(ns.phases, {})


@anonymous
async def test_a_declared_instance_lives_by_its_probe_or_says_why_it_has_none(ns, operator):
    ports = [{"port": free_port()}]
    reached = []
    databases = [
        await asyncio.start_server(
            lambda _, w: reached.append(w.get_extra_info("sockname")[0]) or w.close(),
            ip,
            ports[0]["port"],
        )
        for ip in ("127.0.0.1", "127.0.0.2")
    ]
    await ns.declare("db", address="127.0.0.1", ports=ports, probe={}, lease=BRISK)
    await ns.declare("outside", address="127.0.0.2", ports=ports, probe={}, lease=BRISK)
    await becomes(standing(ns, "db"), ("Healthy", "True", "Renewing"))
    await stays(field(ns, "db", "status", "phase"), "Healthy", 4)
    _, probed = await field(ns, "outside", "status", "conditions")()
    assert (probed["type"], probed["reason"], set(reached)) == (
        "Probed",
        "AddressNotAllowed",
        {"127.0.0.1"},
    )
    for database in databases:
        database.close()
    await becomes(field(ns, "db", "status", "phase"), "Evicted")


async def test_moving_to_another_replica_and_our_shutdown_remove_nothing(ns):
    await install_chart(ns, anonymous=True)
    async with running_replicas(ns, 2) as replicas:
        leader, follower = (await replicas.leader()).process, (await replicas.follower()).process
        async with Nacos(leader.nacos_port) as nacos, Channel(leader.nacos_port) as old:
            await old.register(A)
            async with Channel(follower.nacos_port) as new:
                await new.register(A)
                await old.close()
                await stays(nacos.hosts, {A: True}, 1)
                await asyncio.to_thread(follower.stop, signal.SIGTERM)
                assert new.ended.is_set()
            await stays(nacos.hosts, {A: True}, 1)
