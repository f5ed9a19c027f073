import asyncio
import signal

import psutil
import pytest
from aiohttp import web

from sandbox.process import free_port, until
from sandbox.server import start_agent
from tests.support import becomes


@pytest.fixture
def agent(standalone, tmp_path, supervise):
    def start(*flags, url=standalone.url, **env):
        lease = ["--interval=0.5", "--timeout=10"]
        return supervise(start_agent(tmp_path, url, "shop", "a", *lease, *flags, **env))

    return start


def reason(api):
    async def read():
        return (await api.call("GET", "/instances/a")).body.get("reason")

    return read


async def test_it_registers_what_it_is_told_and_leaves_before_it_drains(agent, api):
    flags = ["--port=8080", "--port=admin=9090", "--metadata=zone=ü=1", '--metadata=tags="a", b=c']
    process = agent(*flags, "--address=203.0.113.1", "--weight=2", "--drain=600")
    await becomes(api.discover, {"a"})
    (found,) = (await api.call("GET", "/services/orders")).body["instances"]
    assert found["ports"] == [{"name": None, "port": 8080}, {"name": "admin", "port": 9090}]
    assert found["metadata"] == {"zone": "ü=1", "tags": '"a", b=c'}
    assert (found["address"], found["weight"]) == ("203.0.113.1", 2)

    process.popen.terminate()
    await until(lambda: "has left" in process.log)
    assert await api.discover() == set()
    await asyncio.sleep(0.5)
    assert process.popen.poll() is None
    assert process.stop(signal.SIGTERM) == 0


async def test_the_variable_of_a_service_named_pulsegate_is_no_port(agent, api):
    agent(PULSEGATE_PORT="tcp://203.0.113.1:8761")
    await becomes(api.discover, {"a"})


@pytest.mark.parametrize("check", ["--check-http=127.0.0.1:{}/health", "--check-tcp={}"])
async def test_checks_over_the_network(agent, api, check):
    port, status = free_port(), 200

    async def health(_):
        return web.Response(status=status)

    agent(check.format(port))
    await becomes(reason(api), "ReportedDown")
    runner = web.ServerRunner(web.Server(health))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    await becomes(reason(api), "Renewing")
    if "http" in check:
        status = 503
        await becomes(reason(api), "ReportedDown")
    await runner.cleanup()
    await becomes(reason(api), "ReportedDown")


async def test_a_check_by_command_that_fails_or_hangs(agent, api, tmp_path):
    script = tmp_path / "check"
    script.write_text("exit 3")
    process = agent(f"--check-command=. {script}", "--username=me", PULSEGATE_PASSWORD="secret")
    await until(lambda: "exited with 3" in process.log)
    script.write_text('test -z "$PULSEGATE_PASSWORD"')
    await becomes(reason(api), "Renewing")
    script.write_text("sleep 600 & wait")
    await becomes(reason(api), "ReportedDown")

    def started():
        return psutil.Process(process.popen.pid).children(recursive=True)

    hanging = await until(started)
    assert process.stop(signal.SIGTERM) == 0
    await until(lambda: all(not p.is_running() or p.status() == "zombie" for p in hanging))


@pytest.mark.parametrize(
    ("url", "flags", "cause"),
    [
        ("ftp://localhost", [], "must be a URL"),
        ("http://localhost:port", [], "must be a URL"),
        ("http://me:hunter2@localhost", [], "must hold no password"),
        ("{}/wrong", [], "answered 404"),
        ("{}", ["--address=db.example"], "must be an IP address"),
        ("{}", ["--username=a:b", "--password-file=x"], "username"),
        ("{}", ["--metadata=a=b", "--metadata=c"], "KEY=VALUE"),
        ("{}", ["--port=http"], "port"),
        ("{}", ["--timeout=0.9"], "timeoutSeconds"),
        ("{}", ["--username=me"], "PULSEGATE_PASSWORD"),
        ("{}", ["--username=me", "--password=hunter2"], "PULSEGATE_PASSWORD"),
        ("{}", ["--username=me", "--password-file=/nonexistent"], "cannot read /nonexistent"),
    ],
)
async def test_a_mistake_gets_one_line(agent, standalone, url, flags, cause):
    process = agent(*flags, url=url.format(standalone.url))
    assert process.popen.wait(60) == 1
    (line,) = process.log.splitlines()
    assert cause in line
    assert "hunter2" not in line


async def test_a_server_that_is_not_pulsegate_gets_one_line(agent, relay):
    relay.fault = 200
    process = agent(url=relay.url)
    assert await asyncio.to_thread(process.popen.wait, 60) == 1
    (line,) = process.log.splitlines()
    assert "check the URL" in line


async def test_a_registry_that_is_away_is_waited_for_and_is_no_failure(agent, standalone, api):
    standalone.stop()
    process = agent()
    await until(lambda: "the registry is away" in process.log)
    standalone.start()
    await standalone.ready()
    await becomes(api.discover, {"a"})
    standalone.stop()
    assert process.stop(signal.SIGTERM) == 0
    assert "could not deregister" in process.log
