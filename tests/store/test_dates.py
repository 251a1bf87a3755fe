"""A date in a filter means the whole day, and times compare across zones."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from likelens.errors import InvalidInput
from likelens.limits import MAX_FILTER_CONDITIONS, MAX_FILTER_VALUES
from tests.store.plain_model import passes

pytestmark = pytest.mark.both_stores
DAY = "2023-06-03"
ON_THE_DAY = [DAY, f"{DAY}T00:00:00", f"{DAY}T12:00:00Z", f"{DAY} 13:05", f"{DAY}T23:59:59.999-07:00"]
BEFORE, AFTER = ["2023-06-02", "2023-06-02T23:59:59Z"], ["2023-06-04", "2023-06-04T00:00:00"]
LOOKALIKES = [
    f"{DAY}-final",
    f"{DAY}T12:00:00.jpg",
    f"{DAY} Trip",
    f"{DAY}1",
    "2023-06",
    "2023-13-45",
    "2023-13-45T12:00",
]
NOON_UTC = [f"{DAY}T12:00:00Z", f"{DAY}T14:00+0200", f"{DAY} 06:30:00,0000009-05:30", "2023-06-04T02:00+14"]
EDGE_CASES = ["2023-06-02T23:30-15:59", "2023-02-29T12:00Z", "2024-02-29T12:00Z", f"{DAY}T12:00+16:00"]
EDGE_CASES += ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "0000-01-01T00:00Z", f"{DAY}T29:00Z"]
TEXTS = [*ON_THE_DAY, *BEFORE, *AFTER, *LOOKALIKES, *NOON_UTC[1:], *EDGE_CASES]
ITEMS = [{"id": text, "label": text, "metadata": {"taken": text}} for text in TEXTS] + [
    {"id": f"other/{number}", "metadata": {"taken": value}}
    for number, value in enumerate([20230603, True, {DAY: DAY}, [], *map(list, combinations(TEXTS[::2], 2))])
]
operands = st.sampled_from([*TEXTS, 20230603])
tests = st.dictionaries(
    st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), operands, min_size=1, max_size=2
) | st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(operands, max_size=40), min_size=1, max_size=1)


@pytest.fixture(scope="module")
def client(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("dates"), model="none") as live:
        live.client.index(item | {"vector": [1, number]} for number, item in enumerate(ITEMS))
        yield live.client


def found(client, where):
    return {result.id for result in client.search([1, 0], len(ITEMS), filter=where).results}


@settings(max_examples=150)
@given(field=st.sampled_from(["taken", "taken", "id", "label"]), test=tests, negated=st.booleans())
def test_dates_filter_as_in_the_plain_model(client, field, test, negated):
    where = {field: {"$not": test} if negated else test}
    assert found(client, where) == {item["id"] for item in ITEMS if passes(item, where)}


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (DAY, ON_THE_DAY),
        ({"$ne": DAY}, BEFORE + AFTER),
        ({"$lte": DAY}, BEFORE + ON_THE_DAY),
        ({"$gt": DAY}, AFTER),
        ({"$gte": f"{DAY}T00:00:00", "$lt": "2023-06-04T00:00:00"}, ON_THE_DAY),
    ],
)
def test_a_date_is_the_whole_day(client, test, expected):
    assert found(client, {"taken": test}) & {*BEFORE, *ON_THE_DAY, *AFTER} == set(expected)


@pytest.mark.parametrize("noon", NOON_UTC)
def test_times_with_zones_compare_as_instants(client, noon):
    assert found(client, {"taken": noon}) & set(TEXTS) - {DAY, "2023-06-04"} == set(NOON_UTC)
    assert found(client, {"taken": {"$gt": noon}}).isdisjoint(NOON_UTC)
    assert found(client, {"taken": {"$gte": "2023-06-03T13:59+02:00", "$lte": noon}}) >= set(NOON_UTC)


def test_what_only_looks_like_a_date_is_text(client):
    assert not found(client, {"taken": {"$in": [DAY, "2023-06-02"]}}) & set(LOOKALIKES)
    assert found(client, {"id": DAY}) == found(client, {"label": DAY}) == {DAY}


def test_a_time_that_is_stored_later_is_found_by_the_same_filter(client):
    with client.using("growing") as growing:
        for count, time in enumerate(ON_THE_DAY, 1):
            growing.index({"id": time, "vector": [1, count], "metadata": {"exif": {"taken": time}}})
            assert found(growing, {"exif.taken": {"$lte": DAY}}) == set(ON_THE_DAY[:count])
            assert found(growing, {"exif.taken": {"$gt": DAY}}) == set()


def test_a_date_counts_once_toward_the_limits(client):
    on_the_day = found(client, {"taken": DAY})
    assert found(client, {"$or": [{"taken": DAY}] * MAX_FILTER_CONDITIONS}) == on_the_day
    assert found(client, {"taken": {"$in": [DAY] * MAX_FILTER_VALUES}}) == on_the_day
    with pytest.raises(InvalidInput, match="values"):
        found(client, {"taken": {"$in": [DAY] * (MAX_FILTER_VALUES + 1)}})
