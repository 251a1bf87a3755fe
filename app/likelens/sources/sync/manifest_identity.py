"""Recognises which stored listing a manifest continues, by its file name, its columns and its ids."""

import re
from dataclasses import dataclass
from functools import cached_property

from likelens.errors import Conflict
from likelens.schemas.sources import MissingItems, StoredListing, SyncOptions, SyncState
from likelens.sources.manifests import Manifest
from likelens.sources.protocol import Source
from likelens.sources.sync.comparison import Comparison


@dataclass
class Overlap:
    """How a snapshot relates to what one listing had at its last sync."""

    listing: StoredListing
    comparison: Comparison

    @cached_property
    def missing(self) -> MissingItems:
        return self.comparison.find_missing(self.listing)

    @cached_property
    def gone_indexes(self) -> list[int]:
        """Of the `missing` items that have not merely moved to another path, or to a URL with another query."""
        if not (missing := self.missing).ids:
            return []
        moved_ids = {move.old for move in self.comparison.moves}
        new_urls = {
            self._strip_query(entry.original)
            for entry in self.comparison.iterate_entries("add")
            if "origin" in entry.fields
        }
        return [
            index
            for index, (item_id, origin) in enumerate(zip(missing.ids, missing.origins, strict=True))
            if not (missing.is_moved[index] or item_id in moved_ids)
            if not (origin and self._strip_query(missing.originals[index]) in new_urls)
        ]

    @property
    def previous_count(self) -> int:
        return self.comparison.listed_counts[self.listing.id] + self.missing.is_moved.count(False)

    @property
    def shared_count(self) -> int:
        return self.previous_count - len(self.gone_indexes)

    @staticmethod
    def _strip_query(url: str | None) -> str:
        return (url or "").partition("?")[0]


class ManifestMatcher:
    def __init__(self, state: SyncState, source: Source, options: SyncOptions) -> None:
        self._source, self._options = source, options
        manifests = [listing for listing in state.listings if listing.manifest]
        self._requested = next((listing for listing in manifests if listing.id == options.source), None)
        self.source_name = self._requested.source if self._requested else options.source
        """None unless the user named one."""
        self.listings = [listing for listing in manifests if self.source_name in (None, listing.source)]
        similar = [
            listing for listing in self.listings if self._has_same_path(listing) or self._has_similar_name(listing)
        ]
        similar.sort(key=lambda listing: (not self._has_same_path(listing), listing.state.location != source.location))
        self.expected = self._requested or next(iter(similar), None)
        """The listing that the file name suggests."""

    @property
    def is_expected_certain(self) -> bool:
        return bool(self._requested or (self.expected and self._has_same_path(self.expected)))

    def find_overlap(self, comparison: Comparison, manifest: Manifest) -> Overlap | None:
        """Return the overlap with the listing that the snapshot continues, or None for a new listing."""
        if self.expected and (self._requested or (self.is_expected_certain and comparison.is_value_table)):
            return Overlap(self.expected, comparison)
        counts = comparison.listed_counts
        overlaps = [
            Overlap(listing, comparison) for listing in sorted(self.listings, key=lambda listing: -counts[listing.id])
        ]
        same_path = [overlap for overlap in overlaps if self._has_same_path(overlap.listing)]
        for overlap in same_path:
            if counts[overlap.listing.id] or overlap.shared_count or self.source_name:
                return overlap
        for overlap in overlaps:
            if self._is_continued(overlap, manifest):
                return overlap
        for overlap in same_path[:1]:
            # Rows without ids are identified only after their images are downloaded.
            if overlap.previous_count < 2 or not comparison.ids or (self._options.force and self._options.prune):
                return overlap
        return None

    def check_unambiguous(self, comparison: Comparison, overlap: Overlap | None) -> None:
        """Raise if both continuing a listing and starting a new one could be what the user means."""
        file_name = self._source.file_name
        if self.source_name or self._options.force:
            return
        if overlap is None:
            if self.expected and self.is_expected_certain and self._options.prune:
                raise self._build_error(self.expected, f"{file_name} has none of the ids that it had at its last sync")
            return
        is_renamed = not (self._has_same_path(overlap.listing) or self._options.overwrite)
        if is_renamed and 2 * comparison.count_replaced_images(overlap.listing) > overlap.shared_count:
            reason = f"{file_name} has the ids of {overlap.listing.id!r}, with other images"
            raise self._build_error(overlap.listing, reason, "give its rows other ids or use another collection")

    def find_merged_ids(self, overlap: Overlap, manifest: Manifest) -> list[str]:
        """Return the other listings that are this manifest under earlier file names, and would block its pruning."""
        comparison = overlap.comparison
        return [
            listing.id
            for listing in self.listings
            if listing is not overlap.listing and 2 * comparison.listed_counts[listing.id] > len(comparison.actions)
            if listing.source == overlap.listing.source
            if self._has_similar_name(listing) and self._has_same_columns(listing, manifest)
            if 2 * (other := Overlap(listing, comparison)).shared_count > other.previous_count
        ]

    def _is_continued(self, overlap: Overlap, manifest: Manifest) -> bool:
        listing, comparison = overlap.listing, overlap.comparison
        is_listed, is_similar = comparison.listed_counts[listing.id] > 0, self._has_similar_name(listing)
        if self.source_name and len(self.listings) == 1 and (is_similar or self._is_file_gone(listing)):
            return True
        if not self._has_same_columns(listing, manifest):
            return False
        if comparison.is_value_table or not (is_listed or (is_similar and comparison.origins)):
            return comparison.is_value_table and is_similar
        is_part = (is_similar and 2 * overlap.shared_count >= len(comparison.actions)) or bool(self.source_name)
        return is_part or 2 * overlap.shared_count > overlap.previous_count

    def _has_same_path(self, listing: StoredListing) -> bool:
        is_same_directory = bool(self.source_name) or listing.state.location == self._source.location
        return is_same_directory and listing.state.file_name == self._source.file_name

    def _has_similar_name(self, listing: StoredListing) -> bool:
        """Whether the names differ only by digits, punctuation or a query, as with a date or `(1)`."""
        first, second = (
            re.sub(r"\.\w+(\?.*)?$|[\W\d_]", "", name or "").lower()
            for name in (listing.state.file_name, self._source.file_name)
        )
        return bool(first) and first == second

    def _has_same_columns(self, listing: StoredListing, manifest: Manifest) -> bool:
        """A file that lacks some of a listing's columns describes the same items, unless it replaced that file."""
        if manifest.shop_name and listing.state.shop == manifest.shop_name:
            return True
        old_names = set(listing.state.column_names)
        lost_count = len(old_names - set(manifest.metadata_keys))
        is_replaced = self._is_file_gone(listing) or (manifest.shop_name and self._has_similar_name(listing))
        return not lost_count or bool(is_replaced and 2 * lost_count < len(old_names))

    def _is_file_gone(self, listing: StoredListing) -> bool:
        return self._source.is_location_gone(listing.state.location, listing.state.file_name)

    @staticmethod
    def _build_error(listing: StoredListing, reason: str, advice: str = "add --source with a new name") -> Conflict:
        return Conflict(
            "ambiguous_source",
            f"{reason}. If it replaces that manifest, add --source {listing.id!r}. "
            f"If it is another catalogue, {advice}.",
        )
