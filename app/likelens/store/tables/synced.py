"""The record of each item's last sync, and of which synced items users have deleted."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import from_json

from likelens.errors import Conflict
from likelens.schemas.items import CONTENT_NEEDED
from likelens.store.edits import Said, get_listing_id, source_changes
from likelens.store.records import Collection, Item, Listing, Write
from likelens.store.tables.sql import Sql, to_json

UNRECORDED: Said = {"unrecorded": True}
LISTED_PAGE_SIZE = 10_000


class Synced(NamedTuple):
    id: str
    source: str | None  # None for a manifest's row or an upload from before these records
    origin: str | None  # where the source has an image that comes without an id
    content: str  # the source's, which the item keeps unless a user gave it another image
    stamp: str | None
    said: Said
    deleted: bool = False
    absent: bool = False  # the source no longer has it in that place
    key: int | None = None  # None until it is stored


def synced_where(sql: Sql, collection: Collection, condition: str, *values: Any) -> list[Synced]:
    select = f"SELECT {', '.join(Synced._fields)} FROM synced WHERE collection = ? AND {condition}"
    rows = sql(select, collection.key, *values)
    return [Synced(*row[:5], from_json(row[5]), bool(row[6]), bool(row[7]), row[8]) for row in rows]  # type: ignore[call-arg]


def read_listed_page(
    sql: Sql, collection: Collection, listing_id: str, after: int
) -> list[tuple[int, str, str | None]]:
    """Return (key, id, origin) for a superset of the records that `listing_id` lists, without parsing their JSON."""
    pattern = "%" + re.sub(r"[\\%]", "_", to_json(listing_id)) + "%"
    select = "SELECT key, id, origin FROM synced WHERE collection = ? AND key > ? AND said LIKE ? ORDER BY key LIMIT ?"
    return sql(select, collection.key, after, pattern, LISTED_PAGE_SIZE)


def store_synced(sql: Sql, collection: Collection, records: Iterable[Synced]) -> None:
    added, changed = [], []
    for record in records:
        values = (*record[:5], to_json(record.said), int(record.deleted), int(record.absent))
        if record.key is None:
            added.append((*values, collection.key))
        else:
            changed.append((*values, record.key))
    columns = Synced._fields[:-1]
    sql.many(f"INSERT INTO synced ({', '.join(columns)}, collection) VALUES (?{', ?' * len(columns)})", added)
    sql.many(f"UPDATE synced SET {' = ?, '.join(columns)} = ? WHERE key = ?", changed)


def mark_deleted(sql: Sql, collection: int, ids: list[str]) -> None:
    """Make later syncs skip these items. Their recorded values are erased, as the items' own are."""
    update = "UPDATE synced SET deleted = 1, said = ? WHERE collection = ? AND id = ANY(?)"
    sql(update, to_json(UNRECORDED), collection, ids)


