"""Conditions hold for one element of a list, and for one variant of a product."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from likelens.errors import InvalidInput
from likelens.limits import MAX_FACETS, MAX_FILTER_CONDITIONS
from tests.store.plain_model import facet, group_of, kind, passes
from tests.support import ids

pytestmark = pytest.mark.both_stores

VALUES = [0, 1, 2.5, True, "S", "M"]
TOP_LEVEL_FIELDS = ["size", "price", "brand"]
NESTED_FIELDS = ["variants.size", "variants.price", "variants.stores.city", "variants.stores.stock"]
REVIEW_FIELDS = ["shop.reviews.stars", "shop.reviews.author"]
scalars = st.sampled_from(VALUES)
tests = st.one_of(
    scalars,
    st.none(),
    st.dictionaries(st.sampled_from(["$gt", "$gte", "$lte"]), st.sampled_from([0, 1, 2, "N"]), min_size=1, max_size=2),
    st.fixed_dictionaries({"$in": st.lists(scalars, min_size=2, max_size=4)}, optional={"$gt": st.just(0)}),
    st.fixed_dictionaries({"$ne": scalars}),
    st.fixed_dictionaries({"$exists": st.booleans()}),
    st.fixed_dictionaries({"$prefix": st.just("")}, optional={"$lt": st.just("N")}),
)


def build_filters(fields):
    leaves = st.dictionaries(st.sampled_from(fields), tests, min_size=1, max_size=3)

    def extend(inner):
        lists = st.lists(inner, min_size=1, max_size=3)
        operators = st.one_of(
            st.fixed_dictionaries({name: operand})
            for name, operand in (("$and", lists), ("$or", lists), ("$not", inner))
        )
        return st.builds(dict.__or__, operators, st.just({}) | leaves)

    return st.recursive(leaves, extend, max_leaves=3)


filters = build_filters([*TOP_LEVEL_FIELDS, *NESTED_FIELDS, "label"]) | build_filters([*REVIEW_FIELDS, "brand"])


def generate_object(generator, keys):
    def generate_value():
        return generator.choice(VALUES) if generator.random() < 0.8 else generator.sample(VALUES, 2)

    return {key: generate_value() for key in keys if generator.random() < 0.85}


def generate_item(generator, number):
    variants = [generate_object(generator, ["size", "price"]) for _ in range(generator.randrange(4))]
    for variant in variants:
        variant["stores"] = [generate_object(generator, ["city", "stock"]) for _ in range(generator.randrange(3))]
    reviews = [generate_object(generator, ["stars", "author"]) for _ in range(generator.randrange(3))]
    metadata = {"variants": variants, "shop": {"reviews": reviews}, "brand": generator.choice(VALUES)}
    for key in ("size", "price"):
        values = [variant[key] for variant in variants if key in variant]
        merged = [each for value in values for each in (value if isinstance(value, list) else [value])]
        # As a feed stores it, with a value of the product's own, or edited.
        metadata[key] = generator.choice(
            [merged, merged, [*merged, generator.choice(VALUES)], generator.choice(VALUES)]
        )
    return {"id": f"item/{number}", "label": "SM"[number % 2], "metadata": metadata, "vector": [1, number]}


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("lists"), model="none") as live:
        yield live


@pytest.fixture(scope="module")
def catalogue(server):
    """Some columns are loaded before items are replaced and deleted, and the others afterwards."""
    generator, client = random.Random(0), server.client
    items = {item["id"]: item for item in (generate_item(generator, number) for number in range(120))}
    client.index(list(items.values()))
    client.page(filter={"size": 1, "variants.price": 1, "shop.reviews.stars": 1})
    for start in (40, 60):
        changed = [generate_item(generator, number) for number in range(start, start + 70)]
        assert not client.index(changed).failed
        items |= {item["id"]: item for item in changed}
    client.delete([items.pop(f"item/{number}")["id"] for number in (3, 50, 125)])
    return client, list(items.values())


def list_ids(client, where):
    return [item.id for item in client.page("0", 1000, where).items]


@settings(max_examples=120)
@given(where=filters)
def test_filters_agree_with_the_plain_model(catalogue, where):
    client, items = catalogue
    assert list_ids(client, where) == [item["id"] for item in items if passes(item, where)]


@settings(max_examples=20)
@given(where=st.none() | filters, group=st.sampled_from([False, True, "variants.size"]))
def test_facets_and_groups_agree_with_the_plain_model(catalogue, where, group):
    client, items = catalogue
    fields, passing = (
        [*TOP_LEVEL_FIELDS, *NESTED_FIELDS, *REVIEW_FIELDS],
        [item for item in items if passes(item, where)],
    )
    reply = client.facets(fields, where, group=group)
    assert reply.total == len({group_of(item, group) for item in passing})
    for field in fields:
        expected = [(kind(value), value, count) for value, count in facet(passing, field, group, where)]
        assert [(kind(each.value), each.value, each.count) for each in reply.facets[field]] == expected, field


@pytest.mark.parametrize("field", ["price", "variants.price", "variants.stores.city"])
def test_a_facet_s_count_is_the_result_of_adding_its_value_to_the_filter(catalogue, field):
    client, _ = catalogue
    where = {"size": "S", "variants.stores.stock": {"$gt": 0}}
    counts = client.facets([field], where).facets[field]
    assert counts == client.search([1, 0], filter=where, facets=[field]).facets[field] != []
    for each in counts:
        assert len(list_ids(client, {"$and": [where, {field: each.value}]})) == each.count


@pytest.fixture(scope="module")
def shirts(server):
    variants = {
        "shirt": [{"colour": "red", "size": "S", "stock": 0}, {"colour": "blue", "size": "M", "stock": 4}],
        "scarf": [{"colour": "red", "size": "M", "stock": 2}],
        "cap": [{"colour": "green", "size": "L", "stock": 1}],
    }
    prices = {"shirt": [10, 12, 40], "scarf": 25, "cap": [5, 30]}
    with server.client.using("shirts") as client:
        client.index(
            {"id": name, "vector": [1, 0], "metadata": {"variants": variants[name], "price": prices[name]}}
            for name in variants
        )
        yield client


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"price": {"$gte": 20, "$lte": 30}}, ["scarf", "cap"]),
        ({"$and": [{"price": {"$gte": 20}}, {"price": {"$lte": 30}}]}, ["scarf", "cap"]),
        ({"price": {"$not": {"$gte": 20, "$lte": 30}}}, ["shirt"]),
        ({"variants.colour": "red"}, ["shirt", "scarf"]),
        ({"variants.colour": {"$ne": "red"}}, ["cap"]),
        ({"variants.stock": {"$exists": True, "$gt": 1}}, ["shirt", "scarf"]),
        ({"variants.colour": "red", "variants.size": "M"}, ["scarf"]),
        ({"$and": [{"variants.colour": "red"}, {"variants.stock": {"$gt": 0}}]}, ["scarf"]),
        ({"$and": [{"variants.size": "S"}, {"variants.size": "M"}]}, ["shirt"]),
        ({"variants.size": "S", "$or": [{"variants.stock": 4}, {"variants.colour": {"$contains": "green"}}]}, []),
        ({"variants.size": "S", "$or": [{"variants.stock": 4}, {"id": "shirt"}]}, ["shirt"]),
    ],
)
def test_conditions_hold_for_one_element(shirts, where, expected):
    assert list_ids(shirts, where) == expected


def test_a_path_through_a_list_counts_and_groups(shirts):
    counts = shirts.facets(["variants.colour"]).facets["variants.colour"]
    assert [(each.value, each.count) for each in counts] == [("red", 2), ("blue", 1), ("green", 1)]
    assert ids(shirts.search([1, 0], group="variants.colour")) == ["shirt", "scarf", "cap"]


def test_the_largest_filter_combines_with_the_most_facets(shirts):
    sizes = [{"variants.size": {"$in": ["S", f"other-{number}"]}} for number in range(MAX_FILTER_CONDITIONS - 1)]
    fields = ["variants.colour", *(f"variants.absent-{number}" for number in range(MAX_FACETS - 1))]
    reply = shirts.facets(fields, {"price": 10, "$or": sizes})
    assert [(each.value, each.count) for each in reply.facets["variants.colour"]] == [("red", 1)]


def test_a_filter_whose_cost_multiplies_with_nesting_is_refused(shirts):
    where = {"a.x": 1}
    for _ in range(7):
        where = {"a.x": 1, "b.x": 1, "$or": [{"a.y": 1}, {"b.y": 1}, {"$not": where}]}
    with pytest.raises(InvalidInput, match="too complex"):
        list_ids(shirts, where)
