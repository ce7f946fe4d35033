"""Requests made up from the OpenAPI document, sound and unsound, against a real server."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import response_schema_conformance
from support.serving import ok, program

# So that made-up requests also get past "not found".
KNOWN = {"id": "known", "key": "k", "repo": "shop"}
CHECKS = [schemathesis.checks.not_a_server_error, response_schema_conformance]


@pytest.fixture(scope="module")
def schema(api):
    source = program('return ctx.call("echo", {"value": 1})', name="known")
    ok(api.post("/v1/workflows", json={"program": source}))
    return schemathesis.openapi.from_dict(ok(api.get("/v1/openapi.json")))


def test_the_document_is_valid(schema):
    schema.validate()


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_no_request_causes_a_server_error(served, api, schema, mode):
    for operation in schema.get_all_operations():
        ok(api.post("/v1/runs", json={"program": "known", "id": "known", "wait": 20}))
        operation = operation.ok()
        if mode.is_positive or list(operation.iter_parameters()) or operation.body:
            try_out(served, api, operation, mode)


def try_out(served, api, operation, mode):
    @settings(
        max_examples=8,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode), st.booleans())
    def attempt(case, known):
        if known:
            names = {**KNOWN, "name": "Counter" if "entities" in case.path else "known"}
            case.path_parameters = {key: names.get(key, "x") for key in case.path_parameters}
        headers = {"Authorization": api.headers["Authorization"]}
        case.call_and_validate(served.url, headers=headers, checks=CHECKS)

    attempt()
