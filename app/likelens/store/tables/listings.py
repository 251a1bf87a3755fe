"""The stored state of each directory and manifest, and the fencing that orders overlapping syncs."""

from collections.abc import Iterable

from likelens.errors import Conflict
from likelens.schemas.sources import (
    STALE_PLAN,
    ListingClaim,
    ListingState,
    StoredListing,
    SyncStep,
    format_listing_id,
)
from likelens.store.records import Collection, Listing
from likelens.store.tables.sql import Sql

ONE_LISTING = "collection = ? AND source = ? AND manifest = ?"


def read_listings(sql: Sql, collection: Collection) -> list[StoredListing]:
    """Return the most recently synced first."""
    select = "SELECT source, manifest, snapshot_time, write_count, state FROM listings WHERE collection = ?"
    return [
        StoredListing(
            source=source,
            manifest=manifest or None,
            snapshot_time=snapshot_time,
            write_count=write_count,
            state=ListingState.model_validate_json(state),
        )
        for source, manifest, snapshot_time, write_count, state in sql(
            f"{select} ORDER BY 3 DESC, 1, 2", collection.key
        )
    ]


def claim_listing(sql: Sql, collection: Collection, source: str, claim: ListingClaim) -> int:
    """Make `claim` the only sync that may write to its listing, and return the listing's write count."""
    key, values = (collection.key, source, claim.manifest or ""), (claim.snapshot_time, claim.state.model_dump_json())
    if not (rows := sql(f"SELECT snapshot_time, write_count FROM listings WHERE {ONE_LISTING}", *key)):
        insert = "INSERT INTO listings (snapshot_time, state, collection, source, manifest) VALUES (?, ?, ?, ?, ?)"
        sql(insert, *values, *key)
        return 0
    [(applied_time, write_count)] = rows
    if applied_time > claim.snapshot_time:
        raise _build_stale_error(source, claim.manifest)
    sql(f"UPDATE listings SET snapshot_time = ?, state = ? WHERE {ONE_LISTING}", *values, *key)
    return int(write_count)


def record_write(sql: Sql, collection: Collection, steps: Iterable[Listing | SyncStep]) -> None:
    """Count this transaction for each listing that it writes to. Raise if a newer sync has claimed one of them."""
    update = f"UPDATE listings SET write_count = write_count + 1 WHERE {ONE_LISTING} AND snapshot_time = ? RETURNING 1"
    for source, manifest, snapshot_time in {(step.source, step.manifest, step.snapshot_time) for step in steps}:
        if source and snapshot_time and not sql(update, collection.key, source, manifest or "", snapshot_time):
            raise _build_stale_error(source, manifest)


def delete_listings(sql: Sql, collection: Collection, listing_ids: list[str]) -> None:
    sql("DELETE FROM listings WHERE collection = ? AND source || '/' || manifest = ANY(?)", collection.key, listing_ids)


def _build_stale_error(source: str, manifest: str | None) -> Conflict:
    return Conflict(
        STALE_PLAN,
        f"A sync with a newer snapshot of {format_listing_id(source, manifest)!r} has started, so this one stopped.",
    )
