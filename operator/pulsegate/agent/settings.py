"""The settings of `pulsegate agent`."""

import socket
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat
from pydantic_settings import SettingsConfigDict
from yarl import URL

from pulsegate.client.access import Access, http_url
from pulsegate.environment import LogFormat, LogLevel, NotAServiceLink, Several
from pulsegate.registry.spec import DEFAULT_INTERVAL


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError("must be KEY=VALUE")
    return key, value


def _named_port(text: str) -> tuple[str, str]:
    name, _, port = text.rpartition("=")
    return name, port


def _host_and_port(text: str) -> str:
    url = URL(f"tcp://localhost:{text}" if text.isdigit() else f"tcp://{text}")
    if not (url.host and url.port):
        raise ValueError("must be PORT or HOST:PORT")
    return str(url)


class AgentSettings(Access):
    """Keep one instance registered. Each flag is also a variable: --name is PULSEGATE_NAME."""

    model_config = SettingsConfigDict(cli_prog_name="pulsegate agent")

    service: str
    """The service that this is an instance of."""
    name: str = socket.gethostname().lower()
    """The instance's name. Default: this host's."""
    address: str | None = None
    """The IP address that callers use. Default: the pod's, or ours on the way to the server."""
    host_name: str | None = None
    """A DNS name that callers may use instead."""
    port: Annotated[
        Several[Annotated[tuple[str, int], BeforeValidator(_named_port)]], NotAServiceLink
    ] = []
    """PORT or NAME=PORT; repeatable. The first is the main one."""
    metadata: Several[Annotated[tuple[str, str], BeforeValidator(_pair)]] = []
    """KEY=VALUE; repeatable."""
    weight: float = 1
    """Its share of the service's traffic."""
    interval: float = DEFAULT_INTERVAL
    """Seconds between heartbeats, and between checks."""
    timeout: float | None = None
    """Seconds of silence before it is hidden. Default: three intervals."""
    check_http: Annotated[str, AfterValidator(http_url)] | None = None
    """It is Up while a GET of this URL gives a 2xx or 3xx."""
    check_tcp: Annotated[str, AfterValidator(_host_and_port)] | None = None
    """It is Up while this PORT or HOST:PORT accepts a connection."""
    check_command: str | None = None
    """It is Up while this shell command exits with 0."""
    check_timeout: PositiveFloat | None = None
    """Seconds after which a check has failed. Default: the interval."""
    drain: float = Field(0, ge=0)
    """Seconds to wait after deregistering, so that callers stop before the service does."""
    log_level: LogLevel = "info"
    """The least severe messages that are logged."""
    log_format: LogFormat = "text"
    """Each line of the log is text, or a JSON object."""
