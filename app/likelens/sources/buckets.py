"""A prefix in a bucket, read as a folder is."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from likelens.common.progress import Watch
from likelens.common.s3 import S3Path
from likelens.common.text import composed
from likelens.errors import Forbidden, InvalidInput
from likelens.sources.entries import check_allowed_object
from likelens.sources.folders import (
    CAMERA_RAW,
    CAMERA_RAW_SUFFIXES,
    HIDDEN,
    IMAGE_SUFFIXES,
    NOT_AN_IMAGE,
    TWIN,
    FoundFile,
    is_skipped,
)
from likelens.sources.protocol import AllowedPaths, FilePath, Source, create_temporary_path
from likelens.sources.references import resolve_reference

Objects = dict[str, tuple[str, str]]
"""By the composed form of its name under a prefix, an object's own name and its stamp."""


def _objects(prefix: S3Path, deep: bool, left_out: dict[str, str]) -> Objects:
    found: Objects = {}
    for name, size, tag in prefix.objects(deep):
        relative = composed(name)
        if relative in found:
            left_out[found[relative][0] if name == relative else name] = TWIN
        if relative not in found or name == relative:
            found[relative] = name, f"{size}:{tag}"  # a rename keeps the ETag, as it keeps a file's age
    return found


class ObjectIndex:
    """Finds the objects that a manifest names. One listing of their prefix spares a request for each."""

    def __init__(self, allowed_paths: AllowedPaths) -> None:
        self._allowed_paths = allowed_paths
        self._prefixes: dict[S3Path, Objects | InvalidInput] = {}

    def stat_object(self, path: S3Path) -> tuple[S3Path, str]:
        """Return the object as the bucket spells it, and its stamp."""
        if self._allowed_paths is not None:
            check_allowed_object(path, self._allowed_paths)
        if path.parent not in self._prefixes:
            try:
                self._prefixes[path.parent] = _objects(path.parent, False, {})
            except InvalidInput as error:
                self._prefixes[path.parent] = error
        if isinstance(objects := self._prefixes[path.parent], InvalidInput):
            raise objects.with_traceback(None)
        if not (found := objects.get(composed(path.name))):
            raise FileNotFoundError(str(path))
        return _under(path.parent, found[0]), found[1]


class BucketSource(Source):
    """A prefix is listed once, so a whole sync sees it as of one moment. A failed listing stops the sync."""

    def __init__(
        self,
        path: S3Path,
        is_file: bool = False,
        allowed_paths: AllowedPaths = None,
        check_cancelled: Watch = lambda: None,
    ) -> None:
        self._path, self._check_cancelled, self._index = path, check_cancelled, ObjectIndex(allowed_paths)
        self._prefix = path.parent if is_file else S3Path(path.bucket, path.key.rstrip("/"))
        self.name, self.location, self.file_name = self._prefix.name, str(self._prefix), path.name if is_file else None
        self._twins: dict[str, str] = {}

    def get_file(self) -> Path:
        return self._download

    def resolve_image(self, reference: str) -> FilePath | str:
        return resolve_reference(self._prefix, reference)

    def stat_image(self, path: FilePath) -> tuple[FilePath, str]:
        assert isinstance(path, S3Path)
        return self._index.stat_object(path)

    @cached_property
    def _download(self) -> Path:
        self._path.download(path := create_temporary_path(self, self._path.name), self._check_cancelled)
        return path

    @cached_property
    def _listed(self) -> Objects:
        if objects := _objects(self._prefix, True, self._twins):
            return objects
        raise InvalidInput("source_not_found", f"There is nothing under {self._prefix}/.")

    def list_files(self, left_out: dict[str, str], ignore_scope: bool = False) -> Iterator[FoundFile]:
        for relative, (name, stamp) in self._listed.items():
            parts = relative.split("/")
            ending = posixpath.splitext(parts[-1])[1].lower()
            if hidden := next((depth for depth, part in enumerate(parts, 1) if is_skipped(part)), None):
                left_out["/".join(parts[:hidden])] = HIDDEN
            # A look at an object's first bytes would cost a request in every sync, so one with no ending is just tried.
            elif ending in IMAGE_SUFFIXES or not (ending or stamp.startswith("0:")):
                yield FoundFile(_under(self._prefix, name), relative, stamp)
            else:
                left_out[relative] = CAMERA_RAW if ending in CAMERA_RAW_SUFFIXES else NOT_AN_IMAGE
        left_out |= self._twins

    def get_path(self, relative: str) -> S3Path:
        return self._prefix / relative

    def get_relative_path(self, path: FilePath) -> str | None:
        if isinstance(path, S3Path) and path.bucket == self._prefix.bucket:
            return posixpath.relpath(f"/{path.key}", f"/{self._prefix.key}")
        return None

    def get_stamp(self, relative: str) -> str | None:
        try:
            # A manifest's prefix is never listed whole.
            return (self._index.stat_object(self._prefix / relative) if self.file_name else self._listed[relative])[1]
        except InvalidInput, Forbidden, FileNotFoundError, KeyError:
            return None

    def is_gone(self, relative: str) -> bool:
        return self.get_stamp(relative) is None


def _under(prefix: S3Path, name: str) -> S3Path:
    """Unlike `/`, this keeps a name such as a//b as it is."""
    return S3Path(prefix.bucket, f"{prefix.key}/{name}" if prefix.key else name)
