"""Resolves the image references of a manifest that is on a disk or in a bucket, and so may name files."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from likelens.common.s3 import S3Path, is_s3
from likelens.errors import InvalidInput

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_FILE_URL = re.compile(r"file://(?:localhost)?(?:/(?=[a-z]:))?", re.IGNORECASE)


def is_remote_reference(reference: str) -> bool:
    return bool(_URL.match(reference) and not _FILE_URL.match(reference))


def resolve_reference(directory: Path | S3Path, reference: str) -> Path | S3Path | str:
    if is_s3(reference):
        with suppress(InvalidInput):  # it then fails as a URL
            return S3Path.parse(reference)
    if is_remote_reference(reference):
        return reference
    return directory / (unquote(_FILE_URL.sub("", reference, count=1)) if _FILE_URL.match(reference) else reference)
