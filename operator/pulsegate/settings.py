"""The settings of `pulsegate serve`. Each is a flag, and also a PULSEGATE_ variable."""

import os
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from pulsegate.registry.spec import DNS_LABEL

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def _split(value: Any) -> Any:
    """A variable holds `a,b`. Repeated flags arrive as the text of a JSON list."""
    if isinstance(value, str):
        return [word for part in value.split(",") if (word := part.strip('[]" \r\n'))]
    return value


Namespaces = Annotated[
    list[Annotated[str, Field(max_length=63, pattern=f"^{DNS_LABEL}$")]],
    NoDecode,
    BeforeValidator(_split),
    AfterValidator(lambda names: list(dict.fromkeys(names))),
]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]


class Settings(BaseSettings):
    """Run the operator. Each flag is also a variable: --port is PULSEGATE_PORT."""

    model_config = SettingsConfigDict(
        env_prefix="PULSEGATE_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        cli_prog_name="pulsegate serve",
        cli_kebab_case=True,
        cli_implicit_flags="toggle",
        cli_hide_none_type=True,
    )

    host: str | None = None
    """The address to listen on: all of them by default, and loopback with --standalone."""
    port: int = Field(8761, ge=1, le=65535)
    """The port to listen on."""
    namespace: Namespaces = []
    """A namespace to serve; repeat it for several. With none, all are served."""
    credential_namespace: Namespaces = []
    """A namespace whose credential Secrets are read, besides our own; repeatable."""
    anonymous: bool = False
    """Ask for no credentials: whoever can connect may read and change every instance."""
    standalone: bool = False
    """Run without Kubernetes: a registry in memory, on loopback, with no credentials."""
    refresh_rate: float = Field(5, gt=0, le=1000)
    """Writes a second that may go to refreshing status.lease.lastRenewalTime."""
    write_rate: float = Field(100, ge=1, le=10_000)
    """Writes a second to the API server, of all kinds together."""
    log_level: LogLevel = "info"
    """The least severe messages that are logged."""

    @model_validator(mode="after")
    def _standalone_stays_private(self) -> Self:
        if self.standalone:
            self.host = self.host or "127.0.0.1"
            if not self.anonymous and not _is_loopback(self.host):
                raise ValueError(
                    "--standalone asks for no credentials, so it listens on loopback only; "
                    "add --anonymous to open it to the network all the same"
                )
        return self

    @property
    def in_cluster(self) -> bool:
        return POD_NAMESPACE_FILE.exists() and not os.environ.get("KUBECONFIG")

    @property
    def own_namespace(self) -> str:
        if self.in_cluster:
            return POD_NAMESPACE_FILE.read_text().strip()
        return self.namespace[0] if self.namespace else "default"

    @property
    def secret_namespaces(self) -> list[str]:
        return sorted({self.own_namespace, *self.credential_namespace})


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
