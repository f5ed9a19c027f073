"""Credentials, pods and the examples, against the operator on a real API server."""

import shlex
import signal
import socket
import sys

import aiohttp
import pytest
import yaml

from pulsegate.client import Client, Refused, access
from sandbox import ROOT
from sandbox.process import Process, free_port, until
from sandbox.server import start_agent
from tests.support import HEALTHY, LASTING, OPEN, becomes, gate, standing, writes

EXAMPLES = ROOT / "examples"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


async def test_in_a_pod_it_needs_only_the_url_and_follows_its_token(
    ns, operator, tmp_path, monkeypatch
):
    await ns.add_pod("pod", "203.0.113.7")
    namespace, token = tmp_path / "namespace", tmp_path / "token"
    namespace.write_text(ns.name)
    token.write_text(await ns.token(pod="pod"))
    monkeypatch.setattr(access, "POD_NAMESPACE_FILE", namespace)
    monkeypatch.setattr(access, "USUAL_TOKEN_FILE", token)

    async with Client(operator.url) as client:
        await client.add("a", "orders", interval=0.5, timeout=5)
        await becomes(gate(ns, "pod"), OPEN)
        assert (await client.view("orders")).pick().address == "203.0.113.7"

        # The operator reviews a token once, when it first sees it.
        reviews = len(writes(ns, "tokenreviews"))
        token.write_text(await ns.token(pod="pod") + "\n")
        await until(lambda: len(writes(ns, "tokenreviews")) > reviews, timeout=20)


async def test_a_pods_default_token_is_never_sent(ns, relay, tmp_path):
    (tmp_path / "token").write_text(await ns.token(audience=None))
    async with Client(relay.url, namespace=ns.name, token_file=tmp_path / "token") as client:
        with pytest.raises(Refused, match="audience pulsegate"):
            await client.add("a", "orders", address="203.0.113.1")
    assert not relay.calls


async def test_a_wrong_password_gets_one_line_that_does_not_show_it(ns, operator, tmp_path):
    login = {"PULSEGATE_USERNAME": "app", "PULSEGATE_PASSWORD": "hunter2"}
    agent = start_agent(tmp_path, operator.url, ns.name, "a", "--log-level=debug", **login)
    assert agent.popen.wait(60) == 1
    (line,) = agent.log.splitlines()
    assert "401" in line
    assert "hunter2" not in line


async def test_the_sidecar_example(ns, operator, tmp_path, supervise, standalone):
    pod = yaml.safe_load((EXAMPLES / "sidecar.yaml").read_text())["spec"]["template"]["spec"]
    (sidecar,) = pod["initContainers"]
    assert sidecar["volumeMounts"][0]["mountPath"] == str(access.USUAL_TOKEN_FILE.parent)
    await ns.add_pod("web-1", "203.0.113.7")
    (tmp_path / "token").write_text(await ns.token(pod="web-1"))
    # Any HTTP server can stand for the application.
    arguments = [
        argument.replace("http://pulsegate.pulsegate:8761", operator.url).replace(
            "http://127.0.0.1:8080/", f"{standalone.url}/healthz"
        )
        for argument in sidecar["args"]
    ]
    from_the_kubelet = {
        "PULSEGATE_NAMESPACE": ns.name,
        "PULSEGATE_NAME": "web-1",
        "PULSEGATE_TOKEN_FILE": str(tmp_path / "token"),
    }
    command = [sys.executable, "-m", "pulsegate", *arguments]
    agent = supervise(Process(command, tmp_path / "log", from_the_kubelet))

    await becomes(gate(ns, "web-1"), OPEN)
    await becomes(standing(ns, "web-1"), HEALTHY)
    standalone.stop()
    await becomes(gate(ns, "web-1"), ("False", "ReportedDown"))
    assert agent.stop(signal.SIGTERM) == 0
    await becomes(ns.phases, {})


async def test_the_systemd_example(ns, operator, fleet, tmp_path, supervise, listener):
    await ns.add_login("login", "orders", "pässword")
    (tmp_path / "password").write_bytes("pässword\r\n".encode())
    unit = (EXAMPLES / "pulsegate-agent.service").read_text()
    for theirs, ours in {
        "https://pulsegate.example.com": operator.url,
        "=shop": f"={ns.name}",
        "%d": str(tmp_path),
        "8080": str(listener.getsockname()[1]),
        "/opt/pulsegate/bin/pulsegate": f"{sys.executable} -m pulsegate",
    }.items():
        unit = unit.replace(theirs, ours)
    settings = [line.split("=", 1) for line in unit.splitlines() if "=" in line]
    env = dict(value.split("=", 1) for name, value in settings if name == "Environment")
    agent = supervise(Process(shlex.split(dict(settings)["ExecStart"]), tmp_path / "log", env))

    await becomes(fleet.discover, {socket.gethostname().lower()})
    assert agent.stop(signal.SIGTERM) == 0
    assert await fleet.discover() == set()
    assert "pässword" not in agent.log


async def test_the_fastapi_example(standalone, api, tmp_path, supervise):
    await api.register("orders-1", address="203.0.113.1", ports=[{"port": 80}], lease=LASTING)
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", f"--app-dir={EXAMPLES}", "fastapi_service:app"]
    env = {
        "PULSEGATE_SERVER": standalone.url,
        "PULSEGATE_NAMESPACE": "shop",
        "UVICORN_PORT": str(port),
    }
    service = supervise(Process(command, tmp_path / "log", env))

    await until(lambda: api.discover("checkout"))
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/orders-url") as response:
        assert await response.json() == "http://203.0.113.1:80"
    service.stop(signal.SIGTERM)
    assert await api.discover("checkout") == set()
