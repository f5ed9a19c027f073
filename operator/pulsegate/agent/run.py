"""Register, stay registered, and leave on a signal."""

import asyncio
import contextlib
import logging
import signal

from pulsegate.agent import checks
from pulsegate.agent.settings import AgentSettings
from pulsegate.client import Client, Refused
from pulsegate.client.client import Options
from pulsegate.errors import Fatal

log = logging.getLogger("pulsegate.agent")


async def run(settings: AgentSettings) -> None:
    loop = asyncio.get_running_loop()
    # The first signal ends the registration, and a second one the drain.
    staying = asyncio.create_task(_stay_registered(settings))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, lambda: staying.cancelling() or staying.cancel())
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await staying
    except (Refused, ValueError) as error:
        raise Fatal(error) from None

    log.info("%s has left", settings.name)
    draining = asyncio.create_task(asyncio.sleep(settings.drain))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, draining.cancel)
    await asyncio.wait([draining])


async def _stay_registered(settings: AgentSettings) -> None:
    async with Client(
        settings.server,
        namespace=settings.namespace,
        username=settings.username,
        password=settings.password.get_secret_value() if settings.password else None,
        password_file=settings.password_file,
        token_file=settings.token_file,
    ) as client:
        instance = await client.add(settings.name, settings.service, **_options(settings))
        await instance.registered()
        await asyncio.Event().wait()


def _options(settings: AgentSettings) -> Options:
    wanted = [
        (checks.by_http, settings.check_http),
        (checks.by_tcp, settings.check_tcp),
        (checks.by_command, settings.check_command),
    ]

    async def health_check() -> None:
        for check, target in wanted:
            if target:
                await check(target)

    return Options(
        address=settings.address,
        host_name=settings.host_name,
        ports=settings.port,
        metadata=dict(settings.metadata),
        weight=settings.weight,
        interval=settings.interval,
        timeout=settings.timeout,
        health_check=health_check,
        check_timeout=settings.check_timeout,
    )
