"""Reads a request's body and query."""

from aiohttp import web

from pulsegate.errors import Invalid, TooLarge
from pulsegate.registry.limits import LARGEST_RECORD


async def read_body(request: web.BaseRequest, largest: int = LARGEST_RECORD) -> bytes:
    too_large = f"the body is larger than {largest // 1024} KiB"
    if largest > request.client_max_size:
        request = request.clone(client_max_size=largest)
    if (request.content_length or 0) > largest:
        raise TooLarge(too_large)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        body = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise TooLarge(too_large) from None
    except (web.RequestPayloadError, ConnectionError):
        raise Invalid("the body is cut short, or does not match its Content-Encoding") from None
    if len(body) > largest:
        raise TooLarge(too_large)
    return body


def query_flag(request: web.BaseRequest, name: str) -> bool:
    word = request.query.get(name, "false").lower()
    if word not in ("true", "1", "", "false", "0"):
        raise Invalid(f"{name}: must be true or false")
    return word not in ("false", "0")


def query_number(request: web.BaseRequest, name: str) -> int | None:
    """Heartbeats ask this, and parsing their whole query would cost a tenth of each."""
    _, found, rest = f"&{request.rel_url.raw_query_string}".partition(f"&{name}=")
    try:
        return int(rest.partition("&")[0]) if found else None
    except ValueError:
        raise Invalid(f"{name}: must be a whole number") from None
