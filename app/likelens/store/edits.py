"""The rule of a sync: apply what changed in the source since the last sync, and leave users' edits alone."""

from collections.abc import Container
from typing import Any, TypedDict

from likelens.schemas.sources import format_listing_id
from likelens.store.records import Item, Listing

DIRECTORY = ""  # the key of a directory's own values, beside the listing id of each manifest


class Said(TypedDict, total=False):
    """The values that sources gave an item at its last sync. They are stored in the column `said`."""

    label: str | None
    metadata: dict[str, dict[str, Any]]  # by listing id
    listed: list[str]  # the ids of the manifests that have a row for it; the first one sets its image
    unrecorded: bool  # the item is older than this record, so a value that differs from the source's may be an edit


def get_listing_id(listing: Listing) -> str:
    return format_listing_id(listing.source, listing.manifest) if listing.manifest else DIRECTORY


def source_changes(
    said: Said, given: dict[str, Any], listing: Listing, item: Item | None, older_columns: Container[str]
) -> tuple[dict[str, Any], Said]:
    """Which of the source's label and metadata to apply to the item, and the record to keep for the next sync.

    `older_columns` are the keys that the collection had before any record was kept.
    """
    now, changes, listing_id = said.copy(), dict[str, Any](), get_listing_id(listing)
    is_fresh = item is None or listing.overwrite
    is_unrecorded, listed = said.get("unrecorded", False), said.get("listed", [])
    if listing.manifest:
        now["listed"] = list(dict.fromkeys([listing_id, *listed] if listing.overwrite else [*listed, listing_id]))
    if "label" in given:
        label = now["label"] = given["label"]
        # A synced item's label is a user's edit if no source has given it one.
        is_edited = is_unrecorded or bool(said and item and item.label)
        if is_fresh or (label != said["label"] if "label" in said else label is not None and not is_edited):
            changes["label"] = label

    by_listing = said.get("metadata", {})
    own = by_listing.get(listing_id, {})
    others = {key: value for name, values in by_listing.items() if name != listing_id for key, value in values.items()}
    values = given.get("metadata") or {}
    if not listing.manifest:  # a file without a caption does not remove the one that a manifest gave
        values = {key: value for key, value in values.items() if value is not None or key not in others}
        kept = own
    elif "metadata" in given:  # a row is complete, so a dropped column is removed unless another listing sets it
        values = dict.fromkeys(own.keys() - others.keys()) | values
        kept = {}
    else:
        kept = own

    def has_changed(key: str) -> bool:
        if key in own:
            return not is_same(values[key], own[key])
        if key in others:
            return not is_same(values[key], others[key]) and not (values[key] is None and listing_id in listed)
        is_old_key = item is not None and (key in item.metadata or key in older_columns)
        may_be_edited = is_unrecorded and not own and is_old_key
        return values[key] is not None and not may_be_edited

    changes["metadata"] = {key: value for key, value in values.items() if is_fresh or has_changed(key)}
    recorded = {key: value for key, value in (kept | values).items() if value is not None or is_unrecorded}
    now["metadata"] = {name: keys for name, keys in (by_listing | {listing_id: recorded}).items() if keys}
    return changes, now


def merge_listings(said: Said, listing_id: str, merged_ids: Container[str]) -> Said:
    """Attribute the rows and values of the listings in `merged_ids` to `listing_id`, whose own values take priority."""
    by_listing = said.get("metadata", {})
    merged = {key: value for name, values in by_listing.items() if name in merged_ids for key, value in values.items()}
    metadata = {name: values for name, values in by_listing.items() if name not in merged_ids}
    metadata[listing_id] = merged | metadata.get(listing_id, {})
    listed = [listing_id if name in merged_ids else name for name in said.get("listed", ())]
    return said | {"listed": list(dict.fromkeys(listed)), "metadata": metadata}


def is_same(first: Any, second: Any) -> bool:
    """Compare as JSON does: 5 equals 5.0, but true does not equal 1."""
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
