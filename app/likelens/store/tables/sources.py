"""Folders and manifests that are synced: their names, the types of their columns, and files that move within them."""

import time
from collections.abc import Sequence
from typing import Any

from likelens.common.names import find_unused_name
from likelens.errors import Conflict
from likelens.schemas.sources import (
    STALE_PLAN,
    CompareReply,
    MoveRequest,
    Source,
    SourceInfo,
    SourceRequest,
    SyncedFile,
    SyncedPage,
    SyncState,
    format_listing_id,
    origin_digest,
)
from likelens.store.edits import merge_listings
from likelens.store.records import Collection, Write
from likelens.store.tables.comparison import compare_writes, find_unchanged
from likelens.store.tables.feed_defaults import apply_feed_defaults
from likelens.store.tables.item_rows import ItemRows, item_keys
from likelens.store.tables.items import delete_unused_images, items_by_id
from likelens.store.tables.listings import claim_listing, delete_listings, read_listings, record_write
from likelens.store.tables.sql import Sql, Table, check_version
from likelens.store.tables.synced import read_listed_page, store_synced, synced_where
from likelens.store.tables.vectors import insert_vectors, vectors_of_items


class Sources(Table):
    def get_state(self, collection: Collection | None) -> SyncState:
        state = SyncState(snapshot_time=time.time_ns() // 1000)
        if collection is None:
            return state
        with self._database.read() as sql:
            select = (
                "SELECT name, location FROM sources WHERE collection = ? ORDER BY coalesce(synced_at, 0) DESC, name"
            )
            state.locations = dict(sql(select, collection.key))
            state.listings = read_listings(sql, collection)
            select = "SELECT name, type FROM metadata_columns WHERE collection = ? AND type IS NOT NULL"
            state.columns = dict(sql(select, collection.key))
        if state.listings:  # this clock may be behind that of another replica, or may have been set back
            state.snapshot_time = max(state.snapshot_time, state.listings[0].snapshot_time + 1)
        return state

    def find_unchanged(self, collection: Collection, items: Sequence[dict[str, Any]]) -> dict[int, list[str]]:
        with self._database.read() as sql:
            return find_unchanged(sql, collection, items)

    def compare(self, collection: Collection, writes: Sequence[Write | None], include_values: bool) -> CompareReply:
        with self._database.read() as sql:
            return compare_writes(sql, collection, writes, include_values)

    def claim(self, collection: Collection, claim: SourceRequest) -> Source:
        """Begin to apply a sync."""
        with self._database.write() as sql:
            check_version(sql, collection)
            source = Source(name=_register_source(sql, collection, claim))
            if claim.listing:
                source.write_count = claim_listing(sql, collection, source.name, claim.listing)
                if shop := claim.listing.state.shop:
                    apply_feed_defaults(sql, collection, shop, claim.listing.state.column_names)
                listing_id = format_listing_id(source.name, claim.listing.manifest)
                _merge_listings(sql, collection, listing_id, [*set(claim.listing.merged_ids) - {listing_id}])
            if claim.origins is not None:
                _mark_absent(sql, collection, source.name, set(map(origin_digest, claim.origins)))
            return Source(**dict(source) | {"columns": _column_types(sql, collection, claim)})

    def all(self, collection: Collection) -> list[SourceInfo]:
        with self._database.read() as sql:
            counted = "SELECT source, count(*) FROM synced WHERE collection = ? AND deleted = 0 GROUP BY source"
            counts = dict(sql(counted, collection.key))
            rows = sql("SELECT name, location, synced_at FROM sources WHERE collection = ?", collection.key)
            manifests = [listing for listing in read_listings(sql, collection) if listing.manifest]
        return [
            SourceInfo(
                name=name,
                location=location,
                count=counts.get(name, 0),
                synced=synced,
                manifests=[listing.id for listing in manifests if listing.source == name],
            )
            for name, location, synced in sorted(rows)
        ]

    def stamps(self, collection: Collection, ids: list[str], origins: list[str]) -> dict[str, str]:
        """By id or by origin, the stamps of the synced images that are not deleted."""
        found: dict[str, str] = {}
        for column, values in (("id", ids), ("origin", origins)):
            where = (
                f"collection = ? AND {column} IS NOT NULL AND {column} = ANY(?) AND deleted = 0 AND stamp IS NOT NULL"
            )
            found |= (
                self._read(f"SELECT {column}, stamp FROM synced WHERE {where}", collection.key, values)
                if values
                else []
            )
        return found

    def page(self, collection: Collection, source: str, after: int, limit: int) -> SyncedPage:
        """The files that are known by their paths or ids."""
        rows = self._read(
            "SELECT key, id, content, stamp, absent, (SELECT 1 FROM items WHERE items.collection = synced.collection"
            " AND items.id = synced.id AND items.source = synced.source) FROM synced"
            " WHERE collection = ? AND source = ? AND origin IS NULL AND key > ? ORDER BY key LIMIT ?",
            *(collection.key, source, after, limit),
        )
        files = [
            SyncedFile(id=item_id, content=content, stamp=stamp, moved=absent, prunable=bool(prunable))
            for _, item_id, content, stamp, absent, prunable in rows
        ]
        return SyncedPage(files=files, next=str(rows[-1][0]) if len(rows) == limit else None)

    def move(self, collection: Collection, request: MoveRequest) -> None:
        """Give each new id all that the old one has, as of one moment, so that files can swap names.

        The old item stays until it is pruned. Its record is marked absent, so that it is not moved twice.
        """
        source, moves = request.source, request.moves
        with self._changing(collection.name) as sql:
            check_version(sql, collection)
            record_write(sql, collection, [request])
            ids = [each for move in moves for each in (move.old, move.new)]
            records = {record.id: record for record in synced_where(sql, collection, "id = ANY(?)", ids)}
            valid = {
                move.new: (move, record)
                for move in moves
                if (record := records.get(move.old)) and record.content == move.content and not record.absent
            }
            items = items_by_id(sql, collection, ids)
            vectors = vectors_of_items(sql, [item.key for item in items.values()])
            in_folder = dict(sql("SELECT key, source FROM items WHERE key = ANY(?)", list(vectors)))
            sql("DELETE FROM items WHERE key = ANY(?)", [items[new].key for new in valid if new in items])
            rows, arrived = ItemRows(collection), {}
            changed = {old.id: old._replace(absent=True, stamp=None) for _, old in valid.values()}
            for new, (move, record) in valid.items():
                said = record.said
                if item := items.get(move.old):
                    values = {"label": item.label, "metadata": item.metadata, "source": in_folder[item.key]}
                    rows.put(None, Write(new, item.content, values))
                    arrived[new] = vectors[item.key]
                    if "label" not in said and [item.label] == move.old.split("/")[-2:-1]:
                        said = said | {"label": item.label}  # a label equal to the folder's name is no user's edit
                key = records[new].key if new in records else None
                changed[new] = record._replace(id=new, source=source, stamp=move.stamp, said=said, key=key)
            rows.store(sql)
            keys = item_keys(sql, collection, list(arrived))
            insert_vectors(sql, {keys[new]: by_space for new, by_space in arrived.items()})
            delete_unused_images(sql, [item.content for item in items.values()])
            store_synced(sql, collection, changed.values())
            moved_deletion = "absent = 1 AND deleted = 1"  # the new id remembers it now, and no old item awaits pruning
            sql(f"DELETE FROM synced WHERE collection = ? AND id = ANY(?) AND {moved_deletion}", collection.key, ids)


def _register_source(sql: Sql, collection: Collection, claim: SourceRequest) -> str:
    name, location = claim.name, claim.location
    select = "SELECT name, location FROM sources WHERE collection = ? ORDER BY coalesce(synced_at, 0) DESC, name"
    locations = dict(sql(select, collection.key))
    if not claim.join:
        known_names = (known for known in locations if locations[known] == location)
        name = next(known_names, None) or find_unused_name(name, set(locations))
    elif claim.listing and claim.listing.is_new_source and locations.get(name, location) != location:
        raise Conflict(STALE_PLAN, f"Another sync has just created a source named {name!r}. Run this one again.")
    if name not in locations:
        sql("INSERT INTO sources (collection, name, location) VALUES (?, ?, ?)", collection.key, name, location)
    update = "UPDATE sources SET location = ?, synced_at = ? WHERE collection = ? AND name = ?"
    sql(update, location, time.time(), collection.key, name)
    return name


def _merge_listings(sql: Sql, collection: Collection, listing_id: str, merged_ids: list[str]) -> None:
    for merged_id in merged_ids:
        after = 0
        while rows := read_listed_page(sql, collection, merged_id, after):
            records = synced_where(sql, collection, "id = ANY(?)", [item_id for _, item_id, _ in rows])
            listed = (record for record in records if merged_id in record.said.get("listed", ()))
            merged = (record._replace(said=merge_listings(record.said, listing_id, merged_ids)) for record in listed)
            store_synced(sql, collection, merged)
            after = rows[-1][0]
    if merged_ids:
        delete_listings(sql, collection, merged_ids)


def _mark_absent(sql: Sql, collection: Collection, source: str, listed: set[str]) -> None:
    select = "SELECT key, origin, absent FROM synced WHERE collection = ? AND source = ? AND origin IS NOT NULL"
    rows = sql(select, collection.key, source)
    to_flip = [key for key, origin, absent in rows if bool(absent) == (origin in listed)]
    sql("UPDATE synced SET absent = 1 - absent WHERE key = ANY(?)", to_flip)


def _column_types(sql: Sql, collection: Collection, claim: SourceRequest) -> dict[str, str]:
    """A column keeps the type that it first had, since stored filters and values rely on it."""
    if not claim.columns:
        return {}
    stored = dict(sql("SELECT name, type FROM metadata_columns WHERE collection = ?", collection.key))
    new = {name: kind for name, kind in claim.columns.items() if claim.retype or not stored.get(name)}
    sql.many(
        "INSERT INTO metadata_columns (type, collection, name) VALUES (?, ?, ?)",
        [(kind, collection.key, name) for name, kind in new.items() if name not in stored],
    )
    sql.many(
        "UPDATE metadata_columns SET type = ? WHERE collection = ? AND name = ?",
        [(kind, collection.key, name) for name, kind in new.items() if name in stored],
    )
    return {name: new.get(name) or stored[name] for name in claim.columns}
