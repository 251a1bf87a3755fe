"""Applies writes to the rows of items."""

from typing import Any

from pydantic_core import from_json

from likelens.common.field_paths import VARIANTS
from likelens.errors import TooLarge
from likelens.limits import MAX_METADATA_BYTES, MAX_VARIANTS_BYTES
from likelens.store.records import Collection, Item, Write
from likelens.store.tables.field_names import FieldNames, collect_field_names, record_field_names
from likelens.store.tables.sql import Sql, to_json
from likelens.words.tokens import tokens_of_item


def item_keys(sql: Sql, collection: Collection, ids: list[str]) -> dict[str, int]:
    return dict(sql("SELECT id, key FROM items WHERE collection = ? AND id = ANY(?)", collection.key, ids))


class ItemRows:
    """Gathers changes to items, since a statement for each would cost a round trip to the database."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._added: list[tuple[Any, ...]] = []
        self._changed: list[tuple[str, tuple[Any, ...]]] = []
        self._field_names: FieldNames = {}

    def put(self, old: Item | None, write: Write) -> Item:
        """The item as it will be. A new one has no key yet."""
        changes, content = write.changes, write.content or (old.content if old else "")
        label, same_image = changes.get("label", old and old.label), old if old and old.content == content else None
        stamp = changes.get("stamp", same_image and same_image.stamp)
        original = changes.get("original", same_image and same_image.original)
        is_same = old and (label, content, stamp, original) == (old.label, old.content, old.stamp, old.original)
        if old and is_same and changes.get("metadata", {}) == {}:
            return old  # most items of a nightly sync, which are spared writing their metadata as JSON
        metadata = _merged(old.metadata if old else {}, changes.get("metadata", {}))
        text = to_json(metadata)
        if len(text.encode()) > MAX_METADATA_BYTES:
            _check_size(metadata)
        if old and is_same and text == to_json(old.metadata):
            return old
        words = tokens_of_item(self._collection.key, write.id, label, metadata)
        collect_field_names(metadata, self._field_names)
        values = (label, text, content, stamp, original, words, changes.get("source"))
        if old:
            self._changed.append((write.id, values))
        else:
            self._added.append((*values, self._collection.key, write.id))
        return Item(old.key if old else 0, write.id, label, metadata, content, stamp, original)

    def store(self, sql: Sql) -> None:
        record_field_names(sql, self._collection.key, self._field_names)
        insert = "INSERT INTO items (label, metadata, content, stamp, original, words, source, collection, id)"
        sql.many(f"{insert} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", self._added)
        if self._changed:
            keys = item_keys(sql, self._collection, [item_id for item_id, _ in self._changed])
            sql.many(
                "UPDATE items SET label = ?, metadata = ?, content = ?, stamp = ?, original = ?, words = ?,"
                " source = coalesce(?, source) WHERE key = ?",
                ((*values, keys[item_id]) for item_id, values in self._changed),
            )


def _check_size(metadata: dict[str, Any]) -> None:
    others = {key: value for key, value in metadata.items() if key != VARIANTS}
    for value, max_bytes in ((others, MAX_METADATA_BYTES), (metadata.get(VARIANTS), MAX_VARIANTS_BYTES)):
        if len(to_json(value).encode()) > max_bytes:
            raise TooLarge(
                "metadata_too_large",
                f"An item's metadata may take at most {MAX_METADATA_BYTES} bytes as JSON, "
                f"and its key `{VARIANTS}` another {MAX_VARIANTS_BYTES}.",
            )


def _merged(old: dict[str, Any], given: dict[str, Any] | None) -> dict[str, Any]:
    """Keys that are not mentioned stay. Null removes a key, and null for the whole removes them all."""
    return {} if given is None else {key: value for key, value in (old | given).items() if value is not None}


def tokens_of_row(collection: int, item_id: str, label: str | None, metadata: str) -> str:
    """For migrations."""
    return tokens_of_item(collection, item_id, label, from_json(metadata))
