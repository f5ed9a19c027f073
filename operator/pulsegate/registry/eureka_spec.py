"""The part of an instance's spec that only Eureka's clients read."""

from typing import Annotated

from pydantic import Field

from pulsegate.registry.fields import Metadata, Numerous, Word


class DataCenter(Word):
    MY_OWN = "MyOwn"
    NETFLIX = "Netflix"
    AMAZON = "Amazon"


Note = Annotated[str, Field(max_length=4096)]
# Java's clients fail on a whole document if one number in it is larger.
JAVA_INT = 2**31 - 1


class EurekaSpec(Numerous):
    ip_addr: Note | None = None
    """As it was sent, if that is not spec.address."""
    port: Annotated[int, Field(ge=-1, le=65535)] | None = None
    """The plain port, as it was sent. Leave it out in a manifest: the ports, the lease and the
    VIPs then follow from the rest of the spec."""
    port_enabled: bool = True
    """Whether the plain port is in use. Default: true."""
    secure_port: int = Field(7002, ge=-1, le=65535)
    """The TLS port. Default: 7002."""
    secure_port_enabled: bool = False
    """Whether the TLS port is in use. Default: false."""
    renewal_interval_in_secs: int = Field(30, ge=1, le=JAVA_INT)
    """As it was sent: spec.lease is what counts. Default: 30."""
    duration_in_secs: int = Field(90, ge=1, le=JAVA_INT)
    """As it was sent: spec.lease is what counts. Default: 90."""
    data_center: DataCenter = DataCenter.MY_OWN
    """The name in dataCenterInfo. Default: MyOwn."""
    data_center_metadata: Metadata = Field(default_factory=dict)
    """The metadata in an Amazon dataCenterInfo."""
    vip_address: Note | None = None
    """The names that Spring's clients find it by, separated by commas."""
    secure_vip_address: Note | None = None
    """The same, for the TLS port."""
    home_page_url: Note | None = None
    """Its home page."""
    status_page_url: Note | None = None
    """Its status page."""
    health_check_url: Note | None = None
    """Its health check. pulsegate never calls it."""
    secure_health_check_url: Note | None = None
    """The same, over TLS."""
    app_group_name: Note | None = None
    """Its group of applications."""
    asg_name: Note | None = None
    """Its AWS auto scaling group, which has no effect."""
    country_id: int = Field(1, ge=-JAVA_INT, le=JAVA_INT)
    """Unused by Eureka, but kept. Default: 1."""
    sid: Note | None = None
    """Unused by Eureka, but kept."""
