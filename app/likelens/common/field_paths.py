"""Resolves a field name in an item's metadata: for the whole item, or for each element of a list of objects.

`store/postgres/field_values.py` implements the same rules in SQL.
"""

from collections.abc import Iterable, Sequence
from typing import Any

VARIANTS = "variants"  # the metadata key whose elements also refine top-level keys of the same name
PICTURED = "pictured"  # the key of a variant that tells whether this item's image is that variant's own

Metadata = dict[str, Any]
KeyPath = tuple[str, ...]
Element = tuple[Metadata, ...]
"""One object at the end of a key path, after its ancestors: an object for each key of the path."""


def split_field(field: str) -> KeyPath:
    return tuple(field.removeprefix("metadata.").split("."))


def get_metadata_value(field: str, metadata: Metadata) -> Any:
    """A key that has dots in its name takes precedence over a path."""
    if field in metadata or "." not in field:
        return metadata.get(field)
    return _get_path_value(metadata, split_field(field))


def count_shared_keys(field: str, list_path: KeyPath) -> int:
    """How many leading keys of `list_path` lead to the field."""
    parents = split_field(field)[:-1]
    pairs = enumerate(zip(parents, list_path, strict=False))
    return next((index for index, (key, other) in pairs if key != other), min(len(parents), len(list_path)))


def list_elements(metadata: Metadata, list_path: KeyPath) -> list[Element]:
    """As in a left join, a parent that has no object at the next key gets an empty one."""
    elements: list[Element] = [(metadata,)]
    for key in list_path:
        elements = [
            (*element, child) for element in elements for child in _select_objects(element[-1].get(key)) or [{}]
        ]
    return [element[1:] for element in elements]


def get_element_values(
    field: str, metadata: Metadata, list_path: KeyPath, elements: Sequence[Element]
) -> list[Any] | None:
    """The field's value for each of `elements`, or None if the item's value applies to all of them."""
    if depth := count_shared_keys(field, list_path):
        keys = split_field(field)[depth:]
        return None if field in metadata else [_get_path_value(element[depth - 1], keys) for element in elements]
    if list_path[0] == VARIANTS:
        return _get_variant_values(field, metadata, [element[0] for element in elements])
    return None


def to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _get_variant_values(field: str, metadata: Metadata, variants: Sequence[Metadata]) -> list[Any] | None:
    """Distribute a top-level value among the variants. Its elements that no variant has belong to all of them.

    If it lacks a value that a variant has, it was edited, and it overrides the variants' values.
    """
    key = field.removeprefix("metadata.")
    if not any(key in variant for variant in variants):
        return None
    own_values = [_select_scalars(to_list(variant.get(key))) for variant in variants]
    claimed = {_to_key(value) for values in own_values for value in values}
    top_level = to_list(get_metadata_value(field, metadata))
    if not claimed or not claimed <= set(map(_to_key, top_level)):
        return None
    shared = [value for value in top_level if value is not None and _to_key(value) not in claimed]
    return [_unwrap_scalar(values + shared) for values in own_values]


def _get_path_value(value: Any, keys: KeyPath) -> Any:
    """A path that crosses a list gives the values in all of its objects, as one list."""
    for index, key in enumerate(keys):
        if isinstance(value, list):
            for remaining_key in keys[index:]:
                value = [child for parent in _select_objects(value) for child in to_list(parent.get(remaining_key))]
            return _unwrap_scalar([each for each in value if each is not None])
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _unwrap_scalar(values: list[Any]) -> Any:
    """One distinct scalar is returned without its list, so that results can be grouped by it."""
    distinct = set(map(_to_key, values))
    return values[0] if len(distinct) == 1 and None not in distinct else values or None


def _select_objects(value: Any) -> list[Metadata]:
    return [each for each in to_list(value) if isinstance(each, dict)]


def _select_scalars(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if isinstance(value, str | int | float)]


def _to_key(value: Any) -> tuple[bool, Any] | None:
    """A hashable key under which 1 equals 1.0, but not true. None for a list, an object or null."""
    return (isinstance(value, bool), value) if isinstance(value, str | int | float) else None
