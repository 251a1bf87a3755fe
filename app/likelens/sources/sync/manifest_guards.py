"""Checks that a snapshot of a manifest is complete, by comparing its end and its ids with those of the last sync."""

from itertools import chain

from likelens.errors import Conflict
from likelens.schemas.sources import LastRow, ListingState, origin_digest
from likelens.sources.manifests import Manifest
from likelens.sources.manifests.spellings import as_text
from likelens.sources.sync.comparison import Comparison
from likelens.sources.sync.manifest_identity import Overlap
from likelens.sources.sync.prune_guard import build_truncation_error

MAX_STORED_CELL_LENGTH = 512
WRITER_PAUSE_SECONDS = 1  # how long an exporter may pause between two rows and still be noticed


def describe_last_row(comparison: Comparison, manifest: Manifest) -> LastRow | None:
    if not (entry := comparison.last_valid_entry):
        return None
    key_digest, ending = origin_digest(str(entry.fields.get("id") or entry.fields.get("origin"))), manifest.ending
    last_row = LastRow(key_digest=key_digest, has_trailer=_has_trailer(comparison, manifest))
    if not (ending.has_newline or last_row.has_trailer):
        last_row.cell_count = len(ending.last_cells)
        last_row.last_cell = ending.last_cell[:MAX_STORED_CELL_LENGTH].partition("\0")[0] or None
    return last_row


def is_tail_missing(overlap: Overlap) -> bool:
    """Whether the row that was last before is gone, as it is from every truncated version of that file."""
    last_row, comparison = overlap.listing.state.last_row, overlap.comparison
    keys = chain(reversed(comparison.ids), reversed(comparison.origins))
    if last_row and any(origin_digest(key) == last_row.key_digest for key in keys):
        return False
    if comparison.is_value_table:
        return False
    if not overlap.shared_count:  # another file, unless it was cut inside the id of its first row
        return len(comparison.actions) == 1 and comparison.snapshot.get_entry(0).original in overlap.missing.originals
    return bool(overlap.gone_indexes or (last_row and not comparison.origins and not comparison.moves))


def check_ending(overlap: Overlap, manifest: Manifest) -> bool:
    """Raise if the file is truncated. Return False if only its last row may be, and so must not be applied."""
    comparison, state, ending = overlap.comparison, overlap.listing.state, manifest.ending
    snapshot, file_name = comparison.snapshot, comparison.snapshot.source.file_name or ""
    last_actions = {comparison.actions[index] for index in snapshot.last_row_indexes}
    if _has_trailer(comparison, manifest):
        # An error message can follow any byte of the row before it, which then has a line break all the same.
        is_new_trailer = not (state.last_row and state.last_row.has_trailer)
        is_message = len(ending.last_cells) < max(ending.column_count, 2) and bool(ending.last_cells)
        if is_tail_missing(overlap) or (is_new_trailer and is_message and comparison.is_last_write_a_change):
            reason = f"line {manifest.last_line} cannot be read, as when an exporter stops with an error"
            raise build_truncation_error(file_name, reason)
    if ending.has_newline:
        return True
    # A last row that changes nothing from its final cell onward has the value of the last sync there.
    is_unchanged = bool(last_actions) and last_actions.isdisjoint(("add", "fail"))
    is_unchanged &= comparison.last_row_fields.isdisjoint((*ending.trailing_names, "original"))
    last_row = describe_last_row(comparison, manifest)
    is_same_row = bool(last_row and state.last_row and last_row.key_digest == state.last_row.key_digest)
    if state.ends_with_newline:
        is_truncated = not is_unchanged or is_tail_missing(overlap) or bool(overlap.gone_indexes and not is_same_row)
    elif is_unchanged or _is_whole_number(comparison, manifest):
        is_truncated = ending.has_unusual_number and is_tail_missing(overlap)
    else:
        has_become_last = comparison.is_last_row_stored and not is_same_row
        is_truncated = is_tail_missing(overlap) or bool(has_become_last and overlap.gone_indexes)
    if is_truncated:
        raise build_truncation_error(file_name, f"it ends in line {manifest.last_line} without a line break")
    if is_unchanged or not last_row:
        return True
    if not state.last_row:
        return not (ending.is_mid_row or comparison.is_last_row_stored)
    return not (ending.is_mid_row or (is_same_row and _is_prefix(last_row, state.last_row)))


def check_ids_kept(overlap: Overlap) -> None:
    """Raise if most of the images have new ids, as when the `id` column is renamed."""
    comparison = overlap.comparison
    if "add" not in comparison.actions or len(overlap.gone_indexes) < 2:
        return
    gone_originals = {overlap.missing.originals[index] for index in overlap.gone_indexes}
    changed_count = len(gone_originals & {entry.original for entry in comparison.iterate_entries("add")} - {None})
    if changed_count >= 2 and 2 * changed_count > min(overlap.previous_count, len(comparison.actions)):
        raise Conflict(
            "ids_changed",
            f"{comparison.snapshot.source.file_name} gives new ids to {changed_count} stored images. If its id column "
            "was renamed, add --column id=HEADER. To replace the items and lose their edits, add --prune --force.",
        )


def check_unmodified(overlap: Overlap) -> None:
    """Raise if the snapshot lacks rows because it was taken while an exporter was writing the file."""
    source = overlap.comparison.snapshot.source
    if source.is_modified(WRITER_PAUSE_SECONDS if is_tail_missing(overlap) else 0):
        raise build_truncation_error(source.file_name or "", "it was being written while it was read")


def get_newline_state(previous: ListingState | None, manifest: Manifest, is_complete: bool) -> bool | None:
    """A file that ends in a line break by chance, or lacks one after an edit, does not change what is expected."""
    if previous is None or previous.ends_with_newline is None:
        return manifest.ending.has_newline
    return previous.ends_with_newline or (manifest.ending.has_newline and is_complete)


def _has_trailer(comparison: Comparison, manifest: Manifest) -> bool:
    """Whether the last line is neither a readable row nor a stored item whose image is missing."""
    has_failed = any(
        comparison.snapshot.get_entry(index).problem for index in comparison.snapshot.last_row_indexes[-1:]
    )
    return manifest.is_last_row_unreadable or (has_failed and not comparison.is_last_row_stored)


def _is_whole_number(comparison: Comparison, manifest: Manifest) -> bool:
    """Whether the file ends in a changed number that has the usual format and is no prefix of its old value."""
    ending, entry = manifest.ending, comparison.last_valid_entry
    if not entry or len(ending.trailing_names) != 1 or ending.has_unusual_number:
        return False
    [name] = ending.trailing_names
    values = entry.fields.get("metadata", {}).get(name), comparison.fetch_synced_values(entry).get(name)
    if not all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return False
    return not as_text(values[1]).startswith(as_text(values[0]))


def _is_prefix(row: LastRow, earlier: LastRow) -> bool:
    cell, earlier_cell = row.last_cell or "", earlier.last_cell or ""
    if row.cell_count != earlier.cell_count:
        return row.cell_count < earlier.cell_count
    return cell != earlier_cell and earlier_cell.startswith(cell)
