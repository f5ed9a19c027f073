"""Eureka's XML, to and from the shape of its JSON: `@name` is an attribute, and `$` the text."""

import re
from functools import lru_cache
from typing import Any
from xml.parsers.expat import ExpatError, ParserCreate
from xml.sax.saxutils import escape

import xmltodict

from pulsegate.errors import Invalid

DEEPEST = 32
# Java's parsers give up on a whole document at a longer name.
LONGEST_KEY = 1000

# Letters that every edition of XML allows in a name. Any other is escaped.
_LETTERS = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u00ff\u0410-\u044f\u4e00-\u9fa5"
_NOT_IN_A_NAME = re.compile(f"^[^{_LETTERS}]|[^-.0-9{_LETTERS}]")
_ESCAPE_IN_A_NAME = re.compile(r"__|_-|(?:_\.[0-9a-f]{4})+")
_SHORT_ESCAPES = {"_": "__", "$": "_-"}
_NEEDS_ESCAPING = re.compile("[&<>\x00-\x1f\ufffe\uffff]")
# XML has no way at all to write these.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def parse(body: bytes) -> Any:
    def tidy(path: list[Any], name: str, value: Any) -> tuple[str, Any]:
        if len(path) > DEEPEST:
            raise ValueError(f"it is nested more than {DEEPEST} deep")
        if isinstance(value, dict) and isinstance(value.get("$"), str) and value["$"].isspace():
            del value["$"]
        return _ESCAPE_IN_A_NAME.sub(_unescape, name), "" if value is None else value

    try:
        checker = ParserCreate()
        checker.StartDoctypeDeclHandler = _refuse_doctype
        checker.Parse(body, True)
        return xmltodict.parse(body, cdata_key="$", strip_whitespace=False, postprocessor=tidy)
    except (ExpatError, ValueError, LookupError) as error:
        raise Invalid(f"cannot parse request body: {error}") from None


def _refuse_doctype(*_: object) -> None:
    raise ValueError("a DOCTYPE is not allowed, since its entities and defaults could expand")


def element(name: str, value: Any) -> str:
    """xmltodict can do this too, but takes five times as long over a whole registry."""
    if not isinstance(value, dict):
        return f"<{name}>{text(value) if isinstance(value, str) else value}</{name}>"
    if name == "metadata":
        # Its keys are the user's, whatever they look like.
        named = ((_name(key), text(item)) for key, item in value.items())
        pairs = ((key, item) for key, item in named if 0 < len(key) <= LONGEST_KEY)
        return f"<metadata>{''.join(f'<{key}>{item}</{key}>' for key, item in pairs)}</metadata>"
    attributes = content = ""
    for key, item in value.items():
        if key == "$":
            content += str(item)
        elif key[0] == "@":
            attributes += f' {key[1:]}="{item}"'
        else:
            content += element("overriddenstatus" if key == "overriddenStatus" else key, item)
    return f"<{name}{attributes}>{content}</{name}>"


def text(value: str) -> str:
    if not _NEEDS_ESCAPING.search(value):
        return value
    return escape(_UNWRITABLE.sub("\ufffd", value), {"\r": "&#13;"})


@lru_cache(maxsize=1024)
def _name(key: str) -> str:
    return _NOT_IN_A_NAME.sub(_escape, key)


def _escape(match: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(match[0]) or "_." + match[0].encode("utf-16-be").hex(" ", 2).replace(
        " ", "_."
    )


def _unescape(match: re.Match[str]) -> str:
    if len(match[0]) == 2:
        return "_" if match[0] == "__" else "$"
    return bytes.fromhex(match[0].replace("_.", "")).decode("utf-16-be", "replace")
