"""Checks that a directory is the one that was synced before, and that its drives are mounted."""

from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

from likelens.errors import Conflict
from likelens.sources.entries import printable
from likelens.sources.protocol import Source
from likelens.sources.sync.comparison import Comparison
from likelens.sources.sync.target import SyncTarget, iterate_stored_files

MIN_MISSING_FILES = 20
MIN_MISSING_FROM_EMPTY_DIRECTORY = 3
MIN_REPLACED_FILES = 5


def check_mounted(source: Source, gone_paths: list[str]) -> None:
    """Any subdirectory may be a drive of its own, so each is checked by the images under it."""
    if not gone_paths:
        return
    present_counts = _count_by_directory(
        file.relative for file in source.list_files({}, ignore_scope=True) if not file.problem
    )
    for directory, missing_count in sorted(_count_by_directory(gone_paths).items()):
        relative, present_count = directory.as_posix(), present_counts[directory]
        is_mount_point = missing_count >= MIN_MISSING_FROM_EMPTY_DIRECTORY and source.has_directory(relative)
        is_empty = not present_count and (not directory.parts or is_mount_point)
        if is_empty or (missing_count > present_count and missing_count >= MIN_MISSING_FILES):
            raise Conflict(
                "looks_unmounted",
                f"{printable(str(source.get_path(relative)))} looks unmounted: it has {present_count} images, and "
                f"{missing_count} stored ones are gone. If they were deleted on purpose, add --force.",
            )


def check_same_directory(target: SyncTarget, comparison: Comparison, prune_count: int) -> None:
    """Raise if no stored file remains. The roots of two machines' drives can have the same path and inode number."""
    snapshot = comparison.snapshot
    if snapshot.source.directory_id is None or comparison.actions.count("update") + prune_count < MIN_REPLACED_FILES:
        return
    if comparison.moves or not {"unchanged", "refresh", "skip"}.isdisjoint(comparison.actions):
        return
    departed, entries = comparison.departed_files, enumerate(snapshot)
    if any(relative not in departed for relative, _ in iterate_stored_files(target, snapshot.source_name)):
        return
    contents = {file.content for file in departed.values()}
    if not any(entry.compute_hash() in contents for index, entry in entries if comparison.actions[index] != "fail"):
        raise Conflict(
            "ambiguous_source",
            f"{snapshot.source.location} has none of the images of the source {snapshot.source_name!r}. If they were "
            f"all replaced, add --source {snapshot.source_name!r}. If it is another directory, add --source with a "
            "new name.",
        )


def _count_by_directory(paths: Iterable[str]) -> Counter[PurePosixPath]:
    return Counter(parent for relative in paths for parent in PurePosixPath(relative).parents)
