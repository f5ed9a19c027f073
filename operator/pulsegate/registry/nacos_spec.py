"""The parts of specs that come from Nacos's way of doing things."""

from typing import Annotated

from pydantic import Field

from pulsegate.registry.fields import Metadata, Model, Word

PUBLIC, DEFAULT_GROUP, DEFAULT_CLUSTER = "public", "DEFAULT_GROUP", "DEFAULT"
# What the other protocols see.
OPEN_PARTITION = (PUBLIC, DEFAULT_GROUP)

NacosName = Annotated[str, Field(max_length=128, pattern=r"^[-_:.A-Za-z0-9]+$")]


class ProbeKind(Word):
    TCP = "TCP"
    HTTP = "HTTP"
    NONE = "None"


class Probe(Model):
    type: ProbeKind = ProbeKind.TCP
    """TCP, the default, passes if a connection opens. HTTP passes on the status 200."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: the main port."""
    path: str = Field("/", max_length=1024, pattern=r"^/[!-~]*$")
    """For HTTP. Default: /."""


class NacosSpec(Model):
    namespace: NacosName = PUBLIC
    """A Nacos namespace id. Default: public."""
    group: NacosName = DEFAULT_GROUP
    """Only Nacos's clients see an instance that is not in public and DEFAULT_GROUP, the default."""
    cluster: NacosName = DEFAULT_CLUSTER
    """A label that callers can filter by. Default: DEFAULT."""
    connection: Annotated[str, Field(max_length=128)] | None = None
    """The gRPC connection that stands for its heartbeat."""


class NacosService(Model):
    protect_threshold: float = Field(0, ge=0, le=1)
    """With this share healthy or less, Nacos's clients are told that all instances are."""
    metadata: Metadata = Field(default_factory=dict)
    """Free-form text about the service."""
    probes: Annotated[dict[str, Probe], Field(max_length=64)] = Field(default_factory=dict)
    """By cluster, how the persistent instances that register there are probed."""
