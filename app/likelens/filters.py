"""The filter language, parsed into the few forms that a store must evaluate."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from likelens.common.field_paths import VARIANTS, KeyPath, count_shared_keys, get_metadata_value, split_field
from likelens.common.text import both_forms, composed
from likelens.common.times import DATE, get_date
from likelens.errors import InvalidInput
from likelens.limits import MAX_FILTER_CONDITIONS, MAX_FILTER_VALUES, MAX_NESTING, MAX_TEXT_LENGTH, MAX_WORDS
from likelens.words.splitting import sought_words

Scalar = str | int | float | bool
Operator = Literal["$in", "$gt", "$gte", "$lt", "$lte", "$prefix", "$exists", "$contains"]
OPERATORS = "$eq $ne $gt $gte $lt $lte $in $nin $exists $prefix $contains $not"
NAMES = ("id", "label")  # stored in Unicode's composed form
INCLUSIVE = ("$in", "$gte", "$lte")  # the operators that an equal value passes
BOUNDS = ("$gt", "$gte", "$lt", "$lte")
MAX_COST = 8 * MAX_FILTER_CONDITIONS  # see `_estimate_cost`


@dataclass(frozen=True)
class Condition:
    """Holds when the field's value passes or, for a list, when any element does. Types never mix: 1 is not "1".

    A date is a whole day, so it equals every time on that day. `times_on` and `dates` name such equal values.
    For `$contains`, the operands are words, and the field may be any scope of `words.tokens`.
    """

    field: str
    operator: Operator
    operands: tuple[Scalar, ...] = ()
    times_on: tuple[str, ...] = ()  # any time on one of these dates equals an operand
    dates: tuple[str, ...] = ()  # so does each of these dates itself
    other_forms: int = 0  # how many of the operands only repeat another in a different Unicode form
    times: tuple[str, ...] = ()  # the operands that are times, which `common.times` compares with other times
    also: tuple[Condition, ...] = ()  # further comparisons on this field, which the same element must pass


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Filter, ...]


@dataclass(frozen=True)
class SameElement(AllOf):
    """A conjunction whose conditions must hold for one element of each list of objects that they refer to.

    It binds the conditions in its parts, through `AllOf` and `AnyOf`. A `Not`, a `$contains` and a nested
    `SameElement` are evaluated for the whole item. Whatever passes it also passes a plain `AllOf` of its parts.
    """


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Filter, ...]


@dataclass(frozen=True)
class Not:
    part: Filter


Filter = Condition | AllOf | AnyOf | Not


def parse(document: dict[str, Any] | None) -> Filter | None:
    """None stands for no filter at all."""
    if not document:
        return None
    parsed = _bind_conditions(_clauses(document, depth=1))
    found = conditions(parsed)
    if len(found) > MAX_FILTER_CONDITIONS:
        raise _invalid(f"it has over {MAX_FILTER_CONDITIONS} conditions; use $in for a list of values")
    if sum(len(condition.operands) - condition.other_forms for condition in found) > MAX_FILTER_VALUES:
        raise _invalid(f"it has over {MAX_FILTER_VALUES} values")
    if _estimate_cost(parsed) > MAX_COST:
        raise _invalid("it is too complex; nest fewer $not in $or, or test fewer nested objects in one $or")
    return parsed


def both(first: Filter | None, second: Filter) -> Filter:
    """Each holds independently: they may pass for different variants. Pass the user's filter as `first`."""
    return AllOf((first, second)) if first else second


def conditions(tree: Filter | None) -> list[Condition]:
    match tree:
        case Condition():
            return [tree, *tree.also]
        case Not(part):
            return conditions(part)
        case AllOf(parts) | AnyOf(parts):
            return [condition for part in parts for condition in conditions(part)]
    return []


def field_value(field: str, item_id: str, label: str | None, metadata: dict[str, Any]) -> Any:
    """`id`, `label`, a metadata key, or a dotted path into the metadata. `metadata.id` reaches a shadowed key."""
    if field in NAMES:
        return item_id if field == "id" else label
    return get_metadata_value(field, metadata)


def get_user_scope(where: Filter | None) -> SameElement | None:
    """The user's own filter, inside any calls of `both` that added to it."""
    if isinstance(where, SameElement):
        return where
    return get_user_scope(where.parts[0]) if isinstance(where, AllOf) and where.parts else None


def is_bindable(where: Filter) -> bool:
    """Whether `SameElement` evaluates this node for each element, rather than for the whole item."""
    if isinstance(where, Condition):
        return where.operator != "$contains" and where.field not in NAMES
    return not isinstance(where, Not | SameElement)


def list_parent_paths(field: str) -> list[KeyPath]:
    """The key paths at which a list of objects may give the field several values. `variants` may do so for any."""
    parents = split_field(field)[:-1][:MAX_NESTING]
    return [(VARIANTS,), *(parents[: index + 1] for index in range(len(parents)))]


