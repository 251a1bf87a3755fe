"""The statements that find a space's items: all that pass a filter, or the best of them for a query."""

from collections.abc import Sequence
from typing import NamedTuple

from likelens.filters import Filter
from likelens.store.postgres.conditions import as_sql, group_of
from likelens.store.postgres.connection import Connection
from likelens.store.postgres.field_values import Values
from likelens.store.postgres.indexes import Index, SpaceState
from likelens.store.records import Query
from likelens.store.tables.sql import UNINDEXED_SPACE, pack

# This keeps a subquery apart, which fixes the order of a join. The planner misjudges filters on JSON by far.
FENCE = "OFFSET 0"


class Candidate(NamedTuple):
    score: float
    item: int
    group: str | int
    passed: int  # how many items passed the filter, of those that were looked at


def matching_keys(sql: Connection, state: SpaceState, where: Filter | None, after: int, limit: int) -> list[int]:
    values = Values(state.collection)
    rows = f"{_passing(state, where, values)} AND items.key > {values.mark(after, 'bigint')}"
    return [key for (key,) in sql(f"SELECT items.key FROM {rows} ORDER BY 1 LIMIT {limit}", *values, replan=True)]


def passing_items(sql: Connection, state: SpaceState, where: Filter | None, values: Values) -> str:
    """What follows FROM, for a statement that needs no vectors."""
    has_every_item = sql("SELECT 1 FROM collections WHERE key = ? AND count = ?", state.collection, state.count)
    return f"items WHERE {_in_collection(state, where, values)}" if has_every_item else _passing(state, where, values)


def count_with_words(sql: Connection, collection: int, tests: Sequence[Filter], most: int) -> list[int]:
    values = Values(collection)
    counts = (
        f"(SELECT count(*) FROM (SELECT FROM items WHERE {as_sql(test, values)} LIMIT {most}) few)" for test in tests
    )
    return list(sql(f"SELECT {', '.join(counts)}", *values)[0])


def keys_if_few(sql: Connection, state: SpaceState, where: Filter, few: int) -> list[int] | None:
    values = Values(state.collection)
    select = f"SELECT key FROM items WHERE {_in_collection(state, where, values)} LIMIT {few + 1}"
    keys = [key for (key,) in sql(select, *values, replan=True)]
    return keys if len(keys) <= few else None


def best_of_all(sql: Connection, state: SpaceState, query: Query, among: list[int] | None = None) -> list[Candidate]:
    """Score every item that passes the filter, or only those `among` the given keys."""
    values = _with_vector(state, query)
    if among is not None:
        rows = f"""
            unnest({values.mark(among, "bigint[]")}) chosen (item) {_with_items(query, "chosen.item")},
            {_vector_of(state, "chosen.item")} WHERE {as_sql(query.filter, values)}
        """
    elif query.filter or query.group:
        rows = _passing(state, query.filter, values)
    else:
        rows = f"vectors WHERE space = {state.key}"
    return _best(sql, state, rows, values, query, passed="0")


def best_of_nearest(sql: Connection, state: SpaceState, index: Index, query: Query, depth: int) -> list[Candidate]:
    """Score only the items that have one of the `depth` vectors which the index finds."""
    values = _with_vector(state, query)
    rows = f"""
        ({index.nearest("$1", depth)}) nearest,
        LATERAL (SELECT item, seq, vector FROM vectors WHERE digest = nearest.digest {FENCE}) vectors
        {_with_items(query, "vectors.item")} WHERE {as_sql(query.filter, values)}
    """
    return _best(sql, state, rows, values, query, passed="count(*) OVER ()")


def _passing(state: SpaceState, where: Filter | None, values: Values) -> str:
    return f"items, {_vector_of(state, 'items.key')} WHERE {_in_collection(state, where, values)}"


def _in_collection(state: SpaceState, where: Filter | None, values: Values) -> str:
    return f"collection = {state.collection} AND {as_sql(where, values)}"


def _vector_of(state: SpaceState, key: str) -> str:
    select = f"SELECT item, seq, vector FROM vectors WHERE item = {key} AND {UNINDEXED_SPACE} = {state.key}"
    return f"LATERAL ({select} {FENCE}) vectors"


def _with_items(query: Query, key: str) -> str:
    needed = query.filter or query.group
    return (
        f", LATERAL (SELECT key, id, label, fields, words FROM items WHERE key = {key} {FENCE}) items" if needed else ""
    )


def _with_vector(state: SpaceState, query: Query) -> Values:
    return Values(state.collection, pack(query.vector)) if len(query.vector) else Values(state.collection)


def _best(sql: Connection, state: SpaceState, rows: str, values: Values, query: Query, passed: str) -> list[Candidate]:
    """The candidates up to the end of the query's page, by true score and then by arrival."""
    owner = group_of(query.group, values) if query.group else "vectors.item"
    distance = "vector <#> $1" if len(query.vector) else "0::float"
    scored = f"SELECT vectors.item, seq, {owner} AS owner, {distance} AS distance FROM {rows} {FENCE}"
    found = f"SELECT *, {passed} AS passed FROM ({scored}) scored"
    if query.group or state.best_per_item:
        found = f"SELECT DISTINCT ON (owner) * FROM ({found}) found ORDER BY owner, distance, seq"
    select = f"SELECT -distance, item, owner, passed FROM ({found}) found ORDER BY distance, seq"
    best = sql(f"{select} LIMIT {query.offset + query.k}", *values, replan=bool(query.filter))
    return [Candidate(*row) for row in best]
