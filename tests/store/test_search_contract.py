"""Every index type against a plain model, with random data, changes and filters."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from likelens.common.pipelines import batched
from tests.store.plain_model import facet, group_of, kind, passes, ranking
from tests.support import clustered, ids

pytestmark = pytest.mark.both_stores

KINDS = ["flat", "ivf", "hnsw", pytest.param("ivfpq", marks=pytest.mark.embedded_only)]  # PostgreSQL makes that ivf
VALUES = [0, 1, 1.0, 2.5, -3, 40, 2**60, 2**60 + 1, True, False, "", "1", "red", "Red", "rose", "é", "2024-05-01"]
VALUES += ["2024-05-01T12:00:00", "2024-05-01-final"]
scalars = st.sampled_from(VALUES)
ordered = scalars.filter(lambda value: not isinstance(value, bool))
tests = st.one_of(
    scalars,
    st.none(),
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), scalars, min_size=1),
    st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), ordered, min_size=1, max_size=2),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(scalars, max_size=3), min_size=1),
    st.fixed_dictionaries({"$exists": st.booleans()}),
    st.fixed_dictionaries({"$prefix": st.sampled_from(["", "r", "ro", "2024"])}),
)
leaves = st.one_of(
    st.dictionaries(
        st.sampled_from(["mixed", "tags", "absent"]),
        tests | st.fixed_dictionaries({"$not": tests}),
        min_size=1,
        max_size=2,
    ),
    st.builds(lambda n: {"number": {"$lt": n}}, st.sampled_from([1, 2, 30, 300, 1000])),
    st.builds(lambda n: {"label": f"label-{n}"}, st.integers(0, 19)),
    st.builds(lambda n: {"id": f"item/{n}"}, st.integers(0, 2500)),
    st.builds(lambda n: {"id": {"$prefix": f"item/{n}"}}, st.integers(0, 30)),
)
filters = st.recursive(
    leaves,
    lambda inner: (
        st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1)
        | st.fixed_dictionaries({"$not": inner})
    ),
    max_leaves=4,
)


def random_items(numbers, seed):
    choice = random.Random(seed)
    vectors, centres = clustered(len(numbers), seed=seed)
    for number, vector, centre in zip(numbers, vectors, centres, strict=True):
        metadata = {
            "number": number,
            "mixed": choice.choice([*VALUES, {"a": 1}]),
            "tags": choice.sample(VALUES, choice.randrange(3)),
        }
        if choice.random() < 0.2:
            del metadata["mixed"]
        label = f"label-{centre}" if choice.random() < 0.97 else None
        yield {"id": f"item/{number}", "label": label, "metadata": metadata, "vector": vector}


def in_use(index, store):
    return "ivf" if (index, store) == ("ivfpq", "postgres") else index


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("contract") / "data", model="none") as live:
        yield live


@pytest.fixture(scope="module", params=KINDS)
def catalogue(request, server, store):
    """A collection that has been changed in every way since its index was built, and its plain twin."""
    with server.client.using(request.param) as client:
        model = {}

        def upsert(items):
            for batch in batched(items, 1000):  # the client would send two at once, and either could arrive first
                assert not client.index(batch).failed
            for item in items:
                model[item["id"]] = item | {"metadata": model.get(item["id"], item)["metadata"] | item["metadata"]}

        client.create(index=request.param)
        upsert(list(random_items(range(2000), seed=1)))
        client.wait_until_idle()
        assert client.info().index_in_use == in_use(request.param, store)
        client.page(filter={"mixed": 1, "tags": 1, "label": "x"})  # so that these columns must follow the changes
        upsert(list(random_items(range(1900, 2200), seed=2)))
        doomed = {"number": {"$gte": 100, "$lt": 200}}
        gone = [key for key, item in model.items() if passes(item, doomed)] + ["item/0", "item/2100"]
        assert client.delete(filter=doomed) + client.delete(["item/0", "item/2100", "never"]) == len(gone)
        for key in gone:
            del model[key]
        for item in random_items(range(300, 330), seed=3):
            client.update(item["id"], label=item["label"], metadata=item["metadata"])
            model[item["id"]] |= {"label": item["label"], "metadata": model[item["id"]]["metadata"] | item["metadata"]}
        client.wait_until_idle()
        yield client, model


@settings(max_examples=80)
@given(
    where=st.none() | filters,
    seed=st.integers(10, 99),
    k=st.sampled_from([1, 10, 150]),
    group=st.booleans(),
    exact=st.booleans(),
)
def test_a_search_fills_k_with_true_scores_of_items_that_match(catalogue, where, seed, k, group, exact):
    client, model = catalogue
    query = clustered(1, seed=seed)[0][0]
    expected = ranking(model.values(), query, where, group)
    results = client.search(query, k, filter=where, group=group, exact=exact).results

    assert len({result.id for result in results}) == len(results) == min(k, len(expected))
    scores = [result.score for result in results]
    assert scores == sorted(scores, reverse=True)
    for result in results:
        item = model[result.id]
        assert passes(item, where)
        assert (result.label, result.metadata) == (item["label"], item["metadata"])
        assert result.score == pytest.approx(item["vector"] @ query, abs=1e-5)
    if group:
        labels = [result.label for result in results if result.label]
        assert len(set(labels)) == len(labels)
    if exact or client.collection == "flat":
        assert scores == pytest.approx([score for score, _ in expected[:k]], abs=1e-5)


@settings(max_examples=8)
@given(where=st.none() | filters, size=st.sampled_from([37, 200]), group=st.booleans())
def test_pages_neither_repeat_nor_skip(catalogue, where, size, group):
    client, model = catalogue
    query = clustered(1, seed=7)[0][0]
    seen = []
    while page := client.search(query, size, offset=len(seen), filter=where, group=group).results:
        seen += [(result.label if group else None) or result.id for result in page]
    expected = [
        (item["label"] if group else None) or item["id"] for _, item in ranking(model.values(), query, where, group)
    ]
    assert sorted(seen) == sorted(expected)


@settings(max_examples=25)
@given(where=filters, size=st.sampled_from([90, 700]))
def test_a_filtered_listing_has_every_match_once_in_order_of_arrival(catalogue, where, size):
    client, model = catalogue
    listed, after = [], "0"
    while after:
        page = client.page(after, size, where)
        listed, after = listed + [item.id for item in page.items], page.next
    assert listed == [key for key, item in model.items() if passes(item, where)]


@settings(max_examples=10)
@given(where=st.none() | filters)
def test_reranking_s_deep_first_round_finds_the_nearest(catalogue, where):
    client, model = catalogue
    query = clustered(1, seed=9)[0][0]
    expected = {item["id"] for _, item in ranking(model.values(), query, where)[:200]}
    found = ids(client.search(query, 200, filter=where, rerank=True))
    assert len(set(found)) == len(expected)
    assert len(expected.intersection(found)) >= 0.9 * len(expected)


def test_min_score_cuts_the_list(catalogue):
    client, model = catalogue
    query = clustered(1, seed=8)[0][0]
    expected = ranking(model.values(), query)
    bar = (expected[24][0] + expected[25][0]) / 2
    assert ids(client.search(query, 100, min_score=bar, exact=True)) == [item["id"] for _, item in expected[:25]]
    assert min(result.score for result in client.search(query, 100, min_score=bar).results) >= bar


def recall(client, items, where=None):
    queries = clustered(100, seed=5)[0]
    vectors = np.array([item["vector"] for item in items if passes(item, where)])
    bars = np.sort(queries @ vectors.T)[:, -10] - 1e-6
    found = [[result.score for result in client.search(query, filter=where).results] for query in queries]
    return np.mean(np.array(found) >= bars[:, None])


def test_reported_recall_meets_the_target_and_agrees_with_our_own_measurement(catalogue, store):
    client, model = catalogue
    reported = client.evaluate().index
    measured = recall(client, model.values())
    assert reported.type == in_use(client.collection, store)
    assert measured >= 0.98
    assert reported.recall.image == pytest.approx(measured, abs=0.02)
    assert reported.recall.filtered >= 0.95
    assert reported.recall.text is None


def test_a_filter_whose_items_lie_far_from_the_query_keeps_recall(catalogue):
    client, model = catalogue
    assert recall(client, model.values(), {"label": {"$in": [f"label-{n}" for n in range(5)]}}) >= 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_items_that_share_one_vector_are_all_found_and_harm_no_other_search(server, store, kind):
    placeholder = clustered(1, seed=4)[0][0]
    others = list(random_items(range(3000), seed=1))
    twins = [
        {"id": f"twin/{number}", "vector": placeholder, "metadata": {"number": -number - 1}} for number in range(5000)
    ]
    with server.client.using(f"twins-{kind}") as client:
        client.create(index=kind)
        client.index(others[:1500] + twins + others[1500:])
        client.wait_until_idle()
        assert client.info().index_in_use == in_use(kind, store)
        paged = [
            each for offset in range(0, 5000, 1000) for each in ids(client.search(placeholder, 1000, offset=offset))
        ]
        assert sorted(paged) == sorted(twin["id"] for twin in twins)
        assert ids(client.search(placeholder, filter={"number": -4321})) == ["twin/4320"]
        assert recall(client, others + twins) >= 0.98
        client.delete(filter={"number": {"$lt": 0, "$gt": -600}})
        assert all(result.metadata["number"] <= -600 for result in client.search(placeholder, 1000).results)


groups = st.sampled_from([False, True, "mixed", "tags", "absent", "id"])


@given(where=st.none() | filters, group=groups, limit=st.sampled_from([1, 4, 1000]))
def test_facets_count_as_the_plain_model_does(catalogue, where, group, limit):
    client, model = catalogue
    fields, passing = (
        ["mixed", "tags", "label", "number", "absent"],
        [each for each in model.values() if passes(each, where)],
    )
    reply = client.facets(fields, where, group=group, limit=limit)
    assert reply.total == len({group_of(item, group) for item in passing})
    for field in fields:
        expected = [(kind(value), value, count) for value, count in facet(passing, field, group)[:limit]]
        assert [(kind(each.value), each.value, each.count) for each in reply.facets[field]] == expected


@settings(max_examples=25)
@given(where=st.none() | filters, group=groups, rerank=st.booleans())
def test_any_field_groups_results_and_their_facets(catalogue, where, group, rerank):
    client, model = catalogue
    query = clustered(1, seed=5)[0][0]
    best = [item for _, item in ranking(model.values(), query, where, group)]
    reply = client.search(query, 30, filter=where, group=group, exact=True, facets=["label"])
    assert ids(reply) == [item["id"] for item in best[:30]]
    assert reply.total == len(best[:100])
    assert [(each.value, each.count) for each in reply.facets["label"]] == facet(best[:100], "label")
    pages = [client.search(query, 40, offset=40 * n, filter=where, group=group, rerank=rerank) for n in range(3)]
    found = [group_of(model[each], group) for page in pages for each in ids(page)]
    assert len(set(found)) == len(found) == len(best[:120])