def find_list_paths(parts: Sequence[Filter]) -> list[KeyPath]:
    """The longest key paths to which two conditions of one conjunction refer. Each may lead to a list of objects."""
    shared = {path for siblings in _iterate_conjunctions(parts) for path in _find_shared_paths(siblings)}
    return sorted(shared - {path[:length] for path in shared for length in range(len(path))})


def find_facet_path(scope: SameElement, field: str) -> KeyPath | None:
    """The key path for whose elements a condition on `field` would be evaluated, if it were added to `scope`."""
    condition = Condition(field, "$exists")
    paths = [path for path in find_list_paths([*scope.parts, condition]) if refers_to(condition, path)]
    return max(paths, key=lambda path: count_shared_keys(field, path), default=None)


def refers_to(where: Filter, list_path: KeyPath) -> bool:
    """Whether the result of `where` may differ between the elements at `list_path`."""
    return list_path[:1] in _collect_paths(where)


def list_bindable_conditions(where: Filter) -> list[Condition]:
    if not is_bindable(where):
        return []
    if isinstance(where, AllOf | AnyOf):
        return [condition for part in where.parts for condition in list_bindable_conditions(part)]
    return conditions(where)[:1]


def _collect_paths(where: Filter) -> set[KeyPath]:
    return {path for condition in list_bindable_conditions(where) for path in list_parent_paths(condition.field)}


def _find_shared_paths(siblings: Sequence[Filter]) -> list[KeyPath]:
    counts = Counter(path for part in siblings for path in _collect_paths(part))
    return [path for path, count in counts.items() if count > 1]


def _iterate_conjunctions(parts: Sequence[Filter], is_conjunction: bool = True) -> Iterator[Sequence[Filter]]:
    if is_conjunction:
        yield parts
    for part in filter(is_bindable, parts):
        if isinstance(part, AllOf | AnyOf):
            yield from _iterate_conjunctions(part.parts, isinstance(part, AllOf))


def _bind_conditions(tree: Filter) -> SameElement:
    return SameElement(tree.parts if type(tree) is AllOf else (tree,))


def _estimate_cost(where: Filter) -> float:
    """In conditions. A part is evaluated again for each list that it refers to, which multiplies with nesting."""
    match where:
        case Not(part):
            return _estimate_cost(part)
        case AllOf(parts) | AnyOf(parts):
            paths = find_list_paths(parts) if isinstance(where, SameElement) else []
            roots = Counter(path[:1] for path in paths)
            return sum(_estimate_cost(part) * (1 + sum(roots[path] for path in _collect_paths(part))) for part in parts)
    return sum(1 + len(each.operands) * MAX_FILTER_CONDITIONS / MAX_FILTER_VALUES for each in conditions(where))


def _separate_conflicts(and_parts: list[Filter], siblings: list[Filter]) -> list[Filter]:
    """`$and` of two sizes asks for a product that has both, so parts that conflict may hold for different variants."""
    required = [_collect_required_values(part) for part in and_parts + siblings]
    common: dict[tuple[str, Operator], set[Scalar]] = {}
    for by_field in required:
        common |= {key: operands & common.get(key, operands) for key, operands in by_field.items()}
    return [
        part if all(common[key] for key in by_field) else _bind_conditions(part)
        for part, by_field in zip(and_parts, required, strict=False)
    ]


def _collect_required_values(where: Filter) -> dict[tuple[str, Operator], set[Scalar]]:
    required: dict[tuple[str, Operator], set[Scalar]] = {}
    for condition in list_bindable_conditions(where):
        if condition.operator in ("$in", "$prefix"):
            required.setdefault((condition.field, condition.operator), set()).update(condition.operands)
    return required


def _merge_bounds(parts: list[Filter]) -> list[Filter]:
    """Two bounds on one field are a range for one element, also in different parts of an `$and`."""
    bounds: dict[str, list[Condition]] = {}
    others: list[Filter] = []
    for part in parts:
        if isinstance(part, Condition) and all(each.operator in BOUNDS for each in conditions(part)):
            bounds.setdefault(part.field, []).extend([replace(part, also=()), *part.also])
        else:
            others.append(part)
    return [*others, *(replace(first, also=tuple(also)) for first, *also in bounds.values())]


def _invalid(reason: str) -> InvalidInput:
    return InvalidInput("invalid_filter", f"The filter is not valid: {reason}.")


def _all_of(parts: list[Filter]) -> Filter:
    parts = _merge_bounds([each for part in parts for each in (part.parts if type(part) is AllOf else [part])])
    return parts[0] if len(parts) == 1 else AllOf(tuple(parts))


