"""A directory or a file on this machine."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from likelens.common.s3 import S3Path
from likelens.errors import InvalidInput
from likelens.sources.buckets import ObjectIndex
from likelens.sources.entries import allowed_path, printable
from likelens.sources.folders import FoundFile, Scope, as_on_disk, is_gone, path_in, stamp_of, walk
from likelens.sources.protocol import AllowedPaths, FilePath, Source, create_temporary_path
from likelens.sources.references import resolve_reference


class LocalSource(Source):
    def __init__(self, path: Path, allowed_paths: AllowedPaths = None, scope: Scope | None = None) -> None:
        """With a `scope`, `path` is a directory, of which only that part is synced."""
        is_directory = bool(scope) or path.is_dir()
        self._path, self._allowed_paths, self._scope = path.absolute(), allowed_paths, scope
        self._directory = (path if is_directory else path.parent).resolve()
        self._base = self._path.parent  # of a manifest's relative paths
        self._objects, self._snapshot_stamp = ObjectIndex(allowed_paths), ""
        self.name, self.location = printable(self._directory.name) or "root", printable(self._directory)
        self.file_name = None if is_directory else printable(path.name)
        self.directory_id = str(self._directory.stat().st_ino) if self._directory.is_dir() else "missing"

    def get_file(self) -> Path:
        return self._path

    def snapshot_file(self) -> Path:
        try:
            self._snapshot_stamp = stamp_of(self._path)
            return shutil.copyfile(self._path, create_temporary_path(self, self._path.name))
        except OSError as error:
            message = f"{self.file_name}: cannot read the file ({error.strerror}). Check the path."
            raise InvalidInput("invalid_manifest", message) from error

    def is_modified(self, min_age_seconds: float = 0) -> bool:
        try:
            age_seconds = time.time() - self._path.stat().st_mtime
            if stamp_of(self._path) == self._snapshot_stamp and age_seconds < min_age_seconds:
                time.sleep(min(min_age_seconds - age_seconds, min_age_seconds))
            return stamp_of(self._path) != self._snapshot_stamp
        except OSError:
            return True

    def resolve_image(self, reference: str) -> FilePath | str:
        return resolve_reference(self._base, reference)

    def stat_image(self, path: FilePath) -> tuple[FilePath, str]:
        if isinstance(path, S3Path):
            return self._objects.stat_object(path)
        found = as_on_disk(path)
        return found, stamp_of(found if self._allowed_paths is None else allowed_path(found, self._allowed_paths))

    def list_files(self, left_out: dict[str, str], ignore_scope: bool = False) -> Iterator[FoundFile]:
        return walk(self._directory, self._allowed_paths, left_out, None if ignore_scope else self._scope)

    def is_in_scope(self, relative: str) -> bool:
        return not self._scope or self._scope.covers(relative)

    def get_path(self, relative: str) -> Path:
        return path_in(self._directory, relative)

    def get_relative_path(self, path: FilePath) -> str | None:
        return printable(Path(os.path.relpath(path, self._directory)).as_posix()) if isinstance(path, Path) else None

    def get_stamp(self, relative: str) -> str | None:
        try:
            return stamp_of(self.get_path(relative))
        except OSError, ValueError:
            return None

    def is_gone(self, relative: str) -> bool:
        return is_gone(self._directory, relative)

    def has_directory(self, relative: str) -> bool:
        return self.get_path(relative).is_dir()

    def is_location_gone(self, location: str, file_name: str | None = None) -> bool:
        return location.startswith("/") and not os.path.lexists(Path(location, file_name or ""))
