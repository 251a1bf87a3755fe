"""What a sync needs from a directory, a bucket, a URL or an upload."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from likelens.common.s3 import S3Path
from likelens.sources.folders import FoundFile

FilePath = Path | S3Path
AllowedPaths = Sequence[Path] | None
"""The directories and bucket prefixes that may be read. None allows any."""


class Source(Protocol):
    """A directory of images or, if `file_name` is set, one manifest or vector file in a directory.

    A file in that directory is named by its `relative` path. The defaults suit a source that has no such files.
    """

    name: str
    """The name of a new stored source, and so the prefix of the ids that are made from paths."""
    location: str
    """The directory, without a host name or credentials."""
    file_name: str | None = None
    directory_id: str | None = None
    """The inode number, for a `location` that can mean different directories on different machines."""
    received_at: float | None = None
    """When the contents were received, if that was before the sync started."""

    def get_file(self) -> Path:
        """Return a local path of `file_name`, which lasts as long as this object. A remote file is downloaded once."""

    def snapshot_file(self) -> Path:
        """Like `get_file`, but no other process can change the result."""
        return self.get_file()

    def is_modified(self, min_age_seconds: float = 0) -> bool:
        """Whether `file_name` has changed since the snapshot, once its last write is `min_age_seconds` old."""
        return False

    def resolve_image(self, reference: str) -> FilePath | str:
        """Return the file or the URL that a manifest's cell names."""

    def stat_image(self, path: FilePath) -> tuple[FilePath, str]:
        """Return a resolved image as its file system spells it, and its stamp."""
        raise FileNotFoundError(str(path))

    def list_files(self, left_out: dict[str, str], ignore_scope: bool = False) -> Iterator[FoundFile]:
        """Yield the images that this sync covers. `left_out` gets every other path, with the reason."""
        return iter(())

    def is_in_scope(self, relative: str) -> bool:
        return True

    def get_path(self, relative: str) -> FilePath | None:
        return None

    def get_relative_path(self, path: FilePath) -> str | None:
        return None

    def get_stamp(self, relative: str) -> str | None:
        return None

    def is_gone(self, relative: str) -> bool:
        """Whether the file is certainly absent, and not just unreadable."""
        return False

    def has_directory(self, relative: str) -> bool:
        return False

    def is_location_gone(self, location: str, file_name: str | None = None) -> bool:
        """Whether a location that an earlier sync stored, or a file in it, certainly no longer exists."""
        return False


def create_temporary_path(owner: object, file_name: str) -> Path:
    """Return a path in a private directory, which is deleted when `owner` is garbage-collected."""
    directory = Path(tempfile.mkdtemp(prefix="likelens-feed-"))
    weakref.finalize(owner, shutil.rmtree, directory, ignore_errors=True)
    return directory / (re.sub(r"[^\w.() -]", "_", file_name)[-60:].lstrip(".") or "feed")
