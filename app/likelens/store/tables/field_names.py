"""The metadata fields that a collection's items have ever had.

A keyword search by a key that cannot see every field is run on the visible ones, and needs their names for that.
"""

import json
from typing import Any

from likelens.filters import NAMES
from likelens.store.tables.sql import Sql, to_json
from likelens.words.tokens import is_indexed

MAX_FIELD_NAMES = 1000  # a list of this length may be incomplete
FieldNames = dict[str, bool]
"""By dotted path, whether the field has had a value that keyword search indexes."""


def collect_field_names(metadata: dict[str, Any], names: FieldNames) -> None:
    """Add the path of every leaf to `names`, spelt as in `words.tokens.texts_of`."""

    def visit(path: str, value: Any) -> None:
        if value and isinstance(value, dict):
            for key, inner in value.items():
                visit(f"{path}.{key}", inner)
        elif value and isinstance(value, list):
            for element in value:
                visit(path, element)
        elif not names.get(path) and (path in names or len(names) < MAX_FIELD_NAMES):
            names[path] = is_indexed(path, value)

    for key, value in metadata.items():
        visit(f"metadata.{key}" if key in NAMES else key, value)


def record_field_names(sql: Sql, collection: int, names: FieldNames) -> None:
    for (text,) in sql("SELECT field_names FROM collections WHERE key = ?", collection) if names else ():
        stored = json.loads(text)
        merged = dict(stored)
        for name, has_text in names.items():
            if name in merged or len(merged) < MAX_FIELD_NAMES:
                merged[name] = has_text or merged.get(name, False)
        if merged != stored:
            sql("UPDATE collections SET field_names = ? WHERE key = ?", to_json(merged), collection)


class FieldNameAggregate:
    """For migrations: an SQLite aggregate over the column `items.metadata`."""

    def __init__(self) -> None:
        self.names: FieldNames = {}

    def step(self, metadata: str) -> None:
        collect_field_names(json.loads(metadata), self.names)

    def finalize(self) -> str:
        return to_json(self.names)
