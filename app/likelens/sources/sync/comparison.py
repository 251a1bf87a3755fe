"""Compares a snapshot with the collection. It writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from likelens.schemas.sources import (
    CompareReply,
    CompareRequest,
    DelistRequest,
    MissingItems,
    Move,
    RowAction,
    RowChange,
    StoredListing,
    SyncedFile,
    SyncOptions,
    format_listing_id,
    is_storable_name,
)
from likelens.sources.entries import Entry
from likelens.sources.snapshots import Snapshot
from likelens.sources.sync.moves import find_moves, get_size_and_mtime
from likelens.sources.sync.target import SyncTarget, iterate_stored_files

SAMPLE_SIZE = 8


class Comparison:
    def __init__(
        self,
        target: SyncTarget,
        snapshot: Snapshot,
        manifest_name: str | None,
        options: SyncOptions,
        is_new_source: bool,
    ) -> None:
        """The rows are compared as those of the listing `manifest_name` in the snapshot's source."""
        self.snapshot, self.manifest_name, self._target, self._is_new_source = (
            snapshot,
            manifest_name,
            target,
            is_new_source,
        )
        self.listing_id = format_listing_id(snapshot.source_name, manifest_name)
        self.is_value_table = bool(snapshot.manifest and snapshot.manifest.key)
        self.shared_fields: dict[str, Any] = {}
        """What is sent with every entry."""
        if not self.is_value_table:
            self.shared_fields = {"source": snapshot.source_name} | (
                {"manifest": manifest_name} if manifest_name else {}
            )
            self.shared_fields |= options.model_dump(include={"undelete", "overwrite"}, exclude_defaults=True)
        self.actions: list[RowAction] = []
        """For each entry."""
        self.ids: list[str] = []
        self.origins: list[str] = []
        """Of the rows that have no id."""
        self.listed_counts = Counter[str]()
        """By listing id, how many of the entries that manifest lists."""
        self.last_row_fields: set[str] = set()
        """The fields that the manifest's last row changes."""
        self.is_last_row_stored = False
        self.last_valid_entry: Entry | None = None
        self.is_last_write_a_change = False
        """Whether the last entry that has values to store changes or adds an item."""
        self.stored_contents: dict[int, str] = {}
        """By entry index, the stored hash of each file whose stamp alone has changed."""
        self._relocated_counts, self._relocated_samples = Counter[str](), defaultdict[str, list[RowChange]](list)
        self._missing: dict[str, MissingItems] = {}
        with ThreadPoolExecutor(1, "compare") as pool:  # so that the server compares while the next batch is parsed
            for batch, reply in pool.map(self._compare_batch, snapshot.iterate_batches(), buffersize=2):
                self._add_reply(batch, reply)

    def iterate_entries(self, *actions: RowAction) -> Iterator[Entry]:
        if any(action in self.actions for action in actions):
            yield from (entry for entry, action in zip(self.snapshot, self.actions, strict=True) if action in actions)

    @cached_property
    def departed_files(self) -> dict[str, SyncedFile]:
        """By relative path, the stored files that are no longer there with their stored stamps."""
        snapshot, source = self.snapshot, self.snapshot.source
        if self._is_new_source:
            return {}
        stamps = {entry.fields["id"]: entry.fields.get("stamp") for entry in snapshot if snapshot.has_path_id(entry)}
        # A renamed file can arrive in a later scope than the one that it left.
        has_arrivals, departed = "add" in self.actions, {}
        for relative, file in iterate_stored_files(self._target, snapshot.source_name):
            if file.id in stamps or has_arrivals or source.is_in_scope(relative):
                stamp = stamps[file.id] if file.id in stamps else source.get_stamp(relative)
                if not stamp or get_size_and_mtime(stamp) != get_size_and_mtime(file.stamp):
                    departed[relative] = file
        return departed

    @cached_property
    def moves(self) -> list[Move]:
        snapshot = self.snapshot
        if (snapshot.manifest and not snapshot.manifest.has_paths) or {"add", "update"}.isdisjoint(self.actions):
            return []
        departed = {relative: file for relative, file in self.departed_files.items() if file.stamp and not file.moved}
        departed_ids = {file.id for file in self.departed_files.values()}
        arrivals = (
            entry
            for entry, action in zip(snapshot, self.actions, strict=True)
            if action in ("add", "update") and "stamp" in entry.fields and snapshot.has_path_id(entry)
            if action == "add" or entry.fields["id"] in departed_ids
        )
        return find_moves(snapshot.source, departed, arrivals) if departed else []

    def find_missing(self, listing: StoredListing) -> MissingItems:
        """Return the items that `listing` had and that the snapshot lacks."""
        if listing.id not in self._missing:
            request = self.build_delist_request(listing.source, listing.manifest or "")
            self._missing[listing.id] = self._target.find_missing_items(request)
        return self._missing[listing.id]

    def build_delist_request(self, source_name: str, manifest_name: str, **fields: Any) -> DelistRequest:
        fields |= {"source": source_name, "manifest": manifest_name, "ids": self.ids, "origins": self.origins}
        return DelistRequest.model_construct(**fields)  # the server validates it

    def fetch_synced_values(self, entry: Entry) -> dict[str, Any]:
        """Return the metadata that a changed entry had at the last sync."""
        request = CompareRequest(items=[entry.fields | self.shared_fields], include_values=True)
        return next((change.synced_values for change in self._target.compare_items(request).changes), {})

    def count_replaced_images(self, listing: StoredListing) -> float:
        """Estimate how many of the items of `listing` get another image from another path or URL."""
        samples = self._relocated_samples[listing.id]
        different_count = sum(self.snapshot.get_entry(row.index).compute_hash() != row.content for row in samples)
        return self._relocated_counts[listing.id] * different_count / (len(samples) or 1)

    def _compare_batch(self, batch: list[Entry]) -> tuple[list[Entry], CompareReply]:
        items = [entry.fields | self.shared_fields for entry in batch]
        return batch, self._target.compare_items(CompareRequest.model_construct(items=items))

    def _add_reply(self, batch: list[Entry], reply: CompareReply) -> None:
        start = len(self.actions)
        self.listed_counts.update(reply.listed_counts)
        for entry, action in zip(batch, reply.actions, strict=True):
            if len(self.actions) in self.snapshot.last_row_indexes and action not in ("add", "fail"):
                self.is_last_row_stored = True
            if not entry.problem:
                self.last_valid_entry = entry
            if not entry.problem or action == "update":
                self.is_last_write_a_change = action in ("add", "update")
            self.actions.append("fail" if entry.problem and action != "skip" else action)
            if "origin" in entry.fields:
                self.origins.append(entry.fields["origin"])
            elif is_storable_name(item_id := entry.fields.get("id") or ""):
                self.ids.append(item_id)
        for change in reply.changes:
            entry, change.index = batch[change.index], start + change.index
            if change.index in self.snapshot.last_row_indexes:
                self.last_row_fields.update(change.fields)
            if entry.path and set(change.fields) <= {"image", "original"}:
                self.stored_contents[change.index] = change.content
            for listing_id in change.listing_ids if "original" in change.fields else ():
                self._relocated_counts[listing_id] += 1
                if len(self._relocated_samples[listing_id]) < SAMPLE_SIZE:
                    self._relocated_samples[listing_id].append(change)
