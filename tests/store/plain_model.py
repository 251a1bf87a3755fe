"""What a search should return, in slow and obvious Python."""

import json
from datetime import datetime
from functools import cache
from itertools import product

import numpy as np

ORDERS = {
    "$eq": lambda a, b: a == b,
    "$gt": lambda a, b: a > b,
    "$gte": lambda a, b: a >= b,
    "$lt": lambda a, b: a < b,
    "$lte": lambda a, b: a <= b,
}


def kind(value):
    return "number" if type(value) in (int, float) else type(value)


def day(value):
    """The day that a date or a time names."""
    try:
        named = datetime.fromisoformat(value).date()
    except TypeError, ValueError:
        return None
    return named if value[10:11] in ("", "T", " ") and not value.endswith("+16:00") else None  # no such zone


def compares(value, operator, operand, has_dates):
    if kind(value) != kind(operand):
        return False
    if operator == "$prefix":
        return value.startswith(operand)
    if not (has_dates and day(value) and day(operand)):
        return ORDERS[operator](value, operand)
    if 10 in (len(value), len(operand)):
        return ORDERS[operator](day(value), day(operand))
    times = [datetime.fromisoformat(value), datetime.fromisoformat(operand)]
    if not all(time.tzinfo for time in times):
        times = [time.replace(tzinfo=None) for time in times]
    return ORDERS[operator](*times)


