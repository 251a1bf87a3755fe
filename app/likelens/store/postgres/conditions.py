"""Filters as SQL on a row of `items`. Field names and operands go as values, never as SQL."""

from collections.abc import Sequence

from likelens.common.field_paths import KeyPath
from likelens.common.times import DATE_LENGTH, TIME, ZONE, TimeOperands, list_nearby_dates
from likelens.filters import (
    INCLUSIVE,
    NAMES,
    AllOf,
    AnyOf,
    Condition,
    Filter,
    Not,
    SameElement,
    conditions,
    find_facet_path,
    find_list_paths,
    get_user_scope,
    is_bindable,
    list_bindable_conditions,
    refers_to,
)
from likelens.store.postgres.field_values import ElementRows, Values, unnest_value, value_of
from likelens.store.tables.sql import to_json
from likelens.words.tokens import list_token_groups

SIGNS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<=", "$prefix": "^@"}
TEXT = "(VALUE #>> '{}') COLLATE \"C\""
TOKENS = "array_to_tsvector(string_to_array(items.words, ' '))"  # as the index has it
FEW_OPERANDS = 32
# PostgreSQL would round a fraction to microseconds, where Python truncates it. It also rejects a decimal comma.
NORMALIZED_TIME = r"regexp_replace(VALUE #>> '{}', '[.,]([0-9]{1,6})[0-9]*', '.\1')"


def as_sql(where: Filter | None, values: Values) -> str:
    """True for the items that pass; false or null for the others."""
    match where:
        case None:
            return "true"
        case SameElement(parts):
            # The tests of the whole item come first, because they can use an index and exclude most items.
            by_element = [_test_elements(parts, list_path, values) for list_path in find_list_paths(parts)]
            return f"({' AND '.join([*(as_sql(part, values) for part in parts), *by_element])})"
        case AllOf(parts) | AnyOf(parts):
            joint = " AND " if isinstance(where, AllOf) else " OR "
            return f"({joint.join(as_sql(part, values) for part in parts)})"
        case Not(part):
            return f"({as_sql(part, values)} IS NOT TRUE)"
        case Condition(field, "$contains", words):
            groups = list_token_groups(values.collection, field, map(str, words))
            sought = " & ".join(f"({' | '.join(group)})" for group in groups)
            return f"({TOKENS} @@ {values.mark(sought, 'text')}::tsquery)"
    if where.field in NAMES:
        return f"({' AND '.join(_on_column(each, values) for each in conditions(where))})"
    return f"({_on_metadata(where, values)})"


def build_facet_value(where: Filter | None, field: str, values: Values) -> str:
    """The field's value, without those of the variants or list elements that fail the user's filter."""
    value, scope = value_of(field, values), get_user_scope(where)
    if not (scope and (list_path := find_facet_path(scope, field))):
        return value
    rows = ElementRows(list_path, values)
    row_value, test = rows.build_value(field), _test_rows(_select_parts(scope.parts, list_path), rows, values)
    select = f"SELECT {unnest_value(row_value)} FROM {rows.build_from()} WHERE {test}"
    return f"(CASE WHEN {rows.build_guard([field], 1)} THEN to_jsonb(ARRAY({select})) ELSE {value} END)"


def _test_elements(parts: Sequence[Filter], list_path: KeyPath, values: Values) -> str:
    rows, tested = ElementRows(list_path, values), _select_parts(parts, list_path)
    guard = rows.build_guard([condition.field for condition in list_bindable_conditions(tested)], 2)
    test = _test_rows(tested, rows, values)
    return f"CASE WHEN {guard} THEN EXISTS (SELECT FROM {rows.build_from()} WHERE {test}) ELSE true END"


def _select_parts(parts: Sequence[Filter], list_path: KeyPath) -> AllOf:
    return AllOf(tuple(part for part in parts if refers_to(part, list_path)))


def _test_rows(where: Filter, rows: ElementRows, values: Values) -> str:
    if is_bindable(where) and isinstance(where, AllOf | AnyOf):
        joint = " AND " if isinstance(where, AllOf) else " OR "
        return f"({joint.join(_test_rows(part, rows, values) for part in where.parts)})"
    if is_bindable(where) and isinstance(where, Condition):
        return f"({_test_value(where, rows.build_value(where.field), values)})"
    return as_sql(where, values)


def _on_column(condition: Condition, values: Values) -> str:
    column = "items.id" if condition.field == "id" else "items.label"
    texts = [operand for operand in condition.operands if isinstance(operand, str)]
    if condition.operator == "$exists":
        return f"{column} IS NOT NULL"
    if condition.operator == "$in":
        return f"{column} = ANY({values.mark(texts, 'text[]')})"
    return f"{column} {SIGNS[condition.operator]} {values.mark(texts[0], 'text')}" if texts else "false"


