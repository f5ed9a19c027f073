"""The one protobuf message of Nacos's gRPC: a type name, headers, and JSON."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.message import DecodeError

from pulsegate.errors import Invalid
from pulsegate.protocols.nacos.records import Json, parsed

_SCHEMA = """
name: "nacos.proto" syntax: "proto3"
message_type {
  name: "Payload"
  field { name: "metadata" number: 2 type_name: "Metadata" }
  field { name: "body" number: 3 type_name: "Body" }
}
message_type {
  name: "Metadata"
  field { name: "type" number: 3 type: TYPE_STRING }
  field { name: "headers" number: 7 type_name: "Header" label: LABEL_REPEATED }
}
message_type {
  name: "Header"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_STRING }
}
message_type { name: "Body" field { name: "value" number: 2 type: TYPE_BYTES } }
"""
_FILE = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
_PAYLOAD: Any = message_factory.GetMessages([_FILE])["Payload"]


class Payload(NamedTuple):
    kind: str
    body: Json
    headers: dict[str, str]


def decode(data: bytes) -> Payload:
    try:
        message = _PAYLOAD.FromString(data)
        body = parsed(message.body.value or b"{}")
    except DecodeError:
        body = None
    if not isinstance(body, dict):
        raise Invalid("the payload holds no JSON object")
    headers = {header.key: header.value for header in message.metadata.headers}
    return Payload(message.metadata.type, body, headers)


def encode(
    kind: str, body: Mapping[str, object], headers: Mapping[str, str] | None = None
) -> bytes:
    pairs = [{"key": key, "value": value} for key, value in (headers or {}).items()]
    message = _PAYLOAD(
        metadata={"type": kind, "headers": pairs}, body={"value": orjson.dumps(body)}
    )
    return bytes(message.SerializeToString())


def success(kind: str, **fields: object) -> bytes:
    return encode(kind, {"resultCode": 200, "errorCode": 0, "success": True, **fields})


def failure(kind: str, code: int, message: str) -> bytes:
    return encode(
        kind, {"resultCode": 500, "errorCode": code, "success": False, "message": message}
    )
