"""The settings of `pulsegate serve`. Each is a flag, and also a PULSEGATE_ variable."""

import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import CliSuppress, NoDecode, SettingsConfigDict
from yarl import URL

from pulsegate.environment import (
    POD_NAMESPACE_FILE,
    EurekaUrl,
    Flags,
    LogFormat,
    LogLevel,
    NotAServiceLink,
    Several,
)
from pulsegate.registry.fields import DNS_LABEL, Label
from pulsegate.registry.limits import MOST_PER_NAMESPACE
from pulsegate.registry.sharing import EVERY_NAMESPACE, Sharing, alone

Namespaces = Annotated[Several[Label], AfterValidator(lambda names: list(dict.fromkeys(names)))]


def _url_or_ip(text: str) -> str:
    url = URL(text.strip())
    if url.scheme in ("http", "https") and url.host:
        return str(url).rstrip("/")
    try:
        return str(ip_address(text.strip()))
    except ValueError:
        raise ValueError("must be a URL such as http://10.0.0.7:8761, or an IP address") from None


def _groups(value: Any) -> Any:
    """A variable holds `a,b;c,d`."""
    texts = value.split(";") if isinstance(value, str) else value
    groups = [text.replace(",", " ").split() if isinstance(text, str) else text for text in texts]
    for group in filter(None, groups):
        if group != [EVERY_NAMESPACE] and (
            len(set(group)) < 2 or not all(re.fullmatch(DNS_LABEL, name) for name in group)
        ):
            raise ValueError("each group must be '*', or two or more namespaces such as shop,pay")
    return [group for group in groups if group]


def _network(text: str) -> IPv4Network | IPv6Network:
    return ip_network(text)


class Settings(Flags):
    """Run the operator. Each flag is also a variable: --port is PULSEGATE_PORT."""

    model_config = SettingsConfigDict(cli_prog_name="pulsegate serve")

    host: str | None = None
    """The address to listen on: all of them by default, and loopback with --standalone."""
    port: Annotated[int, Field(ge=1, le=65535), NotAServiceLink] = 8761
    """The port to listen on."""
    nacos_port: Annotated[int, Field(ge=1, le=64535)] | None = None
    """Serve Nacos's clients: HTTP on this port, usually 8848, and gRPC on it plus 1000."""
    namespace: Namespaces = []
    """A namespace to serve; repeat it for several. With none, all are served."""
    credential_namespace: Namespaces = []
    """A namespace whose credential Secrets are read, besides our own; repeatable."""
    anonymous: bool = False
    """Ask for no credentials: whoever can connect may read and change every instance."""
    standalone: bool = False
    """Run without Kubernetes: a registry in memory, on loopback, with no credentials."""
    share: Annotated[list[list[str]], NoDecode, BeforeValidator(_groups)] = []
    """Namespaces that see one another's instances, as a,b; repeatable. '*' is one flat registry."""
    eureka_peer: Several[EurekaUrl] = []
    """An Eureka server to replicate with; repeatable. If it has a password, use the variable."""
    allow_cidr: Several[Annotated[IPv4Network | IPv6Network, BeforeValidator(_network)]] = []
    """Addresses that may enter an EndpointSlice or be probed, though no pod's; repeatable."""
    tls_dir: Path | None = None
    """A folder with tls.crt and tls.key. The port then speaks only TLS, and follows renewals."""
    max_instances: int = Field(MOST_PER_NAMESPACE, ge=1)
    """The most instances that clients may register in a namespace, with 2 KiB of room for each."""
    max_watches: int = Field(20_000, ge=0)
    """The most watches that a namespace may have open at one replica."""
    advertise: Annotated[str, AfterValidator(_url_or_ip)] | None = None
    """The URL, or just the IP address, at which other replicas reach this one. Default: --host."""
    peer_secret: CliSuppress[Annotated[SecretStr, Field(min_length=16)] | None] = None
    """What replicas prove themselves with; set it as a variable. Default: one that they make."""
    drain_seconds: float = Field(0, ge=0, le=600)
    """How long it goes on serving after SIGTERM, unready, while it asks clients to reconnect."""
    refresh_rate: float = Field(5, gt=0, le=1000)
    """Writes a second that may go to refreshing status.lease.lastRenewalTime."""
    write_rate: float = Field(100, ge=1, le=10_000)
    """Writes a second to the API server, of all kinds together."""
    log_level: LogLevel = "info"
    """The least severe messages that are logged."""
    log_format: LogFormat = "text"
    """Each line of the log is text, or a JSON object."""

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

    @model_validator(mode="after")
    def _shares_what_it_serves(self) -> Self:
        shared = {name for group in self.share for name in group} - {EVERY_NAMESPACE}
        if self.namespace and (unserved := shared.difference(self.namespace)):
            raise ValueError(f"share: {min(unserved)} is not among the namespaces that are served")
        return self

    @model_validator(mode="after")
    def _says_who_takes_part(self) -> Self:
        own = self.own_namespace if self.eureka_peer else None
        if own and self.namespace and own not in self.namespace:
            raise ValueError(f"eureka-peer: its instances are stored in {own}, so serve that too")
        if own and self.namespace != [own] and Sharing(self.share).scope(own) == alone(own):
            raise ValueError(
                "eureka-peer: more than one namespace is served, so say which take part: "
                f"--share {own},NAMESPACE or --share '*'"
            )
        return self

    @property
    def peer_url(self) -> str:
        """Empty if we cannot tell. Then this replica can only lead alone, or stand by."""
        where = self.advertise or self.host or ""
        if "://" in where:
            return where
        if where in ("", "0.0.0.0", "::"):
            return ""
        return str(
            URL.build(scheme="https" if self.tls_dir else "http", host=where, port=self.port)
        )

    @property
    def in_cluster(self) -> bool:
        return POD_NAMESPACE_FILE.exists() and not os.environ.get("KUBECONFIG")

    @property
    def own_namespace(self) -> str:
        if self.in_cluster:
            return POD_NAMESPACE_FILE.read_text().strip()
        return self.namespace[0] if self.namespace else "default"

    @property
    def anonymous_namespace(self) -> str:
        """Where a request lands if neither its URL nor a credential names a namespace."""
        return self.namespace[0] if self.namespace else self.own_namespace

    @property
    def secret_namespaces(self) -> list[str]:
        return sorted({self.own_namespace, *self.credential_namespace})


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
