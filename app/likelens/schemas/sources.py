"""The options and stored state of sources, and the requests that plan and apply a sync."""

import hashlib
from typing import Annotated, Any, Literal

from pydantic import Field

from likelens.limits import MAX_BATCH, MAX_ID_LENGTH
from likelens.schemas.fields import Content, Identifier, Name, Reply, Request, SnapshotTime, Url, example

ColumnType = Literal["number", "date", "boolean", "text"]
RowAction = Literal["add", "update", "refresh", "unchanged", "skip", "fail"]
Count = Annotated[int, Field(ge=0, lt=2**53)]
STALE_PLAN = "stale_plan"


def origin_digest(origin: str) -> str:
    """Short enough to index, and free of any credentials."""
    return hashlib.sha256(origin.encode()).hexdigest()[:32]


def is_storable_name(name: str) -> bool:
    return 0 < len(name) <= MAX_ID_LENGTH and "\0" not in name


def format_listing_id(source: str, manifest: str | None) -> str:
    """Return `SOURCE/MANIFEST` for a manifest, and `SOURCE/` for the files of a directory."""
    return f"{source}/{manifest or ''}"


class SyncOptions(Request):
    label_from_folder: bool | None = Field(
        default=None, description="Label each file with its directory's name. Null keeps the stored choice."
    )
    source: Identifier | None = Field(
        default=None, description="The source to continue or create: `NAME`, or `NAME/MANIFEST` for one manifest."
    )
    encoding: Name | None = Field(default=None, description="Of a manifest that is not UTF-8, such as cp1252.")
    columns: dict[Name, Name | None] = Field(
        default={}, description="For a manifest: by our name, the header of a column. Null removes a stored choice."
    )
    place: bool = Field(default=False, description="Keep where a folder's photos were taken, as `place`.")
    undelete: bool = Field(default=False, description="Bring back the items that users deleted.")
    overwrite: bool = Field(
        default=False, description="Replace users' edits, and stored column types, with the source's."
    )
    prune: bool = Field(default=False, description="Delete the items whose files or rows are gone.")
    force: bool = Field(default=False, description="Sync even if the source looks unmounted or truncated.")
    dry_run: bool = Field(default=False, description="Return the plan, and write nothing.")

    @property
    def chosen_columns(self) -> dict[str, str]:
        return {name: header for name, header in self.columns.items() if header}


class StoredOptions(Request):
    """The options that apply to later syncs too, unless those override them."""

    label_from_folder: bool = False
    encoding: Name | None = None
    columns: dict[Name, Name] = Field(default={})

    def apply_overrides(self, options: SyncOptions) -> StoredOptions:
        labels = options.label_from_folder
        return StoredOptions(
            label_from_folder=self.label_from_folder if labels is None else labels,
            encoding=options.encoding or self.encoding,
            columns={name: header for name, header in (self.columns | options.columns).items() if header},
        )


class LastRow(Request):
    """The last readable row of a manifest, which the next snapshot must reach to count as complete."""

    key_digest: Name = Field(description="Of the row's id or origin.")
    has_trailer: bool = Field(default=False, description="Whether lines that cannot be read follow it.")
    cell_count: Count = 0
    last_cell: Name | None = Field(default=None, description="Stored only for a file without a final line break.")


class ListingState(Request):
    """What is stored about a listing: the files of a directory, or the rows of one manifest."""

    location: Url
    file_name: Name | None = Field(default=None, description="The manifest's name at its last sync.")
    directory_id: Name | None = Field(default=None, description="The inode number of a local directory.")
    options: StoredOptions = StoredOptions()
    shop: Name | None = None
    column_names: list[Name] = Field(fail_fast=True, default=[], description="The metadata keys that it sets.")
    ends_with_newline: bool | None = Field(default=None, description="Whether its complete files do; null if unknown.")
    last_row: LastRow | None = None


class StoredListing(Reply):
    source: str
    manifest: str | None = Field(description="A manifest's name at its first sync; null for a directory.")
    snapshot_time: int = Field(description="Of the last applied plan.")
    write_count: int = Field(description="Incremented by each transaction of a sync.")
    state: ListingState

    @property
    def id(self) -> str:
        return format_listing_id(self.source, self.manifest)


class SourceInfo(Reply):
    name: str
    location: str = Field(description="The directory; or the URL under which its manifests lie.")
    count: int = Field(description="The stored items that were last synced from it.")
    synced: float | None = Field(description="When its last sync began, in seconds since 1970.")
    manifests: list[str] = Field(default=[], description="Each as `NAME/MANIFEST`, the form that `source` takes.")


class SourceList(Reply):
    sources: list[SourceInfo]


class SyncState(Reply):
    snapshot_time: int = Field(default=0, description="Identifies a snapshot that is taken after this reply.")
    locations: dict[str, str] = Field(default={}, description="By source name, the most recently synced first.")
    listings: list[StoredListing] = Field(default=[], description="The most recently synced first.")
    columns: dict[str, ColumnType] = Field(default={}, description="The stored type of each metadata key.")


