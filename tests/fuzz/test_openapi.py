"""The own API answers as its OpenAPI document says, whatever schemathesis makes of that."""

import schemathesis
from hypothesis import given
from schemathesis import GenerationMode, checks

from tests.fuzz.inputs import budget

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


async def test_every_operation(target):
    schema = schemathesis.openapi.from_url(f"{target.server.url}/openapi.json")
    statuses = set()

    def call(case):
        # Any other namespace is turned away at the door, and a watch never ends.
        if "namespace" in (case.path_parameters or {}):
            case.path_parameters["namespace"] = target.ns.name
        if case.query and "watch" in case.query:
            case.query["watch"] = "false"
        statuses.add(case.call_and_validate(checks=CHECKS, timeout=30).status_code)
        target.check_stored()

    for result in schema.get_all_operations():
        operation = result.ok()
        # One that takes no input cannot be given a bad one.
        for mode in GenerationMode if operation.path_parameters else [GenerationMode.POSITIVE]:
            strategy = operation.as_strategy(generation_mode=mode)
            budget(25 if operation.body else 5)(given(strategy)(call))()
    assert statuses >= {200, 400, 404}
    await target.check()
