import json

import pytest

from sandbox.fleet import Fleet, session_from
from sandbox.nacos import Nacos
from sandbox.process import until
from sandbox.server import Pulsegate
from tests.support import BRISK


async def test_a_life_is_one_line_a_transition_and_none_a_beat(tmp_path, supervise):
    server = supervise(Pulsegate(tmp_path, ["--standalone", "--log-format=JSON"]))
    await server.ready()
    async with Fleet(server.url, "shop") as api:
        await api.register("a", service='say "hi" %s', lease=BRISK)
        for _ in range(20):
            await api.beat("a")
            await api.register("a", service='say "hi" %s', lease=BRISK)
    await until(lambda: "Evicted" in server.log)

    lines = [json.loads(line) for line in server.log.splitlines()]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    life = [line for line in lines if line.get("instance") == "a"]
    assert [(line["phase"], line["ready"], line["reason"]) for line in life] == [
        ("Healthy", True, "Renewing"),
        ("Unhealthy", False, "LeaseExpired"),
        ("Evicted", False, "Evicted"),
    ]
    assert {(line["namespace"], line["service"]) for line in life} == {("shop", 'say "hi" %s')}
    assert lines[-3:] == life


@pytest.mark.parametrize("values", [{"logLevel": "debug", "logFormat": "json"}])
async def test_no_secret_is_logged_even_in_debug(ns, operator):
    token, login = await ns.token(), await ns.add_login("login", "orders", "right-password")
    for authorization in (f"Bearer {token}", "Bearer wrong-token", login["Authorization"]):
        headers = {"Authorization": authorization}
        async with Fleet(operator.url, ns.name, headers) as fleet:
            await fleet.register("a", metadata={"key": "private-metadata"})
        async with session_from(None, headers) as session:
            await session.get(operator.url)
    async with Nacos(operator.nacos_port) as nacos:
        await nacos.call("POST", "/instance", username="orders", password="wrong-password")

    assert f"{ns.name}/a is Healthy" in operator.log
    peers = await ns.find(f"{ns.core}/secrets/pulsegate-peers")
    secrets = [token, login["Authorization"].split()[1], peers["data"]["secret"]]
    for secret in [*secrets, "-password", "wrong-token", "private-metadata"]:
        assert secret not in operator.log
    assert all(json.loads(line)["message"] for line in operator.log.splitlines())
