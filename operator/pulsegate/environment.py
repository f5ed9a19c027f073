"""What the operator and its clients both read from where they run."""

import contextlib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from yarl import URL

T = TypeVar("T")

AUDIENCE = "pulsegate"
POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Flags(BaseSettings):
    """Settings that are each a flag and a PULSEGATE_ variable."""

    model_config = SettingsConfigDict(
        env_prefix="PULSEGATE_",
        env_ignore_empty=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        cli_kebab_case=True,
        cli_implicit_flags="toggle",
        cli_hide_none_type=True,
    )


def _split(value: Any) -> Any:
    """A variable holds `a,b`. Repeated flags arrive as the text of a JSON list."""
    if not isinstance(value, str):
        return value
    if value.startswith('["'):
        value = value[1:-1]
    return [word for part in value.split(",") if (word := part.strip('" \r\n'))]


def _unless_service_link(value: Any) -> Any:
    """Beside a Service named pulsegate, Kubernetes sets PULSEGATE_PORT to that Service's URL."""
    if isinstance(value, str) and value.startswith("tcp://"):
        raise PydanticUseDefault
    return value


def _eureka_url(text: str) -> str:
    with contextlib.suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and url.port and "@" not in url.path:
            return str(url.with_path(url.path.rstrip("/") or "/eureka"))
    raise ValueError("must be a URL such as http://eureka:8761/eureka, with any password encoded")


EurekaUrl = Annotated[str, AfterValidator(_eureka_url)]
Several = Annotated[list[T], NoDecode, BeforeValidator(_split)]
NotAServiceLink = BeforeValidator(_unless_service_link)
LogFormat = Annotated[Literal["text", "json"], BeforeValidator(str.lower)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]
