"""SQL for a field's value as JSON, by the rules of `common.field_paths`. Field names go as parameters."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from likelens.common.field_paths import VARIANTS, KeyPath, count_shared_keys, split_field
from likelens.filters import NAMES
from likelens.limits import MAX_NESTING
from likelens.store.tables.sql import to_json

DEEPEST_PATH = 2 * MAX_NESTING  # no metadata is nested deeper
SCALAR_TYPES = "('string', 'number', 'boolean')"


class Values(list[Any]):
    """The values of a statement that is being put together, for one collection."""

    def __init__(self, collection: int, *first: Any) -> None:
        super().__init__(first)
        self.collection = collection
        self.tests: dict[int, str] = {}  # SQL by the `id` of its condition, which each list and facet may repeat
        self._marks: dict[tuple[Any, str], str] = {}

    def mark(self, value: Any, kind: str) -> str:
        """Equal values share a parameter, of which a statement may have only 65,535."""
        key = (tuple(value) if isinstance(value, list) else value, kind)
        if key not in self._marks:
            self.append(value)
            self._marks[key] = f"${len(self)}::{kind}"
        return self._marks[key]


def value_of(field: str, values: Values) -> str:
    """The whole item's value."""
    if field in NAMES:
        return f"to_jsonb(items.{field})"
    return _build_value(field, "items.fields", split_field(field) if "." in field else (), values)


def unnest_value(value: str) -> str:
    """A set-returning call: the elements of a list, or any other value itself."""
    return f"jsonb_path_query({value}, 'lax $[*]')"


class ElementRows:
    """A subquery of an item, with a row for each element at a key path."""

    def __init__(self, list_path: KeyPath, values: Values) -> None:
        self._list_path, self._values = list_path, values
        self._root = f"(items.fields -> {values.mark(list_path[0], 'text')})"
        self._variant_fields: dict[str, int] = {}

    def build_guard(self, fields: Sequence[str], minimum: int) -> str:
        """A quick test that the item has the list, and that `minimum` of `fields` may differ between its rows."""
        types = "'array', 'object'" if self._list_path[1:] else "'array'"
        flags = " + ".join(map(self._build_flag, fields))
        return f"jsonb_typeof({self._root}) IN ({types}) AND {flags} >= {minimum}"

    def build_value(self, field: str) -> str:
        """The field's value in the current row."""
        if depth := count_shared_keys(field, self._list_path):
            return _build_value(field, f"element_{depth}", split_field(field)[depth:], self._values)
        if self._list_path[0] != VARIANTS:
            return value_of(field, self._values)
        index = self._variant_fields.setdefault(field, len(self._variant_fields))
        own = _select_scalars(f"element_1 -> key_{index}", "'lax $[*]'", self._values)
        return f"(CASE WHEN is_split_{index} THEN nullif({own} || shared_{index}, '[]') ELSE top_{index} END)"

    def build_from(self) -> str:
        """What follows FROM. Call it after every `build_value`."""
        joins = f"{self._build_variant_columns()} LEFT JOIN LATERAL {unnest_value('root')} element_1 ON true"
        for depth, key in enumerate(self._list_path[1:], 1):
            child = unnest_value(f"element_{depth} -> {self._values.mark(key, 'text')}")
            joins += f" LEFT JOIN LATERAL {child} element_{depth + 1} ON true"
        return joins

    def _build_flag(self, field: str) -> str:
        if count_shared_keys(field, self._list_path):
            return "1"
        if self._list_path[0] != VARIANTS:
            return "0"
        json_path = _mark_json_path((field.removeprefix("metadata."),), self._values)
        return f"jsonb_path_exists({self._root}, {json_path})::int"

    def _build_variant_columns(self) -> str:
        """What is the same in all rows. Each `OFFSET 0` keeps it from being computed again for each use."""
        inputs, outputs = [f"{self._root} AS root"], ["*"]
        for field, index in self._variant_fields.items():
            key, top, claimed = field.removeprefix("metadata."), f"top_{index}", f"claimed_{index}"
            of_variants = _select_scalars(self._root, _mark_json_path((key,), self._values), self._values)
            inputs += [
                f"{self._values.mark(key, 'text')} AS key_{index}",
                f"{value_of(field, self._values)} AS {top}",
                f"{of_variants} AS {claimed}",
            ]
            unclaimed = f"SELECT {unnest_value(top)} EXCEPT SELECT jsonb_array_elements({claimed} || 'null')"
            outputs += [
                f"{claimed} <> '[]' AND jsonb_path_query_array({top}, 'lax $[*]') @> {claimed} AS is_split_{index}",
                f"CASE WHEN {claimed} @> {top} THEN '[]' ELSE to_jsonb(ARRAY({unclaimed})) END AS shared_{index}",
            ]
        return f"(SELECT {', '.join(outputs)} FROM (SELECT {', '.join(inputs)} OFFSET 0) inputs OFFSET 0) item"


def _build_value(field: str, parent: str, keys: KeyPath, values: Values) -> str:
    """The metadata key named `field` if there is one, or else the value at `keys` in `parent`."""
    whole = f"(items.fields -> {values.mark(field, 'text')})"
    if not keys or len(keys) > DEEPEST_PATH:
        return whole
    steps = (f" -> {values.mark(key, 'text')}" for key in keys)
    _, *parents, nested = accumulate(steps, initial=parent)
    if not parents:
        return f"coalesce({whole}, {nested})"
    crosses_list = f"'array' IN ({', '.join(f'jsonb_typeof({each})' for each in parents)})"
    through_lists = f"""(
        SELECT CASE WHEN count(DISTINCT leaf) = 1 AND bool_and(jsonb_typeof(leaf) IN {SCALAR_TYPES})
            THEN jsonb_agg(leaf) -> 0 ELSE jsonb_agg(leaf) END
        FROM jsonb_path_query({parents[0]}, {_mark_json_path(keys[1:], values)}) leaf WHERE leaf <> 'null'
    )"""
    return f"coalesce({whole}, {nested}, CASE WHEN {crosses_list} THEN {through_lists} END)"


def _mark_json_path(keys: KeyPath, values: Values) -> str:
    """In lax mode, each step enters the objects of a list."""
    return values.mark(f"lax ${''.join(f'.{to_json(key)}' for key in keys)}[*]", "text::jsonpath")


def _select_scalars(value: str, json_path: str, values: Values) -> str:
    is_scalar = 'strict $[*] ? (@.type() == "string" || @.type() == "number" || @.type() == "boolean")'
    found = f"coalesce(jsonb_path_query_array({value}, {json_path}), '[]')"
    return f"jsonb_path_query_array({found}, {values.mark(is_scalar, 'text::jsonpath')})"