class SyncedWrites:
    """Turns one transaction's writes from sources into plain writes, and keeps the record of them."""

    def __init__(self, sql: Sql, collection: Collection, writes: Sequence[Write]) -> None:
        self._sql, self._collection = sql, collection
        without_id = [(write.listing.origin, write.content) for write in writes if write.listing and not write.id]
        ids = [write.id for write in writes if write.id]
        ids += [each for origin, content in without_id if content for each in _ids_for(content, origin)]
        self._stored = {record.id: record for record in synced_where(sql, collection, "id = ANY(?)", ids)}
        for column, values in zip(("origin", "content"), zip(*without_id, strict=True), strict=False):
            found = synced_where(sql, collection, f"origin IS NOT NULL AND {column} = ANY(?)", [*filter(None, values)])
            self._stored |= {record.id: record for record in found}
        self._records: dict[str, Synced] = {}
        self._ids_by_clue: dict[str | None, dict[str, None]] = defaultdict(dict)  # by origin and by content
        for record in self._stored.values():
            self.record(record)
        self._older_columns: set[str] = set()
        if any(record.said.get("unrecorded") for record in self._stored.values()):
            select = "SELECT name FROM metadata_columns WHERE collection = ? AND predates_records = 1"
            self._older_columns = {name for (name,) in sql(select, collection.key)}
        self.ids = list({*ids, *self._stored})  # of every item that the writes may concern

    def identified(self, write: Write) -> Write:
        """An image that comes without an id is known by its origin or else, if it has moved, by its content."""
        listing = write.listing
        if write.id or listing is None:
            return write
        # A manifest's row keeps its id when its image changes. Uploads do not, as unrelated folders can share paths.
        for record in self._having(listing.origin):
            if record.origin == listing.origin and (listing.manifest or record.content == write.content):
                return replace(write, id=record.id)
        if write.content is None:
            return write
        label = write.changes.get("label")
        twins = [record for record in self._having(write.content) if record.content == write.content]
        for record in sorted(twins, key=lambda record: record.said.get("label") != label):
            loses_nothing = record.absent or label is None or record.said.get("label") in (None, label)
            # A manifest can describe another source's image. The files of two uploaded directories stay separate.
            is_shared = listing.manifest and loses_nothing
            if record.origin is None or (record.absent if record.source == listing.source else is_shared):
                return replace(write, id=record.id)
        plain, particular = _ids_for(write.content, listing.origin)
        return replace(write, id=particular if plain in self._records else plain)

    def content_of(self, write: Write) -> str | None:
        """The write's content or, if it brings only a stamp, the content recorded with that stamp."""
        record, stamp = self._records.get(write.id), write.changes.get("stamp")
        return write.content or (record.content if record and stamp and record.stamp == stamp else None)

    def skips(self, write: Write, listing: Listing) -> bool:
        """A deleted row stays deleted. So does a deleted file, until another picture takes its name."""
        record, content = self._records.get(write.id), self.content_of(write)
        if not (record and record.deleted) or listing.undelete or not (listing.manifest or content == record.content):
            return False
        self.record(self._updated_record(write, listing, record.said)._replace(deleted=True))
        return True

    def get_record(self, item_id: str) -> Synced | None:
        return self._records.get(item_id)

    def find_image_conflict(self, write: Write, listing: Listing, item: Item) -> Conflict | None:
        """Reject a row whose id another manifest uses for a different image, so that the two cannot alternate."""
        if (
            not (owner := self._find_other_owner(write, listing, item))
            or write.content == self._records[item.id].content
        ):
            return None
        if write.content is None:
            return Conflict(
                CONTENT_NEEDED, f"The manifest {owner!r} gives this id another path or URL. Send the image."
            )
        return Conflict(
            "id_conflict",
            f"The id {item.id!r} has a different image in the manifest {owner!r}. Give the row another id, sync this "
            "manifest into another collection, or add --overwrite to replace the image.",
        )

    def _find_other_owner(self, write: Write, listing: Listing, item: Item) -> str | None:
        """Return the manifest that sets the item's image, if `write` names another path or URL for it."""
        record = self._records.get(item.id)
        if not (record and listing.manifest) or listing.overwrite or listing.origin or record.absent:
            return None
        owner = next(iter(record.said.get("listed", ())), None)
        is_same_original = write.changes.get("original", item.original) == item.original
        return None if is_same_original or owner == get_listing_id(listing) else owner

    def applied(self, write: Write, listing: Listing, item: Item | None) -> tuple[Write, Synced]:
        """The plain write that follows the source, and the record to keep once that has succeeded."""
        record, content = self._records.get(write.id), self.content_of(write)
        if item and self._find_other_owner(write, listing, item):  # a copy of the image, which keeps its location
            assert record
            changes, said = source_changes(record.said, write.changes, listing, item, self._older_columns)
            return replace(write, content=item.content, changes=changes), record._replace(said=said)
        # After a file has moved away with its edits, another may arrive under its old name.
        is_newcomer = bool(record and record.absent and not record.origin and content not in (None, record.content))
        said = record.said if record and item and not is_newcomer else {}
        changes, said = source_changes(said, write.changes, listing, None if is_newcomer else item, self._older_columns)
        if item and is_newcomer:
            changes = {"label": None, **changes, "metadata": dict.fromkeys(item.metadata) | changes["metadata"]}
        if not (listing.manifest or listing.origin):
            changes["source"] = listing.source  # which lets it be pruned with its folder
        if item and (write.content is None or (record and not listing.overwrite and _keeps_image(record, write))):
            content = item.content
        if content and content == self.content_of(write):
            changes |= {name: write.changes[name] for name in ("stamp", "original") if name in write.changes}
        return replace(write, content=content, changes=changes), self._updated_record(write, listing, said)

    def written_by_user(self, item_id: str) -> None:
        if (record := self._records.get(item_id)) and record.deleted:
            self.record(record._replace(deleted=False))

    def record(self, record: Synced) -> None:
        self._records[record.id] = record
        if record.origin or record.id == record.content:
            self._ids_by_clue[record.origin][record.id] = self._ids_by_clue[record.content][record.id] = None

    def store(self) -> None:
        changed = (record for record in self._records.values() if record != self._stored.get(record.id))
        store_synced(self._sql, self._collection, changed)

    def _having(self, clue: str | None) -> list[Synced]:
        return [self._records[item_id] for item_id in self._ids_by_clue[clue]]

    def _updated_record(self, write: Write, listing: Listing, said: Said) -> Synced:
        old = self._records.get(write.id) or Synced(write.id, None, None, "", None, {})
        record = old._replace(source=listing.source, origin=listing.origin, said=said, deleted=False)
        if content := self.content_of(write):
            return record._replace(content=content, stamp=write.changes.get("stamp"), absent=False)
        return record


def _keeps_image(record: Synced, write: Write) -> bool:
    """Whether the source's image is unchanged. An unrecorded item lacks a stamp only if a user replaced its image."""
    lost_its_stamp = record.said.get("unrecorded", False) and record.source and not (record.stamp or record.absent)
    return record.content == write.content or bool(lost_its_stamp and "stamp" in write.changes and not record.origin)


def _ids_for(content: str, origin: str | None) -> tuple[str, str]:
    """The usual id of an image that has none, and the id for when the source has that image in two places."""
    return content, f"{content}-{(origin or '')[:12]}"
