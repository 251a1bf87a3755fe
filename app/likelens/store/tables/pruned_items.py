"""Users' edits of pruned items, which are restored if the source lists the item again within the retention period."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from pydantic_core import from_json

from likelens.store.edits import is_same
from likelens.store.records import Collection, Item, StoredImage, StoredVector, Write
from likelens.store.tables.sql import Sql, Table, to_json
from likelens.store.tables.synced import Synced
from likelens.store.tables.vectors import vectors_of_items

RETENTION_SECONDS = 30 * 24 * 3600


class Edit(TypedDict):
    value: Any
    source_value: NotRequired[Any]  # at the last sync; absent if the source's value is not known


class ReplacedImage(TypedDict):
    content: str
    original: str | None
    details: list[Any]  # the fields of StoredImage after `copy`; empty if the user sent a vector
    vectors: list[tuple[int, list[float], str | None]]  # space key, vector and build


class Edits(TypedDict, total=False):
    label: Edit
    metadata: dict[str, Edit]
    image: ReplacedImage


class _PrunedItem(NamedTuple):
    id: str
    source: str | None
    content: str
    edits: Edits
    image: bytes | None


class PrunedItems(Table):
    def delete_expired(self) -> None:
        cutoff = time.time() - RETENTION_SECONDS
        if self._read("SELECT 1 FROM pruned_items WHERE pruned_at < ? LIMIT 1", cutoff):
            self._write("DELETE FROM pruned_items WHERE pruned_at < ?", cutoff)


def save_edits(sql: Sql, collection: Collection, items: dict[str, Item], records: Sequence[Synced]) -> None:
    """Store what users changed in these items, before they are pruned. A renamed file's edits are on its new id."""
    rows = []
    for record in records:
        if (item := items.get(record.id)) and not (record.absent and not record.origin):
            edits, image = _find_value_edits(item, record), None
            if item.content != record.content:
                edits["image"], image = _read_image(sql, collection, item)
            if edits:
                rows.append(
                    (collection.key, item.id, record.source, record.content, time.time(), to_json(edits), image)
                )
    erase_edits(sql, collection.key, [row[1] for row in rows])
    columns = "collection, id, source, content, pruned_at, edits, image"
    sql.many(f"INSERT INTO pruned_items ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def erase_edits(sql: Sql, collection_key: int, ids: list[str]) -> None:
    if ids:
        sql("DELETE FROM pruned_items WHERE collection = ? AND id = ANY(?)", collection_key, ids)


class EditRestorer:
    """Finds the saved edits of the items that one transaction adds."""

    def __init__(self, sql: Sql, collection: Collection, ids: list[str], contents: list[str]) -> None:
        self._sql, self._collection = sql, collection
        select = "SELECT id, source, content, edits, image FROM pruned_items WHERE collection = ? AND pruned_at >= ?"
        self._saved = {
            item_id: _PrunedItem(item_id, source, content, from_json(edits), image)
            for column, values in ((("id", ids), ("content", contents)) if contents else ())
            for item_id, source, content, edits, image in sql(
                f"{select} AND {column} = ANY(?)", collection.key, time.time() - RETENTION_SECONDS, values
            )
        }

    def take_edits(self, write: Write) -> Write | None:
        """Return the write that reapplies the edits after `write` has added its item, and erase the saved copy."""
        if not (write.listing and (saved := self._find_saved(write))):
            return None
        erase_edits(self._sql, self._collection.key, [self._saved.pop(saved.id).id])
        overwrite, edits = write.listing.overwrite, saved.edits

        def is_kept(name: str, edit: Edit, given: dict[str, Any]) -> bool:
            """Apply the sync rule: an edit stays unless the source's value has changed."""
            return name not in given or (not overwrite and is_same(given[name], edit.get("source_value", given[name])))

        given = write.changes.get("metadata") or {}
        metadata = {key: edit["value"] for key, edit in edits.get("metadata", {}).items() if is_kept(key, edit, given)}
        restored = Write(write.id, None, {"metadata": metadata})
        if "label" in edits and is_kept("label", edits["label"], write.changes):
            restored.changes["label"] = edits["label"]["value"]
        if (image := edits.get("image")) and saved.content == write.content and not overwrite:
            vectors = {
                key: StoredVector(np.array(vector, np.float32), build) for key, vector, build in image["vectors"]
            }
            if all(space.key in vectors for space in self._collection.spaces):
                return replace(
                    restored,
                    content=image["content"],
                    changes=restored.changes | {"original": image["original"]},
                    vectors={space.key: vectors[space.key] for space in self._collection.spaces},
                    image=StoredImage(saved.image, *image["details"]) if saved.image else None,
                )
        return restored

    def _find_saved(self, write: Write) -> _PrunedItem | None:
        """Match a manifest's row by id, and a directory's file by content, preferably under the same name."""
        assert write.listing
        saved = self._saved.get(write.id)
        if write.listing.manifest or (saved and saved.content == write.content):
            return saved
        file_name = write.id.rpartition("/")[2]
        copies = [item for item in self._saved.values() if item[1:3] == (write.listing.source, write.content)]
        return max(copies, key=lambda item: item.id.rpartition("/")[2] == file_name, default=None)


def _find_value_edits(item: Item, record: Synced) -> Edits:
    said, edits = record.said, Edits()
    synced = {key: value for values in said.get("metadata", {}).values() for key, value in values.items()}
    if item.label != said.get("label"):
        edits["label"] = (
            Edit(value=item.label, source_value=said["label"]) if "label" in said else Edit(value=item.label)
        )
    metadata = {
        key: Edit(value=item.metadata.get(key), source_value=synced.get(key))
        for key in item.metadata | synced
        if not is_same(item.metadata.get(key), synced.get(key))
    }
    return edits | {"metadata": metadata} if metadata else edits


def _read_image(sql: Sql, collection: Collection, item: Item) -> tuple[ReplacedImage, bytes | None]:
    """Regions are not saved, because a background job computes missing ones."""
    select = "SELECT data, taken, width, height, file_bytes, coalesce(format, 'JPEG') FROM images"
    [(data, *details)] = sql(f"{select} LEFT JOIN image_formats USING (content) WHERE content = ?", item.content) or [
        (None,)
    ]
    stored = vectors_of_items(sql, [item.key])[item.key]
    keys = [space.key for space in collection.spaces if space.key in stored]
    vectors = [(key, stored[key].vector.tolist(), stored[key].build) for key in keys]
    return ReplacedImage(content=item.content, original=item.original, details=details, vectors=vectors), data