def _on_metadata(condition: Condition, values: Values) -> str:
    field, operands = condition.field, condition.operands + condition.dates
    has_other_spellings = condition.times_on or condition.times
    if condition.operator == "$in" and "." not in field and len(operands) <= FEW_OPERANDS and not has_other_spellings:
        # Containment is the one test that the index on all fields can answer.
        shapes = [to_json({field: shape}) for operand in operands for shape in (operand, [operand])]
        contains = f"items.fields @> ANY({values.mark(shapes, 'jsonb[]')})"
        return (
            f"{contains} AND {_test_value(condition, value_of(field, values), values)}" if condition.also else contains
        )
    return _test_value(condition, value_of(field, values), values)


def _test_value(condition: Condition, value: str, values: Values) -> str:
    if condition.operator == "$exists":
        return f"jsonb_typeof({value}) <> 'null'"
    if (test := values.tests.get(id(condition))) is None:
        test = values.tests[id(condition)] = " AND ".join(f"({_test(each, values)})" for each in conditions(condition))
    in_list = f"EXISTS (SELECT FROM jsonb_array_elements({value}) element WHERE {test.replace('VALUE', 'element')})"
    return f"CASE jsonb_typeof({value}) WHEN 'array' THEN {in_list} ELSE {test.replace('VALUE', value)} END"


def group_of(field: str, values: Values) -> str:
    """Text that is equal for equal values of the field. An item with no single value is a group of its own."""
    if field in NAMES:
        return f"""coalesce('"' || items.{field}, '#' || items.key) COLLATE "C" """
    value = value_of(field, values)
    return f"""CASE WHEN jsonb_typeof({value}) = 'number' THEN trim_scale({value}::numeric)::text
        WHEN jsonb_typeof({value}) IN ('string', 'boolean') THEN {value}::text ELSE '#' || items.key END COLLATE "C" """


def _test(condition: Condition, values: Values) -> str:
    """The test of one JSON value, for which VALUE stands."""
    test, same_day = _plain_test(condition, values), []
    if condition.times:
        is_nearby = f"left({TEXT}, {DATE_LENGTH}) = ANY({values.mark(list_nearby_dates(condition.times), 'text[]')})"
        test = f"CASE WHEN {is_nearby} AND {_test_is_time(values)} THEN {_test_time(condition, values)} ELSE {test} END"
    if condition.times_on:
        is_time = _test_is_time(values)
        dates = values.mark(list(condition.times_on), "text[]")
        same_day.append(f"CASE WHEN left({TEXT}, {DATE_LENGTH}) = ANY({dates}) THEN {is_time} ELSE false END")
    if condition.dates:
        same_day.append(f"{TEXT} = ANY({values.mark(list(condition.dates), 'text[]')})")
    return (" OR " if condition.operator in INCLUSIVE else " AND NOT ").join(f"({each})" for each in [test, *same_day])


def _test_is_time(values: Values) -> str:
    return f"{TEXT} ~ {values.mark(f'^{TIME.pattern}$', 'text')}"


def _test_time(condition: Condition, values: Values) -> str:
    """As `TimeOperands.test_time`. A cast to `timestamp` ignores the zone."""
    sign, operands = SIGNS.get(condition.operator, "="), TimeOperands.parse(condition.times)
    marks = [values.mark([time.isoformat() for time in times], "text[]") for times in operands]
    instants, naive_times, local_times = (
        f"{NORMALIZED_TIME}::{kind} {sign} ANY({mark}::{kind}[])"
        for mark, kind in zip(marks, ("timestamptz", "timestamp", "timestamp"), strict=True)
    )
    has_zone = f"{TEXT} ~ {values.mark(f':[0-9.,]+{ZONE}$', 'text')}"
    return f"CASE WHEN {has_zone} THEN {instants} OR {naive_times} ELSE {local_times} END"


def _plain_test(condition: Condition, values: Values) -> str:
    if condition.operator == "$in":
        return f"VALUE = ANY({values.mark(list(map(to_json, condition.operands)), 'jsonb[]')})"
    [operand], sign = condition.operands, SIGNS[condition.operator]
    if isinstance(operand, str):
        return f"jsonb_typeof(VALUE) = 'string' AND {TEXT} {sign} {values.mark(operand, 'text')}"
    return f"jsonb_typeof(VALUE) = 'number' AND VALUE {sign} {values.mark(to_json(operand), 'jsonb')}"
