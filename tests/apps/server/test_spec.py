"""Property-based tests with valid and invalid requests generated from the server's OpenAPI description."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tests.support.server import start_server

OPERATIONS = [
    ("POST", f"/{name}") for name in ("translate", "translate_file", "detect", "caption", "embed", "classify")
]
OPERATIONS += [("GET", path) for path in ("/languages", "/download_file/{name}", "/abilities", "/health")]
OPERATIONS += [("GET", path) for path in ("/frontend/settings", "/download_sizes", "/progress")]


@pytest.fixture(scope="module")
def server():
    with start_server() as client:
        yield client


@pytest.fixture(scope="module")
def schema(server):
    description = server.get("/openapi.json").json()
    assert {(method.upper(), path) for path, item in description["paths"].items() for method in item} == set(OPERATIONS)
    return schemathesis.openapi.from_dict(description)


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_responses_conform_to_openapi_description(server, schema, method, path):
    modes = schemathesis.GenerationMode if method == "POST" else [schemathesis.GenerationMode.POSITIVE]
    cases = st.one_of([schema[path][method].as_strategy(generation_mode=mode) for mode in modes])

    @settings(
        max_examples=20,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(case=cases, use_valid_languages=st.booleans())
    def check_case(case, use_valid_languages):
        if use_valid_languages and isinstance(case.body, dict) and "target" in case.body:  # pass language validation
            case.body |= {"source": "auto", "target": "de"}
        checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
        case.call_and_validate(base_url=server.url, checks=checks)

    check_case()
