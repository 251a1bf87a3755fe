"""Recognises a directory's stored source by its path and contents. The host name plays no part."""

from itertools import islice

from likelens.common.names import find_unused_name
from likelens.schemas.sources import SyncState
from likelens.sources.entries import Entry
from likelens.sources.protocol import Source
from likelens.sources.sync.moves import get_size, get_size_and_mtime
from likelens.sources.sync.target import SyncTarget, iterate_stored_files

MAX_SCANNED_FILES, SAMPLE_SIZE = 5000, 50


def find_source_name(target: SyncTarget, state: SyncState, source: Source) -> str:
    """Return the name of the stored source that the directory continues, or else an unused name."""
    directories = {listing.source: listing.state for listing in state.listings if not listing.manifest}
    # A listing's location has no host name, unlike the one that format 2 stored for its source.
    locations = state.locations | {listing.source: listing.state.location for listing in reversed(state.listings)}
    locations |= {name: directory.location for name, directory in directories.items()}
    names = [name for name, location in locations.items() if location == source.location]
    names.sort(key=lambda name: name not in directories)
    if source.directory_id is None:  # a URL or a bucket means the same on every machine
        return names[0] if names else find_unused_name(source.name, set(locations))
    same_inode = {listing.source for listing in state.listings if listing.state.directory_id == source.directory_id}
    if len(names) == 1 and names[0] in same_inode:
        return names[0]
    moved_names = [name for name, location in locations.items() if source.is_location_gone(location)]
    shares = {name: _measure_shared_files(target, name, source) for name in (*names, *moved_names)}
    candidates = [name for name in names if shares[name] != 0 or name in same_inode]
    if names and not (candidates or source.file_name or next(source.list_files({}, ignore_scope=True), None)):
        candidates = names  # an empty mount point, which the prune guard reports
    candidates = candidates or [name for name in moved_names if (shares[name] or 0) > 0.5]
    return max(candidates, key=lambda name: shares[name] or 0, default=find_unused_name(source.name, set(locations)))


def _measure_shared_files(target: SyncTarget, name: str, source: Source) -> float | None:
    """Return the fraction of a sample of the stored files that the directory has, or None if none are stored."""
    stored = [
        (relative, file)
        for relative, file in islice(iterate_stored_files(target, name), MAX_SCANNED_FILES)
        if not file.moved
    ]
    if not (sample := stored[:: len(stored) // SAMPLE_SIZE + 1]):
        return None
    missing = []
    for relative, file in sample:
        stamp = source.get_stamp(relative)
        is_same_size = stamp and get_size(stamp) == get_size(file.stamp or stamp)
        if not (is_same_size and Entry(content=source.get_path(relative)).compute_hash() == file.content):
            missing.append(file)
    if len(missing) == len(sample) and not source.file_name:  # they may all have been renamed
        paths = {get_size_and_mtime(file.stamp): file.path for file in source.list_files({}, ignore_scope=True)}
        missing = [
            file
            for file in missing
            if Entry(content=paths.get(get_size_and_mtime(file.stamp))).compute_hash() != file.content
        ]
    return 1 - len(missing) / len(sample)
