"""The agent's health checks. Each raises if the service is down."""

import asyncio
import contextlib
import os
import signal

import aiohttp
from yarl import URL


class CheckFailed(Exception):
    pass


async def by_http(url: str) -> None:
    async with aiohttp.request("GET", url, allow_redirects=False) as response:
        if response.status >= 400:
            raise CheckFailed(f"the HTTP check got {response.status}")


async def by_tcp(url: str) -> None:
    _, writer = await asyncio.open_connection(URL(url).host, URL(url).port)
    writer.close()


async def by_command(command: str) -> None:
    process = await asyncio.create_subprocess_shell(
        command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name != "PULSEGATE_PASSWORD"},
        start_new_session=True,
    )
    try:
        status = await process.wait()
    except asyncio.CancelledError:
        # It hangs. Whatever it started goes with it.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    if status:
        raise CheckFailed(f"the command exited with {status}")
