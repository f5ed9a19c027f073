"""The OpenAPI document of the own API, built from the models that the routes use."""

from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from pulsegate.protocols.native.messages import (
    Endpoints,
    Error,
    Registration,
    Renewal,
    Standing,
    WatchEvent,
)
from pulsegate.registry.fields import DNS_LABEL, DNS_NAME, Model
from pulsegate.registry.limits import LARGEST_RECORD

INSTANCE = "/v1/namespaces/{namespace}/instances/{name}"
HEARTBEAT = f"{INSTANCE}/heartbeat"
POD_HEARTBEAT = "/v1/heartbeat"
SERVICE = "/v1/namespaces/{namespace}/services/{service}"

_SCHEMAS = "#/components/schemas/"
_REFUSALS = {
    "400": "Bad input. The message names the cause.",
    "401": "The credential is wrong, or is missing and the caller is no pod.",
    "403": "It is another namespace's or another pod's, or a limit is reached.",
    "404": "There is no such instance, or the namespace is not served.",
    "429": "Too many wrong credentials from this address, or too many watches.",
    "503": "The registry cannot answer now. Try again.",
}


def _content(model: type[Model], media_type: str = "application/json") -> dict[str, Any]:
    return {media_type: {"schema": {"$ref": _SCHEMAS + model.__name__}}}


def _operation(
    name: str,
    summary: str,
    answer: dict[str, Any] | None,
    refusals: dict[str, str] | None = None,
    **more: Any,
) -> dict[str, Any]:
    responses: dict[str, Any] = (
        {"200": {"description": "Done.", "content": answer}}
        if answer
        else {"204": {"description": "Done."}}
    )
    for status, text in (_REFUSALS | (refusals or {})).items():
        responses[status] = {"description": text, "content": _content(Error)}
    return {"operationId": name, "summary": summary, "responses": responses, **more}


def _in_path(name: str, **schema: Any) -> dict[str, Any]:
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string", **schema}}


@cache
def document() -> dict[str, Any]:
    namespace = _in_path("namespace", maxLength=63, pattern=f"^{DNS_LABEL}$")
    name = _in_path("name", maxLength=253, pattern=f"^{DNS_NAME}$")
    models = (Registration, Renewal, Standing, Endpoints, WatchEvent, Error)
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}"
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "pulsegate", "version": version("pulsegate")},
        "security": [{}, {"token": []}, {"password": []}],
        "paths": {
            HEARTBEAT: {
                "parameters": [namespace, name],
                "put": _operation(
                    "heartbeat",
                    "Renew a lease. On 404, register again.",
                    _content(Renewal),
                    parameters=[
                        {
                            "name": "revision",
                            "in": "query",
                            "description": "The client's. If ours is older, the answer is 404.",
                            "schema": {"type": "integer"},
                        }
                    ],
                ),
            },
            POD_HEARTBEAT: {
                "put": _operation(
                    "podHeartbeat",
                    "Renew the calling pod's instances. If it has none, it gets one.",
                    _content(Renewal),
                    {"409": "The pod has ended."},
                ),
            },
            INSTANCE: {
                "parameters": [namespace, name],
                "put": _operation(
                    "register",
                    "Create or replace an instance. It counts as a heartbeat.",
                    _content(Standing),
                    {
                        "409": "It sets an override, changes the lifecycle, is of an ended pod, "
                        "or claims another live pod's name.",
                        "413": f"The body is larger than {LARGEST_RECORD // 1024} KiB.",
                    },
                    requestBody={"required": True, "content": _content(Registration)},
                ),
                "get": _operation("inspect", "Is it Ready, and if not, why?", _content(Standing)),
                "delete": _operation("deregister", "Leave at once.", None),
            },
            SERVICE: {
                "parameters": [namespace, _in_path("service", minLength=1)],
                "get": _operation(
                    "discover",
                    "List a service's Ready instances or, with watch=true, stream them.",
                    _content(Endpoints) | _content(WatchEvent, "application/x-ndjson"),
                    parameters=[{"name": "watch", "in": "query", "schema": {"type": "boolean"}}],
                ),
            },
        },
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "password": {"type": "http", "scheme": "basic"},
            },
        },
    }
