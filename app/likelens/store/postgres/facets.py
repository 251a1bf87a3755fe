"""Counts the values of fields among the items that pass a filter."""

import json

from likelens.filters import NAMES
from likelens.limits import MAX_REPLY_METADATA_BYTES
from likelens.store.postgres.candidates import passing_items
from likelens.store.postgres.conditions import build_facet_value, group_of
from likelens.store.postgres.connection import Connection
from likelens.store.postgres.field_values import Values
from likelens.store.postgres.indexes import SpaceState
from likelens.store.records import Count, Counting, Counts

ORDER = """2 DESC, jsonb_typeof(one) COLLATE "C", CASE WHEN jsonb_typeof(one) <> 'string' THEN one END,
    (one #>> '{}') COLLATE "C"
"""


def count_values(sql: Connection, state: SpaceState, request: Counting) -> Counts:
    """One statement, so that the filter is tested once however many fields there are."""
    values = Values(state.collection)
    # A name is counted as text, which is quicker than as JSON.
    columns = [
        f"items.{field}" if field in NAMES else build_facet_value(request.filter, field, values)
        for field in request.fields
    ]
    named = [f"{column} AS field_{place}" for place, column in enumerate(columns)]
    if request.group:
        named.append(f"{group_of(request.group, values)} AS owner")
    passing = f"SELECT {', '.join(named)} FROM {passing_items(sql, state, request.filter, values)}"
    total = f"SELECT -1, NULL, {'count(DISTINCT owner)' if request.group else 'count(*)'}, 0 FROM passing"
    parts = [total, *(f"({_most_common(request, place)})" for place in range(len(columns)))]
    rows = sql(f"WITH passing AS ({passing}) {' UNION ALL '.join(parts)} ORDER BY 1, 4", *values, replan=True)
    found: list[list[Count]] = [[] for _ in columns]
    for place, text, count, _ in rows[1:]:
        found[place].append(Count(json.loads(text, parse_float=_number), count))
    return Counts(rows[0][2], dict(zip(request.fields, found, strict=True)))


def _most_common(request: Counting, place: int) -> str:
    """Whole values are counted first, because taking each item's value apart as a list would cost far more."""
    if request.group:
        wholes = f"SELECT DISTINCT field_{place} AS whole, owner FROM passing"
    else:
        wholes = f"SELECT field_{place} AS whole, count(*) AS size FROM passing GROUP BY 1"
    select = f"""
        SELECT one::text AS value, {"count(DISTINCT owner)" if request.group else "sum(size)::bigint"}
        FROM ({wholes}) wholes, to_jsonb(whole) AS as_json, LATERAL (
            SELECT as_json AS one WHERE jsonb_typeof(as_json) <> 'array' UNION ALL
            SELECT DISTINCT jsonb_array_elements(as_json) WHERE jsonb_typeof(as_json) = 'array'
        ) elements
        WHERE jsonb_typeof(one) IN ('string', 'number', 'boolean')
        GROUP BY one ORDER BY {ORDER} LIMIT {request.limit}
    """
    # The caller refuses a reply that is too large, so twice that much need never be fetched.
    sized = f"SELECT {place}, *, sum(length(value)) OVER (ROWS UNBOUNDED PRECEDING) AS size FROM ({select}) counted"
    return f"SELECT * FROM ({sized}) sized WHERE size < {2 * MAX_REPLY_METADATA_BYTES}"


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number
