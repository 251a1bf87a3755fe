"""One item on its way to a collection, and the paths that it may come from."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from likelens.common.s3 import S3Path
from likelens.errors import Forbidden, InvalidInput, LikelensError, TooLarge
from likelens.limits import MAX_DIMENSION, MAX_IMAGE_BYTES
from likelens.schemas.items import Outcome

S3_START = ("s3:",)  # an allowed s3://BUCKET/PREFIX is held as a Path, of which this is the first part


@dataclass(frozen=True)
class Entry:
    fields: dict[str, Any] = field(default_factory=dict)  # as in a request to /index
    content: Path | S3Path | bytes | None = None
    problem: LikelensError | None = None
    outcome: Outcome | None = None  # what a step of its sync has done to it so far
    settled: bool = False  # its image need not be sent
    filename: str | None = None
    early_fields: dict[str, Any] | None = None  # sent ahead of the image, which the reply may make unnecessary

    @property
    def path(self) -> Path | S3Path | None:
        return None if isinstance(self.content, bytes) else self.content

    @property
    def is_remote(self) -> bool:
        """Whether reading its file means waiting for the network."""
        return isinstance(self.content, S3Path)

    @property
    def original(self) -> str | None:
        """The item's `original`, as the server stores it."""
        if url := self.fields.get("url"):
            from likelens.fetching.urls import without_credentials

            return without_credentials(url)
        return self.fields.get("original")

    def add_path_fields(self, label_from_folder: bool = False) -> Self:
        """Set `original` and, if requested, `label` from the file's path."""
        if self.path:
            path = self.path.absolute()
            self.fields.setdefault("original", printable(str(path) if self.is_remote else os.path.normpath(str(path))))
            if label_from_folder and not self.fields.get("label"):
                self.fields["label"] = printable(path.parent.name)
        return self

    def compute_hash(self) -> str | None:
        """Return the SHA-256 of its file, or None if it has none or that cannot be read."""
        try:
            return hashlib.sha256(self.read()).hexdigest()
        except LikelensError:
            return None

    @property
    def name(self) -> str | None:
        """What to call it in a report."""
        if self.fields.get("id") is not None:
            return printable(str(self.fields["id"]))
        if url := self.fields.get("url"):
            from likelens.fetching import redact

            return redact(str(url))
        return printable(self.path.name) if self.path else self.filename

    @property
    def has_array(self) -> bool:
        """Whether its vector is a NumPy array, which can be sent as bytes."""
        return hasattr(self.fields.get("vector"), "dtype")

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        if self.content is None:
            raise InvalidInput("not_an_image", "This takes an image itself, not a URL or a vector.")
        if isinstance(self.content, S3Path):
            return self.content.read(_check_size)
        try:
            if not self.content.is_file():
                raise InvalidInput("unreadable_file", f"There is no file or folder {printable(self.content)}.")
            _check_size(self.content.stat().st_size)
            return self.content.read_bytes()
        except OSError as error:
            raise InvalidInput(
                "unreadable_file", f"Cannot read {printable(self.content)}: {error.strerror}."
            ) from error


def _check_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise TooLarge("image_too_large", f"The file is over the limit of {MAX_IMAGE_BYTES // 2**20} MiB.")


def as_vector(numbers: Any) -> Any:
    """A NumPy array of floats stays one. Anything else becomes a list, which is then checked number by number."""
    kind = getattr(numbers, "dtype", None)
    if getattr(kind, "str", None) in ("<f2", "<f4", "<f8") and 0 < len(numbers) <= MAX_DIMENSION:
        return numbers
    return numbers.tolist() if hasattr(numbers, "tolist") else list(numbers)


def printable(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def allowed_path(path: Path, within: Sequence[Path]) -> Path:
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(folder.resolve()) for folder in within if folder.parts[:1] != S3_START):
        raise _not_allowed(printable(path))
    return real


def check_allowed_object(path: S3Path, within: Sequence[Path]) -> None:
    """The server's credentials must serve a caller only where it was told so. Some stores resolve `..` in a key."""
    parts = (*S3_START, path.bucket, *path.key.split("/"))
    prefixes = [folder.parts for folder in within if len(folder.parts) > 1]
    if ".." in path.key.replace("\\", "/").split("/") or not any(parts[: len(each)] == each for each in prefixes):
        raise _not_allowed(str(path))


def _not_allowed(shown: str) -> Forbidden:
    return Forbidden(
        "path_not_allowed",
        f"{shown} is not under a folder that the server may read. "
        "Upload the files, or name the folder with `likelens serve --allowed-paths`.",
    )