def _check_object(document: Any, depth: int) -> None:
    if depth > MAX_NESTING:
        raise _invalid(f"it is nested over {MAX_NESTING} deep")
    if not isinstance(document, dict) or not document:
        raise _invalid('each part must be an object with a condition, such as {"price": {"$lt": 50}}')


def _clauses(document: Any, depth: int) -> Filter:
    _check_object(document, depth)
    parts: list[Filter] = []
    and_parts: list[Filter] = []
    for key, value in document.items():
        if key in ("$and", "$or"):
            if not isinstance(value, list) or not value:
                raise _invalid(f"{key} takes a list of one or more filters")
            operands = [_clauses(part, depth + 1) for part in value]
            if key == "$and":
                and_parts = operands
            else:
                parts.append(AnyOf(tuple(operands)))
        elif key == "$not":
            parts.append(Not(_bind_conditions(_clauses(value, depth + 1))))
        elif key.startswith("$"):
            raise _invalid(f"{key} stands where a field, $and, $or or $not belongs")
        else:
            parts.append(_tests(key, value, depth))
    return _all_of(parts + _separate_conflicts(and_parts, parts))


def _tests(field: str, tests: Any, depth: int) -> Filter:
    tests = tests if isinstance(tests, dict) else {"$eq": tests}
    _check_object(tests, depth)
    parts = {operator: _test(field, operator, operand, depth) for operator, operand in tests.items()}
    comparisons = [part for operator, part in parts.items() if operator != "$prefix" and _is_comparison(part)]
    others = [part for operator, part in parts.items() if operator != "$prefix" and not _is_comparison(part)]
    also = tuple(condition for part in comparisons for condition in conditions(part))
    if "$prefix" in parts:  # it has one alternative for each Unicode form
        forms = tuple(replace(form, also=also) for form in conditions(parts["$prefix"]))
        return _all_of([AnyOf(forms) if forms[1:] else forms[0], *others])
    return _all_of([replace(also[0], also=also[1:]), *others] if also else others)


def _is_comparison(part: Filter) -> bool:
    return isinstance(part, Condition) and part.operator not in ("$exists", "$contains")


def _test(field: str, operator: str, operand: Any, depth: int) -> Filter:
    exists = Condition(field, "$exists")
    match operator, operand:
        case "$not", _:
            return Not(_tests(field, operand, depth + 1))
        case "$ne" | "$nin", _:
            return Not(_test(field, "$eq" if operator == "$ne" else "$in", operand, depth))
        case ("$exists", False) | ("$eq", None):
            return Not(exists)
        case "$exists", True:
            return exists
        case "$eq", _ if _is_scalar(operand):
            return _comparison(field, "$in", (operand,))
        case "$in", list() if all(map(_is_scalar, operand)):
            return _comparison(field, "$in", tuple(operand))
        case "$prefix", str():
            forms = [composed(operand)] if field in NAMES else sorted(both_forms(operand))
            parts = tuple(Condition(field, "$prefix", (form,)) for form in forms)
            return AnyOf(parts) if parts[1:] else parts[0]
        case "$contains", str() if len(operand) <= MAX_TEXT_LENGTH and 0 < len(sought_words(operand)) <= MAX_WORDS:
            return Condition(field, "$contains", tuple(sought_words(operand)))
        case ("$gt" | "$gte" | "$lt" | "$lte") as order, _ if _is_scalar(operand) and not isinstance(operand, bool):
            return _comparison(field, order, (operand,))
    wanted = {
        "$eq": "one text, number or boolean; for several, use $in",
        "$in": "a list of texts, numbers or booleans",
        "$exists": "true or false",
        "$prefix": "a text",
        "$contains": f"a text of 1 to {MAX_WORDS} words",
    }
    if operator not in OPERATORS.split():
        raise _invalid(f"{operator!r} on {field!r} is not one of {OPERATORS}; write a nested field as a.b")
    raise _invalid(f"the test on {field!r} takes {wanted.get(operator, 'a number or a text')}")


def _comparison(field: str, operator: Operator, operands: tuple[Scalar, ...]) -> Condition:
    if field in NAMES:  # these are no dates, whatever they look like
        return Condition(field, operator, tuple(map(_as_a_name, operands)))
    # Metadata is stored in the form in which it came.
    accented = (each for each in operands if operator == "$in" and isinstance(each, str) and not each.isascii())
    forms = tuple(form for each in accented for form in sorted(both_forms(each) - {each}))
    times_on = tuple(each for each in operands if isinstance(each, str) and DATE.fullmatch(each))
    times = tuple(each for each in operands if isinstance(each, str) and get_date(each))
    dates = tuple(dict.fromkeys(filter(None, map(get_date, times))))
    return Condition(field, operator, operands + forms, times_on, dates, len(forms), times)


def _as_a_name(value: Scalar) -> Scalar:
    return composed(value) if isinstance(value, str) else value


def _is_scalar(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int)
