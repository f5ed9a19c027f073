"""Whole programs, and how they end."""

import asyncio
import signal
import subprocess
import sys
import textwrap

import pytest

from sandbox.process import Process, until
from tests.support import becomes

ASYNC = """
    import asyncio
    from pulsegate.client import Client

    async def main():
        async with Client() as client:
            await client.add("a", "orders", interval=600)
            await asyncio.sleep(600)

    asyncio.run(main())
"""
BLOCKING = """
    import time
    from pulsegate.client import BlockingClient

    client = BlockingClient()
    client.add("a", "orders", interval=600)
"""


@pytest.fixture
def run(standalone, tmp_path):
    programs = []

    def start(source, url=standalone.url):
        env = {"PULSEGATE_SERVER": url, "PULSEGATE_NAMESPACE": "shop"}
        command = [sys.executable, "-u", "-c", textwrap.dedent(source)]
        programs.append(Process(command, tmp_path / "out", env))
        return programs[-1]

    yield start
    for program in programs:
        program.stop()


@pytest.mark.parametrize(
    "source", [ASYNC, BLOCKING + "    time.sleep(600)"], ids=["async", "blocking"]
)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_deregisters_and_still_ends_the_program(run, api, source, number):
    program = run(source)
    await becomes(api.discover, {"a"})
    assert await asyncio.to_thread(program.stop, number) == -number
    assert await api.discover() == set()


async def test_a_program_that_just_ends_deregisters_though_it_must_look_up_a_name(run, relay):
    # The relay keeps no connection open, and aiohttp remembers a name for 10 s.
    program = run(BLOCKING + "    time.sleep(10.5)", relay.url)
    assert await asyncio.to_thread(program.popen.wait, 60) == 0
    assert [call.what for call in relay.calls] == ["register", "leave"]
    assert program.log == ""


async def test_a_programs_own_handler_is_left_alone(run, api):
    own = "\n    import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))"
    program = run(own + BLOCKING + "    time.sleep(600)")
    await becomes(api.discover, {"a"})
    assert await asyncio.to_thread(program.stop, signal.SIGTERM) == 7
    assert await api.discover() == set()


async def test_a_forked_worker_that_ends_takes_nothing_with_it(run, api):
    fork = """
    import os, sys
    if not os.fork():
        sys.exit()
    os.wait()
    print("picked", client.view("orders").pick().name)
    time.sleep(600)
    """
    program = run(BLOCKING + fork)
    await until(lambda: program.check_running() or "picked a" in program.log)
    assert await api.discover() == {"a"}


def test_the_client_side_imports_nothing_of_kubernetes():
    source = "import sys, pulsegate.cli, pulsegate.agent.run; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert "pulsegate.client" in modules
    assert not {"kopf", "kubernetes"} & set(modules)
