import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import clustered, ids

pytestmark = pytest.mark.both_stores

VECTORS, LABELS = clustered(500, spread=1)


@pytest.fixture(scope="module")
def live(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("rerank"), model="none") as live:
        live.client.index(
            {"id": str(n), "label": str(n % 230) if n % 9 else None, "metadata": {"n": n}, "vector": vector}
            for n, vector in enumerate(VECTORS)
        )
        yield live


def test_it_follows_a_chain_of_neighbours(live):
    angles = np.linspace(0, 1.2, 25)
    with live.client.using("chains") as client:
        for name, height in (("near", 0), ("far", 0.5)):
            points = [[np.cos(angle), np.sin(angle), height] for angle in angles]
            client.index({"id": f"{name}{n}", "label": name, "vector": point} for n, point in enumerate(points))
        plain, reranked = (client.search([1, 0, 0.02], 15, rerank=rerank).results for rerank in (False, True))
    assert {result.label for result in plain} == {"near", "far"}
    assert {result.label for result in reranked} == {"near"}


@settings(max_examples=12)
@given(
    st.integers(1, 99), st.integers(40, 210), st.booleans(), st.sampled_from([None, 0.0]), st.sampled_from([50, 450])
)
def test_pages_neither_repeat_nor_skip(live, seed, k, group, min_score, below):
    query = clustered(1, seed=seed)[0][0]
    options = {"group": group, "min_score": min_score, "filter": {"n": {"$lt": below}}}
    plain, whole = (live.client.search(query, 500, rerank=rerank, **options) for rerank in (False, True))
    pages = [live.client.search(query, k, offset=offset, rerank=True, **options) for offset in range(0, 500, k)]
    assert [each for page in pages for each in ids(page)] == ids(whole)
    groups = [sorted((group and each.label) or f"#{each.id}" for each in reply.results) for reply in (plain, whole)]
    assert groups[0] == groups[1]
    assert ids(whole)[:1] == ids(plain)[:1]
    cosines = [VECTORS[int(each)] @ query for each in ids(whole)]
    assert [result.score for result in whole.results] == pytest.approx(cosines, abs=1e-5)


def test_a_batch_gives_the_results_of_single_searches(live):
    queries = [
        {"terms": [{"vector": vector.tolist()}], "rerank": index % 2 == 0, "k": 30}
        for index, vector in enumerate(clustered(4, seed=5)[0])
    ]
    replies = live.http.post("/search/batch", json={"queries": queries}).json()["replies"]
    expected = [ids(live.client.search_query(query["terms"], 30, rerank=query["rerank"])) for query in queries]
    assert [[result["id"] for result in reply["results"]] for reply in replies] == expected


def test_facets_count_the_reranked_results(live):
    reply = live.client.search(clustered(1, seed=7)[0][0], 100, rerank=True, facets=["n"])
    assert {facet.value for facet in reply.facets["n"]} == {result.metadata["n"] for result in reply.results}


@pytest.mark.parametrize("count", [0, 1, 2, 30])
def test_few_or_identical_candidates(live, count):
    with live.client.using(f"same{count}") as client:
        client.index([{"id": "query", "vector": [1, 0]}, *({"id": str(n), "vector": [1, 0]} for n in range(count))])
        assert sorted(map(int, ids(client.search({"id": "query"}, 50, rerank=True)))) == list(range(count))
