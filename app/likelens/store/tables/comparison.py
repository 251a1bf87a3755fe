"""Predicts what a source's writes would change, by applying them in memory."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from likelens.fetching.urls import without_credentials
from likelens.schemas.items import CONTENT_NEEDED
from likelens.schemas.sources import CompareReply, RowAction, RowChange, format_listing_id
from likelens.store.edits import get_listing_id, is_same
from likelens.store.records import Collection, Item, Write, Written
from likelens.store.tables.item_rows import ItemRows
from likelens.store.tables.items import apply_write, items_by_id
from likelens.store.tables.sql import Sql
from likelens.store.tables.synced import Synced, SyncedWrites, synced_where


def find_unchanged(sql: Sql, collection: Collection, items: Sequence[dict[str, Any]]) -> dict[int, list[str]]:
    """Return, by index, the manifests that list each item whose fields equal the record of its last sync.

    This spares most rows of a nightly sync their validation and `compare_writes`, which would find no change either.
    """
    indexes = {item["id"]: index for index, item in enumerate(items) if isinstance(item.get("id"), str)}
    ids = [item_id for item_id in indexes if item_id.isprintable()]
    select = "SELECT id, stamp, original FROM items WHERE collection = ? AND id = ANY(?)"
    locations = {item_id: (stamp, original) for item_id, stamp, original in sql(select, collection.key, ids)}
    return {
        indexes[record.id]: record.said.get("listed", [])
        for record in synced_where(sql, collection, "id = ANY(?)", list(locations))
        if _equals_record(items[indexes[record.id]], record, *locations[record.id])
    }


def _equals_record(item: dict[str, Any], record: Synced, stamp: str | None, original: str | None) -> bool:
    said, url, metadata = record.said, item.get("url"), item.get("metadata", {})
    if record.deleted or record.absent or record.origin or said.get("unrecorded") or item.get("overwrite"):
        return False
    if not record.source or item.get("source") != record.source or not isinstance(metadata, dict):
        return False
    if isinstance(url, str):
        is_same_image = original == without_credentials(url)
    else:
        is_same_image = bool(stamp) and item.get("stamp") == stamp == record.stamp and item.get("original") == original
    if not is_same_image or ("label" in item and item["label"] != said.get("label", ...)):
        return False
    if "manifest" not in item:
        return not metadata
    listing_id = format_listing_id(record.source, item["manifest"])
    values = {key: value for key, value in metadata.items() if value is not None}
    synced = said.get("metadata", {}).get(listing_id, {})
    is_same_values = values.keys() == synced.keys() and all(
        is_same(value, synced[key]) for key, value in values.items()
    )
    return is_same_values and listing_id in said.get("listed", ())


def compare_writes(
    sql: Sql, collection: Collection, writes: Sequence[Write | None], include_values: bool
) -> CompareReply:
    """None stands for an invalid item. A write without a stamp has a URL, whose host is asked when it is applied."""
    synced, rows = SyncedWrites(sql, collection, [write for write in writes if write]), ItemRows(collection)
    stored, reply, listed_counts = items_by_id(sql, collection, synced.ids), CompareReply(actions=[]), Counter[str]()
    for index, write in enumerate(writes):
        if write is None:
            reply.actions.append("fail")
            continue
        write = synced.identified(write)
        item, record = stored.get(write.id), synced.get_record(write.id)
        written = apply_write(write, stored, synced, rows)
        listed = record.said.get("listed", []) if record and item else []
        listed_counts.update(listed)
        fields = _list_changed_fields(write, written, item, stored[write.id]) if item else []
        is_same_record = record == synced.get_record(write.id) and item is stored.get(write.id)
        reply.actions.append(action := _choose_action(written, item, fields, is_same_record))
        if record and action in ("add", "update"):
            reply.changes.append(RowChange(index=index, fields=fields, content=record.content, listing_ids=listed))
            if include_values and write.listing:
                reply.changes[-1].synced_values = record.said.get("metadata", {}).get(get_listing_id(write.listing), {})
    reply.listed_counts = listed_counts
    return reply


def _list_changed_fields(write: Write, written: Written, old: Item, new: Item) -> list[str]:
    fields = ["label"] if old.label != new.label else []
    if new is not old:
        keys = old.metadata | new.metadata
        fields += [key for key in keys if not is_same(old.metadata.get(key), new.metadata.get(key))]
    if written.error and written.error.code == CONTENT_NEEDED:
        # An item has no `original` once a user has replaced its image.
        is_relocated = old.original is not None and write.changes.get("original", old.original) != old.original
        fields += ["original", "image"] if is_relocated else ["image"] if write.changes.get("stamp") else []
    return fields


def _choose_action(written: Written, item: Item | None, fields: list[str], is_same_record: bool) -> RowAction:
    if written.outcome == "skipped":
        return "skip"
    if written.error and written.error.code != CONTENT_NEEDED:
        return "fail"
    if item is None:
        return "add"
    return "update" if fields else "unchanged" if is_same_record else "refresh"
