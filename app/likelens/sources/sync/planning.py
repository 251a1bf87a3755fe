"""Makes the plan of a sync: identifies the source, compares it with the collection, and runs every guard."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from likelens.common.names import find_unused_name
from likelens.errors import Conflict, InvalidInput
from likelens.limits import MAX_ID_LENGTH
from likelens.schemas.sources import (
    ListingState,
    StoredListing,
    StoredOptions,
    SyncOptions,
    SyncState,
    is_storable_name,
)
from likelens.sources.manifests import Manifest
from likelens.sources.protocol import Source
from likelens.sources.snapshots import Snapshot, read_manifest
from likelens.sources.sync import manifest_guards
from likelens.sources.sync.comparison import Comparison
from likelens.sources.sync.directory_guards import check_mounted, check_same_directory
from likelens.sources.sync.directory_identity import find_source_name
from likelens.sources.sync.manifest_identity import ManifestMatcher, Overlap
from likelens.sources.sync.prune_guard import check_prunable
from likelens.sources.sync.target import SyncTarget


@dataclass
class Plan:
    comparison: Comparison
    listing: StoredListing | None
    """None for a new one."""
    state: ListingState
    """What to store for the next sync."""
    missing_ids: list[str] = field(default_factory=list)
    """The items that the listing gives up. Another listing may keep some of them."""
    prune_ids: list[str] = field(default_factory=list)
    merged_ids: list[str] = field(default_factory=list)
    previous_count: int | None = None
    applies_last_row: bool = True
    refusal: Conflict | None = None
    """The guard that failed. Such a plan is shown, and never applied."""


class Planner:
    def __init__(self, target: SyncTarget, state: SyncState, source: Source, options: SyncOptions) -> None:
        self._target, self._state, self._source, self._options = target, state, source, options
        self.matcher = ManifestMatcher(state, source, options)
        self._manifests: dict[str, Manifest] = {}  # by their options, as JSON

    def create_plan(self) -> Plan:
        return self._plan_manifest() if self._source.file_name else self._plan_directory()

    def recompute_plan(self, plan: Plan) -> Plan:
        """Compare the same snapshot again, after another sync has written to its listing."""
        old = plan.comparison
        comparison = Comparison(self._target, old.snapshot, old.manifest_name, self._options, is_new_source=False)
        if not old.snapshot.manifest:
            return self._complete_directory_plan(Plan(comparison, plan.listing, plan.state))
        source_name = old.snapshot.source_name
        listing = StoredListing(
            source=source_name, manifest=old.manifest_name, snapshot_time=0, write_count=0, state=plan.state
        )
        return self._complete_manifest_plan(comparison, Overlap(plan.listing or listing, comparison))

    @cached_property
    def snapshot_path(self) -> Path:
        return self._source.snapshot_file()

    def get_options(self, listing: StoredListing | None) -> StoredOptions:
        return (listing.state.options if listing else StoredOptions()).apply_overrides(self._options)

    @cached_property
    def _directory_source_name(self) -> str:
        return self.matcher.source_name or find_source_name(self._target, self._state, self._source)

    def _plan_directory(self) -> Plan:
        name = self._directory_source_name
        listing = next((each for each in self._state.listings if each.source == name and not each.manifest), None)
        snapshot = Snapshot(self._source, name, self.get_options(listing), keeps_place=self._options.place)
        comparison = Comparison(self._target, snapshot, None, self._options, name not in self._state.locations)
        return self._complete_directory_plan(Plan(comparison, listing, self._build_state(comparison)))

    def _complete_directory_plan(self, plan: Plan) -> Plan:
        comparison, source, gone_paths = plan.comparison, self._source, []
        moved_ids = {move.old for move in comparison.moves}
        for relative, file in comparison.departed_files.items() if self._options.prune else ():
            is_moved = file.moved or file.id in moved_ids
            if file.prunable and (is_moved or source.is_in_scope(relative)) and source.is_gone(relative):
                plan.prune_ids.append(file.id)
                gone_paths += [] if is_moved else [relative]
        plan.missing_ids = plan.prune_ids
        try:
            if not self._options.force:
                check_mounted(source, gone_paths)
                if not self._options.source:
                    check_same_directory(self._target, comparison, len(gone_paths))
        except Conflict as refusal:
            plan.refusal = refusal
        return plan

    def _plan_manifest(self) -> Plan:
        """The options are needed to read the ids, and the ids decide whose options apply, so several may be tried."""
        matcher = self.matcher
        guesses = [
            matcher.expected,
            None,
            *(each for each in matcher.listings if each.state.options != StoredOptions()),
        ]
        unmatched: Comparison | None = None
        errors, tried = [], list[StoredOptions]()
        for guess in guesses[:1] if matcher.is_expected_certain else guesses:
            if (options := self.get_options(guess)) in tried:
                continue
            tried.append(options)
            try:
                comparison = self._compare(guess, options)
            except InvalidInput as error:
                errors.append(error)
                continue
            assert comparison.snapshot.manifest
            if overlap := matcher.find_overlap(comparison, comparison.snapshot.manifest):
                listing = overlap.listing
                if comparison.listing_id != listing.id or options != self.get_options(listing):
                    overlap = Overlap(listing, self._compare(listing, self.get_options(listing)))
                return self._complete_manifest_plan(overlap.comparison, overlap)
            if guess in (matcher.expected, None):
                unmatched = unmatched or comparison
        if unmatched is None:
            raise errors[0]
        # The guards compare with the listing that it was taken for, since truncation can leave too few ids to match.
        plan = self._complete_manifest_plan(unmatched, None)
        if matcher.expected and unmatched.listing_id == matcher.expected.id:
            plan.comparison = self._compare(None, unmatched.snapshot.options)
        return plan

    def _compare(self, listing: StoredListing | None, options: StoredOptions) -> Comparison:
        if (manifest := self._manifests.get(key := options.model_dump_json())) is None:
            manifest = self._manifests[key] = read_manifest(self._source, self.snapshot_path, options)
        if manifest.key and self._options.prune:
            message = f"{self._source.file_name} has no column of images, so nothing can be pruned by it."
            raise InvalidInput("invalid_request", message)
        source_name = listing.source if listing else self._directory_source_name
        column_types = {} if self._options.overwrite else self._state.columns
        snapshot = Snapshot(self._source, source_name, options, manifest, column_types)
        manifest_name = listing.manifest if listing else self._create_manifest_name(source_name)
        return Comparison(
            self._target, snapshot, manifest_name, self._options, source_name not in self._state.locations
        )

    def _create_manifest_name(self, source_name: str) -> str:
        used_names = {listing.manifest for listing in self._state.listings if listing.source == source_name}
        file_name = (self._source.file_name or "")[-MAX_ID_LENGTH // 2 :]
        return find_unused_name(file_name, used_names)

    def _complete_manifest_plan(self, comparison: Comparison, overlap: Overlap | None) -> Plan:
        manifest, options = comparison.snapshot.manifest, self._options
        assert manifest
        plan = Plan(comparison, overlap.listing if overlap else None, self._build_state(comparison))
        if overlap:
            plan.merged_ids = self.matcher.find_merged_ids(overlap, manifest)
        if overlap and options.prune:
            missing, merged_ids = overlap.missing, set(plan.merged_ids)
            plan.missing_ids, plan.previous_count = missing.ids, overlap.previous_count
            # An item without an id keeps it when its URL changes.
            relocated = {index for index, origin in enumerate(missing.origins) if origin} - set(overlap.gone_indexes)
            plan.prune_ids = [
                item_id
                for index, item_id in enumerate(missing.ids)
                if index not in relocated and merged_ids.issuperset(missing.holders[index])
            ]
        previous = overlap or (Overlap(self.matcher.expected, comparison) if self.matcher.expected else None)
        try:
            if not options.force:
                self._run_manifest_guards(plan, manifest, overlap, previous)
        except Conflict as refusal:
            plan.refusal = refusal
        if previous and not options.force:
            state = previous.listing.state
            is_complete = state.ends_with_newline is False and not manifest_guards.is_tail_missing(previous)
            plan.state.ends_with_newline = manifest_guards.get_newline_state(state, manifest, is_complete)
            if not plan.applies_last_row:
                plan.state.last_row = state.last_row or plan.state.last_row
        return plan

    def _run_manifest_guards(
        self, plan: Plan, manifest: Manifest, overlap: Overlap | None, previous: Overlap | None
    ) -> None:
        comparison = plan.comparison
        if previous:
            manifest_guards.check_ids_kept(previous)
            if overlap or self.matcher.is_expected_certain or self._has_same_layout(previous, manifest):
                plan.applies_last_row = manifest_guards.check_ending(previous, manifest)
        self.matcher.check_unambiguous(comparison, overlap)
        if overlap and plan.missing_ids:
            # A new row without an id may turn out to be a missing image at another URL.
            unidentified_count = sum("origin" in entry.fields for entry in comparison.iterate_entries("add"))
            missing_count = max(len(overlap.gone_indexes) - unidentified_count, 0)
            file_name, fault = self._source.file_name or "", comparison.snapshot.fault
            check_prunable(file_name, overlap.previous_count, len(comparison.actions), missing_count, fault)
            manifest_guards.check_unmodified(overlap)

    def _has_same_layout(self, previous: Overlap, manifest: Manifest) -> bool:
        state = previous.listing.state
        return state.location == self._source.location and set(state.column_names) == set(manifest.metadata_keys)

    def _build_state(self, comparison: Comparison) -> ListingState:
        source, snapshot = self._source, comparison.snapshot
        state = ListingState(location=source.location, directory_id=source.directory_id, options=snapshot.options)
        if manifest := snapshot.manifest:
            state.file_name, state.shop = source.file_name, manifest.shop_name
            state.column_names = [name for name in manifest.metadata_keys if is_storable_name(name)]
            state.ends_with_newline = manifest.ending.has_newline
            state.last_row = manifest_guards.describe_last_row(comparison, manifest)
        return state