class ListingClaim(Request):
    manifest: Name | None = None
    snapshot_time: SnapshotTime
    state: ListingState
    is_new_source: bool = Field(default=False, description="Fail with stale_plan if another location has `name`.")
    merged_ids: list[Url] = Field(
        fail_fast=True, default=[], description="Listings that are this manifest under earlier file names."
    )


class SourceRequest(Request):
    model_config = example({"location": "/home/shop/photos", "name": "photos"})

    location: Url = Field(description="Text that is unique to the directory, such as its path.")
    name: Identifier = Field(description="The requested name. It is numbered if another location has it.")
    join: bool = Field(default=False, description="Use exactly this name, and store `location` for it.")
    columns: dict[Name, ColumnType] = Field(default={}, description="A manifest's columns, typed by their own cells.")
    retype: bool = Field(default=False, description="Store these types in place of those that the columns had.")
    origins: list[Identifier] | None = Field(
        fail_fast=True,
        default=None,
        description="The `origin` of every image that has no id. One that is not among them has moved.",
    )
    listing: ListingClaim | None = Field(
        default=None, description="The plan to apply. It fails with stale_plan if a newer one was applied."
    )


class Source(Reply):
    name: str
    columns: dict[str, ColumnType] = Field(default={}, description="The type that each column has in the collection.")
    write_count: int = Field(default=0, description="Of the `listing`. If it has changed, plan again.")


class CompareRequest(Request):
    model_config = example({"items": [{"id": "photos/1.jpg", "source": "photos", "stamp": "1024:1700000000"}]})

    items: list[dict[str, Any]] = Field(
        fail_fast=True, max_length=MAX_BATCH, description="As for /index, with `source`. No image is fetched."
    )
    include_values: bool = Field(default=False, description="Return `synced_values` with each change.")


class RowChange(Reply):
    index: int
    fields: list[str] = Field(description="The metadata keys that differ, and `label`, `original` or `image`.")
    content: str = Field(description="The SHA-256 of the image at the last sync.")
    listing_ids: list[str] = Field(description="The manifests that list the item.")
    synced_values: dict[str, Any] = Field(
        default={}, description="The metadata that its listing gave at the last sync."
    )


class CompareReply(Reply):
    actions: list[RowAction] = Field(description="For each item. `refresh` changes only the record of the sync.")
    changes: list[RowChange] = Field(default=[], description="For the stored items that differ.")
    listed_counts: dict[str, int] = Field(default={}, description="By manifest, how many of the items it lists.")


class SyncedFile(Reply):
    id: str
    content: str = Field(description="The SHA-256 of the file when it was last synced.")
    stamp: str | None
    prunable: bool = Field(description="It came from the folder itself, not from a manifest, and its item is stored.")
    moved: bool = Field(description="It lives on under another id, and waits to be pruned.")


class SyncedPage(Reply):
    files: list[SyncedFile]
    next: str | None = Field(description="Pass as `after` for the next page; null on the last.")


class Move(Request):
    old: Identifier
    new: Identifier
    content: Content
    stamp: Name


class SyncStep(Request):
    """A write that belongs to a sync."""

    source: Identifier | None = None
    manifest: Name | None = None
    snapshot_time: SnapshotTime | None = None


class MoveRequest(SyncStep):
    source: Identifier
    moves: list[Move] = Field(
        fail_fast=True, max_length=100 * MAX_BATCH, description="Applied at one moment, so names can be swapped."
    )


class PruneRequest(SyncStep):
    model_config = example({"ids": ["photos/gone.jpg"]})

    ids: list[Identifier] = Field(fail_fast=True, max_length=MAX_BATCH)


class DelistRequest(SyncStep):
    model_config = example({"source": "shop", "manifest": "products.csv", "ids": ["mug/front.jpg"]})

    source: Identifier
    manifest: Name
    ids: list[Identifier] = Field(fail_fast=True, default=[], description="Of every row that it has now.")
    origins: list[Identifier] = Field(fail_fast=True, default=[], description="Of its rows that have no id.")
    previous_count: Count | None = Field(default=None, description="How many items it listed before this sync.")
    fault: Name | None = Field(default=None, description="Why some of its rows may be missing from those lists.")
    force: bool = Field(default=False, description="Prune even if it looks incomplete.")


class MissingItems(Reply):
    """The items that a manifest listed before and lists no more, as parallel lists."""

    ids: list[str] = Field(default=[])
    originals: list[str | None] = Field(default=[])
    origins: list[str | None] = Field(default=[], description="Digests, for rows that have no id.")
    is_moved: list[bool] = Field(default=[], description="Its file was renamed in an earlier sync.")
    holders: list[list[str]] = Field(default=[], description="The other listings that keep it from being pruned.")


class SyncPlan(Reply):
    source: str
    manifest: str | None = Field(description="The manifest's name at its first sync; null for a directory.")
    options: StoredOptions
    add: list[str] = Field(default=[], description="Ids. A row without one appears as its URL, without credentials.")
    update: list[str] = Field(default=[])
    prune: list[str] = Field(default=[])
    fail: list[str] = Field(default=[])
    counts: dict[str, int] = Field(description="Of those four, which may be abridged, and `unchanged` and `skip`.")
