"""The same random data and filters go to both stores."""

import random
from contextlib import ExitStack

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import clustered, ids

HOSTILE = "x'); DROP TABLE items; -- ? $1 %s \\ \" {,} VALUE"
NUMBERS = [0, -0.0, 1, 1.0, 0.1, 1e-7, -3, 2**53 + 1, 2**60, 2**60 + 1, 2.0**60, -(2.0**70), 10**300, 1e300]
TEXTS = ["", "1", "1e+30", "true", "null", "a", "B", "a b", "a_", "a%", "é", "e\u0301", "z", "\uffff", "😀", HOSTILE]
SCALARS = [*NUMBERS, *TEXTS, True, False]
KEYS = ["a", "b", "variants", "0", "a.b", "id", "metadata", "", HOSTILE]
FIELDS = [*KEYS, "label", "a.a", "a.0", "b.a.b", "metadata.id", "metadata.a", "a.", "a." * 40]
FIELDS += ["variants.a", "variants.b", "variants.a.a", "variants.a.b", f"a.{HOSTILE}", f"a.{HOSTILE}.a"]

scalars = st.sampled_from(SCALARS)
tests = st.one_of(
    scalars,
    st.none(),
    st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), st.sampled_from(NUMBERS + TEXTS), min_size=1),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(scalars, max_size=4), min_size=1),
    st.builds(lambda some: {"$in": [*some, *range(100, 140)]}, st.lists(scalars, max_size=4)),
    st.fixed_dictionaries({"$ne": scalars}),
    st.fixed_dictionaries({"$exists": st.booleans()}),
    st.fixed_dictionaries({"$prefix": st.sampled_from(TEXTS)}),
)
filters = st.recursive(
    st.dictionaries(st.sampled_from(FIELDS), tests, min_size=1, max_size=2),
    lambda inner: (
        st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1)
        | st.fixed_dictionaries({"$not": inner})
    ),
    max_leaves=3,
)


def random_value(choice, depth):
    shape = choice.random()
    if shape < 0.45 or depth == 3:
        return choice.choice([*SCALARS, None])
    if shape < 0.8:
        return [random_value(choice, depth + 1) for _ in range(choice.randrange(4))]
    return {key: random_value(choice, depth + 1) for key in choice.sample(KEYS, 4)}


@pytest.fixture(scope="module")
def clients(live_server, postgres, tmp_path_factory):
    choice = random.Random(0)
    long_text = "".join(chr(choice.randrange(0x10000, 0x20000)) for _ in range(2048))  # too long for a B-tree
    vectors = clustered(500)[0]
    items = [
        {
            "id": f"{choice.choice(TEXTS)}{number}",
            "label": choice.choice([*TEXTS[1:], None]),
            "metadata": {key: random_value(choice, 1) for key in choice.sample(KEYS, 6)},
            "vector": vectors[number % 450],
        }
        for number in range(500)
    ]
    items.append({"id": long_text, "label": long_text, "source": long_text, "vector": vectors[-1]})
    with ExitStack() as stack:
        both = [
            stack.enter_context(live_server(tmp_path_factory.mktemp("same"), model="none", database_url=url)).client
            for url in (None, postgres.new_database())
        ]
        for client in both:
            assert client.index(items).indexed == 501
        yield both


@settings(max_examples=300)
@given(where=filters)
@example(where={"a": 2**60})
@example(where={"a": {"$gt": 2.0**60}})
@example(where={"b": {"$lt": 1e300}})
def test_a_filter_lists_the_same_items(clients, where):
    embedded, postgres = (client.page("0", 1000, where).model_dump_json() for client in clients)
    assert postgres == embedded


@settings(max_examples=60)
@given(where=st.none() | filters, group=st.sampled_from([False, "a.a", "variants.a"]))
def test_facets_have_the_same_counts(clients, where, group):
    fields = ["a", "a.b", "variants.a", "variants.a.a", f"a.{HOSTILE}"]
    embedded, postgres = (client.facets(fields, where, group=group) for client in clients)
    assert postgres == embedded


@settings(max_examples=100)
@given(where=st.none() | filters, seed=st.integers(1, 99), offset=st.sampled_from([0, 7]), group=st.booleans())
def test_a_search_gives_the_same_results(clients, where, seed, offset, group):
    query = clustered(1, seed=seed)[0][0]
    embedded, postgres = (client.search(query, filter=where, offset=offset, group=group) for client in clients)
    assert ids(postgres) == ids(embedded)
    assert [each.score for each in postgres.results] == pytest.approx(
        [each.score for each in embedded.results], abs=1e-6
    )
