"""The `pulsegate` command. Each subcommand imports only what it needs."""

import argparse
import logging
import re
import signal
import sys
from importlib.metadata import version
from typing import TypeVar

from pydantic import ValidationError
from pydantic_settings import BaseSettings, CliApp
from pythonjsonlogger.json import JsonFormatter

from pulsegate.errors import Fatal
from pulsegate.registry.problems import explain

S = TypeVar("S", bound=BaseSettings)


def _serve(arguments: list[str]) -> None:
    import uvloop

    from pulsegate.settings import Settings

    if any(argument.startswith("--peer") for argument in arguments):
        raise Fatal("anyone can read a command line: use PULSEGATE_PEER_SECRET")
    settings = _read(Settings, arguments, verbatim="--share")
    _start_logging(settings.log_level, settings.log_format)

    from pulsegate.server import serve

    uvloop.run(serve(settings))


def _agent(arguments: list[str]) -> None:
    # Until there is a registration to take back, there is nothing to do but to exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    import asyncio

    from pulsegate.agent.run import run
    from pulsegate.agent.settings import AgentSettings

    settings = _read(AgentSettings, arguments, verbatim="--metadata")
    _start_logging(settings.log_level, settings.log_format)
    asyncio.run(run(settings))


def _compare(arguments: list[str]) -> None:
    import asyncio

    from pulsegate.compare import CompareSettings, compare

    if not asyncio.run(compare(_read(CompareSettings, arguments))):
        sys.exit(1)


def _crds(arguments: list[str]) -> None:
    argparse.ArgumentParser("pulsegate crds", description="Print the CRDs.").parse_args(arguments)

    from pulsegate.kube.crds import manifests

    print(*manifests().values(), sep="---\n", end="")


def _read(settings: type[S], arguments: list[str], verbatim: str | None = None) -> S:
    if any(re.match("--pass(?!word-file)", argument) for argument in arguments):
        raise Fatal("anyone can read a command line: use PULSEGATE_PASSWORD or --password-file")
    # pydantic-settings would split that flag's values at their commas.
    parser = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    if verbatim:
        parser.add_argument(verbatim, action="append")
    given, arguments = parser.parse_known_args(arguments)
    try:
        return CliApp.run(settings, cli_args=arguments, **vars(given))
    except ValidationError as error:
        raise Fatal(explain(error)) from None


def _start_logging(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    if form == "json":
        names = {"levelname": "level"}
        handler.setFormatter(
            JsonFormatter("%(levelname)s %(message)s", rename_fields=names, timestamp="time")
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.captureWarnings(True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.getLogger("pulsegate").setLevel(level.upper())


COMMANDS = {"serve": _serve, "agent": _agent, "compare": _compare, "crds": _crds}


def main() -> None:
    parser = argparse.ArgumentParser(
        "pulsegate",
        description="Turns heartbeats into cluster state.",
        epilog="Run `pulsegate COMMAND --help` for a command's flags.",
    )
    parser.add_argument("--version", action="version", version=version("pulsegate"))
    parser.add_argument("command", choices=COMMANDS)
    command = parser.parse_args(sys.argv[1:2]).command
    try:
        COMMANDS[command](sys.argv[2:])
    except* Fatal as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        print(f"pulsegate {command}: {error}", file=sys.stderr)
    else:
        return
    sys.exit(1)
