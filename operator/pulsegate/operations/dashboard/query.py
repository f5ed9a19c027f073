"""What a page's address asks for. Every page is `/`, so a proxy may put any path before it."""

from functools import cached_property
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from pulsegate.operations.survey import Health
from pulsegate.registry.fields import Label, Name, Word
from pulsegate.registry.instance import Instance

MOST_WORDS = 8
LAST_PAGE = 100

T = TypeVar("T")
# A form sends its empty fields too.
Optional = Annotated[T | None, BeforeValidator(lambda text: text or None)]


class Protocol(Word):
    NATIVE = "Native"
    EUREKA = "Eureka"
    NACOS = "Nacos"
    DECLARED = "Declared"
    PEER = "Eureka peer"

    @staticmethod
    def of(instance: Instance) -> "Protocol":
        if instance.peer:
            return Protocol.PEER
        if instance.declared:
            return Protocol.DECLARED
        if instance.spec.eureka:
            return Protocol.EUREKA
        return Protocol.NACOS if instance.spec.nacos else Protocol.NATIVE


class Query(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    namespace: Optional[Label] = None
    instance: Optional[Name] = None
    service: Optional[Annotated[str, Field(max_length=4096)]] = None
    health: Optional[Health] = None
    protocol: Optional[Protocol] = None
    q: Annotated[str, Field(max_length=256)] | None = None
    page: int = Field(1, ge=1, le=LAST_PAGE)

    @field_validator("service")
    @classmethod
    def _as_linked(cls, service: str | None) -> str | None:
        """A form sends the line break in a Nacos service's key as CRLF."""
        return service and service.replace("\r", "")

    @field_validator("q")
    @classmethod
    def _few_words(cls, q: str | None) -> str | None:
        if q and len(q.split()) > MOST_WORDS:
            raise ValueError(f"at most {MOST_WORDS} words can be searched for")
        return q

    @cached_property
    def words(self) -> list[str]:
        return (self.q or "").casefold().split()

    @property
    def lists_instances(self) -> bool:
        return self.q is not None or bool(self.service or self.health or self.protocol)

    def finds(self, instance: Instance) -> bool:
        if self.health and Health.of(instance) is not self.health:
            return False
        if self.protocol and Protocol.of(instance) is not self.protocol:
            return False
        if not self.q:
            return True
        spec = instance.spec
        texts = (
            str(instance.key),
            spec.service,
            spec.instance_id,
            spec.host_name,
            f"{instance.address or ''}:{spec.main_port or ''}",
            spec.pod_ref.name if spec.pod_ref else None,
            *map("=".join, instance.metadata.items()),
        )
        return all(map("\n".join(filter(None, texts)).casefold().__contains__, self.words))

    def but(self, **changes: Any) -> str:
        return link(**self.model_dump(exclude_defaults=True) | changes)


def link(**fields: Any) -> str:
    return "?" + urlencode({name: value for name, value in fields.items() if value is not None})
