"""A key's view of metadata, against a slow and obvious version on flattened paths."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens import Client, LikelensError
from likelens.service.access.fields import FieldPolicy
from likelens.store.tables import field_names
from tests.support import ids

KEYS = st.sampled_from(["a", "b", "ab", "a.b", "variants"])
VALUES = st.recursive(st.integers(0, 2), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner))
FIELDS = st.lists(st.sampled_from(["a", "b", "a.b", "ab.a"]), max_size=2)


def list_leaves(value, path=""):
    if isinstance(value, dict):
        return [leaf for key, inner in value.items() for leaf in list_leaves(inner, f"{path}{key}.")]
    return (
        [leaf for inner in value for leaf in list_leaves(inner, path)] if isinstance(value, list) else [(path, value)]
    )


def lies_under(path, fields):
    if any(path.startswith(f"{field}.") for field in fields):
        return True
    return path.startswith("variants.") and lies_under(path.removeprefix("variants."), fields)


@given(st.dictionaries(KEYS, VALUES), st.none() | FIELDS, FIELDS)
def test_a_projection_has_exactly_the_visible_leaves(metadata, allowed, private):
    policy, leaves = FieldPolicy(allowed, [name.upper() for name in private]), list_leaves(metadata)
    expected = [
        (path, value)
        for path, value in leaves
        if (allowed is None or lies_under(path, allowed)) and not lies_under(path, private)
    ]
    assert list_leaves(policy.project(metadata)) == expected
    assert [leaf for leaf in leaves if policy.is_visible(leaf[0][:-1])] == expected


def test_a_private_field_stays_unsearchable_once_the_list_of_field_names_is_full(serve):
    live = serve(model="none", api_key="admin")
    numbers = {f"n{index}": index for index in range(field_names.MAX_FIELD_NAMES)}
    live.client.index({"id": "a", "vector": [1, 0], "metadata": {"title": "mug"} | numbers})
    live.client.update("a", metadata={"notes": "secret", "late": 1})
    live.client.create(private_fields="notes")
    with Client(live.url, live.client.create_key("search").key) as client:
        assert [ids(client.search_text(text)) for text in ("mug", "secret")] == [["a"], []]
        assert ids(client.search_text("mug", filter={"late": 1})) == ["a"]


@pytest.mark.both_stores
def test_no_filter_reaches_a_private_field_by_another_name(serve):
    live = serve(model="none", api_key="admin", read_only_key="reads")
    variants = [{"size": "S", "color": "red"}, {"size": "M", "color": "blue"}]
    metadata = {"supplier name": "secret", "file": "https://files.test/secret", "variants": variants}
    live.client.index(
        {"id": "a", "vector": [1, 0], "metadata": metadata | {"size": ["S", "M"], "color": ["red", "blue"]}}
    )
    live.client.create(private_fields=["supplier name", "file", "variants"])
    with Client(live.url, "reads") as client:
        for field in ("metadata.$word", "metadata.$name", "metadata.supplier name", "file"):
            where = {field: {"$contains": "secret"}}
            assert [each.facets([], where).total for each in (live.client, client)] == [1, 0], field
        with pytest.raises(LikelensError, match="NUL"):
            client.facets([], {"file\0links": {"$contains": "secret"}})
        assert client.facets([], {"size": "S", "color": "blue"}).total == 1  # only `variants` says that none is both