def to_list(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def is_scalar(value):
    return isinstance(value, str | int | float)


def contains_value(values, value):
    return any(kind(each) == kind(value) and each == value for each in values)


def get_path_value(value, keys):
    if not keys:
        return value
    if isinstance(value, dict):
        return get_path_value(value.get(keys[0]), keys[1:])
    objects = [each for each in to_list(value) if isinstance(each, dict)]
    found = [leaf for each in objects for leaf in to_list(get_path_value(each, keys)) if leaf is not None]
    return (
        found[0]
        if found and all(is_scalar(each) and contains_value(found[:1], each) for each in found)
        else found or None
    )


def value_of(item, field):
    if field in ("id", "label"):
        return item.get(field)
    metadata = item["metadata"]
    return metadata[field] if field in metadata else get_path_value(metadata, field.split("."))


def expand_lists(value):
    """Every way to replace each list of objects, at any depth, by a list of just one of them."""
    if isinstance(value, dict):
        return [dict(zip(value, choice, strict=True)) for choice in product(*map(expand_lists, value.values()))]
    objects = [each for each in to_list(value) if isinstance(each, dict)]
    return [[choice] for each in objects for choice in expand_lists(each)] or [value]


def has_list_of_objects(value):
    if isinstance(value, dict):
        return any(map(has_list_of_objects, value.values()))
    return isinstance(value, list) and dict in map(type, value)


def list_views(item):
    """The item as each single variant, and each single element of any other list of objects, presents it."""
    metadata = item["metadata"]
    if not has_list_of_objects(metadata):
        return [item]
    return [item | {"metadata": view} for view in list_metadata_views(json.dumps(metadata))]


@cache
def list_metadata_views(metadata_json):
    metadata = json.loads(metadata_json)
    variants = [each for each in to_list(metadata.get("variants")) if isinstance(each, dict)]
    views = expand_lists(metadata)
    for key, top_level in metadata.items():
        claimed = [value for variant in variants for value in to_list(variant.get(key)) if is_scalar(value)]
        if claimed and all(contains_value(to_list(top_level), value) for value in claimed):
            shared = [each for each in to_list(top_level) if each is not None and not contains_value(claimed, each)]
            for view in views:
                own = to_list(to_list(view["variants"])[0].get(key))
                view[key] = [*filter(is_scalar, own), *shared] or None
    return views


def list_conjuncts(where):
    """(field or operator, operand) for each test that must hold, and a filter for each that holds separately."""
    if "$and" not in where:
        return list(where.items()), []
    return list_and_conjuncts(json.dumps(where))


@cache
def list_and_conjuncts(where_json):
    where = json.loads(where_json)
    and_parts, separate, tests = where.pop("$and"), [], list(where.items())
    required = [collect_required_values(part) for part in [*and_parts, *({key: operand} for key, operand in tests)]]
    for part in and_parts:
        keys = collect_required_values(part)
        if all(set.intersection(*(each[key] for each in required if key in each)) for key in keys):
            inner_tests, inner_separate = list_conjuncts(part)
            tests, separate = tests + inner_tests, separate + inner_separate
        else:
            separate.append(part)
    return tests, separate


def collect_required_values(where):
    tests, _ = list_conjuncts(where)
    required = {}
    for field, test in tests:
        if field == "$or":
            found = [entry for part in test for entry in collect_required_values(part).items()]
        elif field in ("$not", "id", "label"):
            found = []
        else:
            operators = [(operator, operand) for operator, operand in to_tests(test).items() if operand is not None]
            found = [
                ((field, operator == "$prefix"), to_list(operand))
                for operator, operand in operators
                if operator in ("$eq", "$in", "$prefix")
            ]
        for key, values in found:
            required.setdefault(key, set()).update(values)
    return required


def to_tests(test):
    return test if isinstance(test, dict) else {"$eq": test}


def passes_field(item, view, field, tests):
    comparisons = []
    for operator, operand in tests:
        if operator in ("$not", "$ne", "$nin"):
            negated = {"$not": operand, "$ne": {"$eq": operand}, "$nin": {"$in": operand}}[operator]
            result = not passes(item, {field: negated})
        elif operand is None or (operator, operand) == ("$exists", False):
            result = value_of(item, field) is None
        else:
            result = value_of(view, field) is not None
            if operator != "$exists":
                comparisons.append(("$eq", operand) if operator == "$in" else (operator, [operand]))
        if not result:
            return False
    has_dates = field not in ("id", "label")
    return not comparisons or any(
        all(any(compares(value, operator, each, has_dates) for each in operands) for operator, operands in comparisons)
        for value in to_list(value_of(view, field))
    )


def list_bounds(tests):
    """The comparisons, if all are bounds. Those of one field form a range across the parts of an $and."""
    comparisons = [test for test in tests.items() if test[0] in (*ORDERS, "$in", "$prefix") and test[1] is not None]
    return comparisons if all(operator in ("$gt", "$gte", "$lt", "$lte") for operator, _ in comparisons) else []


def passes_view(item, view, where):
    tests, separate = list_conjuncts(where)
    ranges = {}
    for key, operand in tests:
        if key == "$or":
            result = any(passes_view(item, view, part) for part in operand)
        elif key == "$not":
            result = not passes(item, operand)
        else:
            result = passes_field(item, view, key, to_tests(operand).items())
            if "$and" in where:
                ranges.setdefault(key, []).extend(list_bounds(to_tests(operand)))
        if not result:
            return False
    in_ranges = all(passes_field(item, view, field, bounds) for field, bounds in ranges.items() if bounds[1:])
    return in_ranges and all(passes(item, part) for part in separate)


def list_passing_views(item, where):
    return [view for view in list_views(item) if passes_view(item, view, where)]


def passes(item, where):
    return not where or any(passes_view(item, view, where) for view in list_views(item))


def ranking(items, query, where=None, group=False):
    """(score, item) for every match, best first."""
    scored = sorted(
        ((float(np.dot(item["vector"], query)), item) for item in items if passes(item, where)),
        key=lambda pair: -pair[0],
    )
    if group:
        best = {}
        for score, item in scored:
            best.setdefault(group_of(item, group), (score, item))
        scored = list(best.values())
    return scored


def group_of(item, group):
    value = value_of(item, "label" if group is True else group) if group else None
    return (kind(value), value) if isinstance(value, str | int | float) else ("alone", item["id"])


def facet(items, field, group=False, where=None):
    """(value, count), in the order of a reply."""
    owners = {}
    for item in items:
        views = list_passing_views(item, where) if where else [item]
        for value in (each for view in views for each in to_list(value_of(view, field))):
            if isinstance(value, str | int | float):
                owners.setdefault(([bool, "number", str].index(kind(value)), value), set()).add(group_of(item, group))
    return [
        (value, len(owners[rank, value])) for rank, value in sorted(owners, key=lambda key: (-len(owners[key]), key))
    ]
