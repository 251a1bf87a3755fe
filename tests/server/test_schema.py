import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from likelens.errors import InvalidInput
from likelens.service.embedding import recipes
from tests.support import picture

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 12))


@pytest.fixture(scope="module")
def fuzzed(live_server, tmp_path_factory):
    """Generated URLs and model names must lead nowhere, so fetching and downloading are cut off."""

    def refuse(*_):
        raise InvalidInput("offline", "This test has no network.")

    with live_server(tmp_path_factory.mktemp("fuzzed") / "data") as live, pytest.MonkeyPatch.context() as patch:
        live.client.index({"id": f"{seed}", "label": f"{seed % 3}", "image": picture(seed)} for seed in range(12))
        model = recipes.resolve(live.client.info().model)
        patch.setattr(recipes, "resolve", lambda name: model if name == model.source else refuse())
        patch.setattr(live.service.loader.fetcher, "fetch", refuse)
        yield live


def test_no_request_gives_a_server_error(fuzzed):
    api = schemathesis.openapi.from_url(f"{fuzzed.url}/openapi.json")
    operations = [result.ok() for result in api.get_all_operations()]
    assert len(operations) > 25
    for operation in sorted(operations, key=lambda each: each.method.upper() == "DELETE"):

        @given(
            st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)),
            st.booleans(),
        )
        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        def holds(case, on_stocked_collection):
            if on_stocked_collection and isinstance(case.query, dict):
                case.query.pop("collection", None)
            case.call_and_validate(checks=[not_a_server_error, response_schema_conformance], timeout=120)

        holds()


def test_the_api_docs_have_examples_and_load_nothing_from_elsewhere(fuzzed):
    page = fuzzed.http.get("/docs").text
    assert not re.search(r"https?://", page)
    assert all(fuzzed.http.get(url).is_success for url in re.findall(r'(?:src|href)="(.*?)"', page))
    schemas = fuzzed.http.get("/openapi.json").json()["components"]["schemas"]
    assert all(schemas[name]["examples"] for name in ("IndexRequest", "TextSearch", "QuerySearch", "EmbedRequest"))
