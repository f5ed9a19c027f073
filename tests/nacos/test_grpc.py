import asyncio

from pulsegate.protocols.nacos import payload
from sandbox.nacos import Channel, hosts
from tests.support import LASTING, becomes, stays

A, B, C = "203.0.113.1", "203.0.113.2", "203.0.113.3"


def batch(*addresses):
    return {
        "type": "batchRegisterInstance",
        "instances": [{"ip": ip, "port": 1} for ip in addresses],
    }


async def test_a_connection_has_one_slot_for_each_service_and_its_close_empties_them(
    channel, nacos
):
    assert channel.abilities == {"supportPersistentInstanceByGrpc": True}
    answer = await channel.register(A, metadata=None, clusterName="")
    assert (answer["kind"], answer["resultCode"], answer["success"]) == (
        "InstanceResponse",
        200,
        True,
    )
    await channel.register(B)
    await channel.register(A, "other")
    assert await nacos.hosts() == {B: True}
    await channel.call("BatchInstanceRequest", **batch(A, C))
    info = (await channel.call("ServiceQueryRequest", namespace=""))["serviceInfo"]
    assert (info["name"], hosts(info)) == ("orders", {A: True, C: True})
    await channel.call("InstanceRequest", type="deregisterInstance", instance={"ip": B})
    assert (await channel.call("ServiceListRequest"))["serviceNames"] == ["other"]

    kept = {"type": "registerInstance", "instance": {"ip": A, "port": 1, "healthy": False}}
    assert (await channel.call("PersistentInstanceRequest", **kept))["kind"] == "InstanceResponse"
    await channel.close()
    await becomes(lambda: nacos.hosts(serviceName="other"), {}, timeout=10)
    assert await nacos.hosts() == {A: True}


async def test_pings_are_the_heartbeat_and_a_client_that_answers_none_expires(
    server, channel, nacos
):
    async with Channel(server.nacos_port) as deaf:
        deaf.ignores.add("ClientDetectionRequest")
        await channel.register(A)
        await deaf.register(B)
        await stays(nacos.hosts, {A: True, B: True}, 5)
        await becomes(nacos.hosts, {A: True, B: False})
        await nacos.call("DELETE", "/instance", ip=A)
        await becomes(lambda: nacos.hosts(healthyOnly="true"), {A: True})


async def test_an_override_outlasts_a_closed_connection(server, channel, nacos):
    await channel.register(A)
    await nacos.call("PUT", "/instance", ip=A, enabled="false")
    await channel.close()

    async def status():
        return (await nacos.call("GET", "/instance", ip=A)).status

    await becomes(status, 404)
    async with Channel(server.nacos_port) as again:
        await again.register(A)
        assert (await status(), await nacos.hosts()) == (200, {})


async def test_pushes_follow_changes_and_are_repeated_until_acknowledged(channel, own):
    answer = await channel.call("SubscribeServiceRequest", subscribe=True, clusters="DEFAULT")
    assert (answer["serviceInfo"]["hosts"], answer["serviceInfo"]["clusters"]) == ([], "DEFAULT")
    first = await channel.is_pushed({})
    channel.ignores.add("NotifySubscriberRequest")
    await own.register("a", address=A, lease=LASTING)
    assert (await channel.is_pushed({A: True}))["lastRefTime"] > first["lastRefTime"]
    channel.ignores.clear()
    await channel.is_pushed({A: True})
    await asyncio.sleep(6)
    assert channel.pushes.empty()

    await channel.call("SubscribeServiceRequest", subscribe=False)
    await own.deregister("a")
    await asyncio.sleep(0.3)
    assert channel.pushes.empty()


async def test_a_subscriber_that_reads_nothing_delays_nobody(server, channel, own):
    async with Channel(server.nacos_port) as slow:
        await slow.call("SubscribeServiceRequest", subscribe=True)
        await slow.is_pushed({})
        stuck = asyncio.Event()
        slow._stream.read = stuck.wait
        await channel.call("SubscribeServiceRequest", subscribe=True)
        # Far more than its connection buffers.
        for number in range(300):
            address, metadata = f"203.0.113.{number % 2}", {"k": "x" * 100_000}
            await own.register("a", address=address, metadata=metadata, lease=LASTING)
            await channel.is_pushed({address: True})
        assert slow.pushes.qsize() <= 1


async def test_refusals_keep_clients_calm(server, channel):
    async def code(answer):
        answer = await answer
        return answer["kind"], answer["errorCode"]

    assert await code(channel.register("")) == ("InstanceResponse", 400)
    assert await code(channel.call("ServiceQueryRequest", serviceName=[1])) == (
        "QueryServiceResponse",
        400,
    )
    assert await code(channel.send(b"\xff\xff")) == ("ErrorResponse", 502)
    assert await code(channel.call("ConfigQueryRequest")) == ("ErrorResponse", 501)
    assert (await channel.call("ConfigBatchListenRequest"))["changedConfigs"] == []

    not_set_up = Channel(server.nacos_port)
    assert (await not_set_up.send(payload.encode("ServerCheckRequest", {})))["connectionId"]
    assert await code(not_set_up.call("HealthCheckRequest")) == ("ErrorResponse", 500)
    assert await code(not_set_up.register(A)) == ("ErrorResponse", 301)
    await not_set_up.close()


async def test_an_instance_returns_after_a_second_claimant_has_come_and_gone(
    server, channel, nacos
):
    await channel.register(A, weight=1)
    async with Channel(server.nacos_port) as second:
        await second.register(A, weight=2)
        await asyncio.sleep(6)

    async def weights():
        return [
            host["weight"] for host in (await nacos.call("GET", "/instance/list")).body["hosts"]
        ]

    await becomes(weights, [1], timeout=20)


async def test_each_spelling_of_a_service_gets_its_push(channel):
    for name in ("orders", "ORDERS"):
        await channel.call("SubscribeServiceRequest", subscribe=True, serviceName=name)
    await channel.register(A)
    names = {(await channel.is_pushed({A: True}))["name"] for _ in range(2)}
    assert names == {"orders", "ORDERS"}
