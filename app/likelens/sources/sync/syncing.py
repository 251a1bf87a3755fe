"""One sync, from its snapshot to its last write."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from likelens.common.pipelines import batched
from likelens.errors import InvalidInput
from likelens.limits import MAX_BATCH
from likelens.schemas.items import LeftOut
from likelens.schemas.sources import (
    ListingClaim,
    MoveRequest,
    RowAction,
    SourceRequest,
    SyncOptions,
    SyncPlan,
    SyncStep,
    is_storable_name,
)
from likelens.sources.entries import Entry
from likelens.sources.protocol import Source
from likelens.sources.sync.moves import batch_moves
from likelens.sources.sync.planning import Planner
from likelens.sources.sync.target import SyncTarget

IDENTITY_FIELDS = ("id", "origin", "url")
POSSIBLY_TRUNCATED = (
    "the file ends in this row without a line break, and the row may be cut short. If it is right, add --force."
)


class Sync:
    """Call `create_plan`. To apply the plan, call `begin`, send the entries that it returns, and call `prune`."""

    def __init__(self, target: SyncTarget, source: Source, options: SyncOptions) -> None:
        self._target, self._source, self._options = target, source, options
        self._state = target.get_sync_state()  # before the snapshot, so that no older snapshot gets a later time
        self._snapshot_time = int(source.received_at * 1e6) if source.received_at else self._state.snapshot_time
        self.planner = Planner(target, self._state, source, options)

    def create_plan(self) -> None:
        self.plan = self.planner.create_plan()

    def check_plan(self) -> None:
        """Raise the error of the guard that the plan failed, if any."""
        if self.plan.refusal:
            raise self.plan.refusal

    @property
    def entry_count(self) -> int:
        return len(self.plan.comparison.actions)

    @property
    def has_changes(self) -> bool:
        plan = self.plan
        return bool(plan.missing_ids or not {"unchanged", "skip"}.issuperset(plan.comparison.actions))

    def describe_plan(self, max_ids: int | None = None) -> SyncPlan:
        """Files whose stamps have changed are hashed, so that one which was only touched counts as unchanged."""
        comparison, counts = self.plan.comparison, Counter(prune=len(self.plan.prune_ids))
        ids: dict[str, list[str]] = {"add": [], "update": [], "fail": [], "prune": self.plan.prune_ids[:max_ids]}
        for index, (entry, action) in enumerate(self._iterate_planned_entries()):
            is_only_touched = (
                index in comparison.stored_contents and comparison.stored_contents[index] == entry.compute_hash()
            )
            if action == "refresh" or (action == "update" and is_only_touched):
                action = "unchanged"
            elif action == "add" and is_only_touched and not self._options.undelete:
                action = "skip"
            counts[action] += 1
            if action in ids and (max_ids is None or counts[action] <= max_ids):
                ids[action].append(entry.name or f"row {index + 1}")
        return SyncPlan(
            source=comparison.snapshot.source_name,
            manifest=comparison.manifest_name,
            options=comparison.snapshot.options,
            counts={name: counts[name] for name in (*ids, "unchanged", "skip")},
            **ids,
        )

    def begin(self) -> Iterable[Entry]:
        """Claim the listing, move the renamed files, and return every entry. Unchanged ones are `settled`."""
        self.check_plan()
        claimed = self._target.claim_source(self._build_claim())
        if claimed.write_count != (self.plan.listing.write_count if self.plan.listing else 0):
            self.plan = self.planner.recompute_plan(self.plan)
            self.check_plan()
        for moves in batch_moves(self.plan.comparison.moves):
            self._target.move_files(MoveRequest(moves=moves, **self._step_fields))
        return self._iterate_entries_to_send()

    def prune(self) -> int:
        """Delete the items whose files or rows are gone, and return their count."""
        plan, comparison = self.plan, self.plan.comparison
        if not comparison.manifest_name:
            prefix = f"{comparison.snapshot.source_name}/"
            ids = (item_id for item_id in plan.prune_ids if self._source.is_gone(item_id.removeprefix(prefix)))
            return sum(
                self._target.prune_files(batch, SyncStep(**self._step_fields)) for batch in batched(ids, MAX_BATCH)
            )
        if not plan.missing_ids:
            return 0
        fields = {
            "snapshot_time": self._snapshot_time,
            "previous_count": plan.previous_count,
            "force": self._options.force,
        }
        request = comparison.build_delist_request(comparison.snapshot.source_name, comparison.manifest_name, **fields)
        return self._target.prune_delisted(request)

    def get_left_out(self) -> list[LeftOut]:
        return [LeftOut(name=name, reason=reason) for name, reason in self.plan.comparison.snapshot.left_out.items()]

    @property
    def _step_fields(self) -> dict[str, Any]:
        comparison = self.plan.comparison
        return {
            "source": comparison.snapshot.source_name,
            "manifest": comparison.manifest_name,
            "snapshot_time": self._snapshot_time,
        }

    def _build_claim(self) -> SourceRequest:
        plan, snapshot = self.plan, self.plan.comparison.snapshot
        types = snapshot.manifest.types if snapshot.manifest else {}
        return SourceRequest(
            location=self._source.location,
            name=snapshot.source_name,
            join=True,
            columns={name: column_type for name, column_type in types.items() if is_storable_name(name)},
            retype=self._options.overwrite,
            origins=plan.comparison.origins or None,
            listing=ListingClaim(
                manifest=plan.comparison.manifest_name,
                snapshot_time=self._snapshot_time,
                state=plan.state,
                is_new_source=snapshot.source_name not in self._state.locations and not self._options.source,
                merged_ids=plan.merged_ids,
            ),
        )

    def _iterate_planned_entries(self) -> Iterator[tuple[Entry, RowAction]]:
        comparison = self.plan.comparison
        snapshot, manifest = comparison.snapshot, comparison.snapshot.manifest
        for index, (entry, action) in enumerate(zip(snapshot, comparison.actions, strict=True)):
            if manifest and not self.plan.applies_last_row and index in snapshot.last_row_indexes:
                problem = InvalidInput("bad_row", f"Line {manifest.last_line}: {POSSIBLY_TRUNCATED}")
                yield (
                    Entry(
                        {name: entry.fields[name] for name in IDENTITY_FIELDS if name in entry.fields}, problem=problem
                    ),
                    "fail",
                )
            else:
                yield entry, action

    def _iterate_entries_to_send(self) -> Iterator[Entry]:
        comparison = self.plan.comparison
        if comparison.is_value_table:
            yield from (entry for entry, _ in self._iterate_planned_entries())
            return
        shared_fields = comparison.shared_fields | {"snapshot_time": self._snapshot_time}
        moved_ids = {move.new for move in comparison.moves}
        for entry, action in self._iterate_planned_entries():
            fields = entry.fields | shared_fields
            if entry.problem and "metadata" not in entry.fields:  # a row or a file that cannot be read has no values
                yield entry
            elif fields.get("id") in moved_ids:
                yield Entry(fields, entry.content, outcome="indexed", early_fields=fields)
            elif action == "skip" or (action == "unchanged" and "url" not in fields):
                yield Entry(fields, outcome="skipped" if action == "skip" else "unchanged", settled=True)
            elif action == "unchanged":  # only the host can tell whether the image has changed
                identity = {name: fields[name] for name in IDENTITY_FIELDS if name in fields}
                yield Entry(fields, early_fields=identity | shared_fields)
            else:
                yield replace(entry, fields=fields, early_fields=None if action == "add" else fields)
