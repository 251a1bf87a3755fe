"""Chooses the kind of `Source` for a path or a URL."""

import os
from pathlib import Path

from likelens.common.progress import Watch
from likelens.common.s3 import S3Path, is_s3
from likelens.errors import InvalidInput
from likelens.schemas.jobs import IndexJobRequest
from likelens.schemas.prepared import InputRules
from likelens.sources.buckets import BucketSource
from likelens.sources.entries import allowed_path, check_allowed_object, is_url
from likelens.sources.folders import IMAGE_SUFFIXES
from likelens.sources.local import LocalSource
from likelens.sources.manifests import is_manifest
from likelens.sources.protocol import AllowedPaths, FilePath, Source
from likelens.sources.remote import UploadSource, UrlSource, looks_like_feed
from likelens.sources.vector_files import is_binary_vector_file


def parse_path(path: str | os.PathLike[str]) -> FilePath:
    return S3Path.parse(str(path)) if is_s3(path) else Path(path)


def open_source(location: str | os.PathLike[str], is_feed: bool = False) -> Source | None:
    """Return None for a single image. `is_feed` says that a URL is a manifest, whatever its suffix. Nothing is read."""
    if is_url(location):
        return UrlSource(str(location)) if is_feed or looks_like_feed(str(location)) else None
    return _open_path(parse_path(location), None, lambda: None)


def resolve_job_paths(request: IndexJobRequest) -> IndexJobRequest:
    """Make a local path absolute, because the job may resume in another working directory."""
    field = "folder" if request.folder else "manifest"
    location = getattr(request, field)
    if request.manifest_base64 or is_url(location) or is_s3(location):
        return request
    return request.model_copy(update={field: str(Path(location).absolute())})


def open_job_source(
    request: IndexJobRequest,
    allowed_paths: AllowedPaths,
    rules: InputRules,
    check_cancelled: Watch = lambda: None,
    received_at: float | None = None,
) -> Source:
    """Open a request's `folder` or `manifest` on the server. Raise unless it is under `allowed_paths`."""
    location = request.folder or request.manifest or ""
    if request.manifest_base64:
        return UploadSource(location, request.manifest_base64, received_at)
    if is_url(request.manifest):
        return UrlSource(location, rules.allow_private_urls, rules.user_agent, check_cancelled)
    if isinstance(path := parse_path(location), S3Path):
        if allowed_paths is not None:
            check_allowed_object(path, allowed_paths)
        source = BucketSource(path) if request.folder else _open_path(path, allowed_paths, check_cancelled)
    else:
        path = path.resolve() if allowed_paths is None else allowed_path(path, allowed_paths)
        source = _open_path(path, allowed_paths, check_cancelled) if path.exists() else None
    if not source or bool(source.file_name) != bool(request.manifest):
        raise InvalidInput("source_not_found", f"There is no {'folder' if request.folder else 'manifest'} {location}.")
    return source


def _open_path(path: FilePath, allowed_paths: AllowedPaths, check_cancelled: Watch) -> Source | None:
    is_table = is_manifest(path) or is_binary_vector_file(path)
    if isinstance(path, Path):
        return LocalSource(path, allowed_paths) if is_table or path.is_dir() else None
    # In a bucket, the suffix decides. A key that ends in a slash has none.
    return (
        None if path.suffix.lower() in IMAGE_SUFFIXES else BucketSource(path, is_table, allowed_paths, check_cancelled)
    )
