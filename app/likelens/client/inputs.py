"""The many forms in which a program holds an image, as entries to send."""

import base64
import copy
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import chain
from typing import Any

from likelens.errors import InvalidInput
from likelens.schemas.sources import SyncOptions
from likelens.sources.entries import Entry, as_vector, is_url
from likelens.sources.opening import open_source, parse_path
from likelens.sources.protocol import Source
from likelens.sources.snapshots import Snapshot, read_once
from likelens.sources.vector_files import VectorFile

ImageLike = Any
"""A path, a URL, bytes, an open file, a PIL image, a height x width (x 3 or 4) array, or a one-dimensional vector."""


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and not is_url(value)


def each_input(given: Any) -> Iterable[Any]:
    """One input, or any iterable of them."""
    if hasattr(given, "ndim") and (given.ndim in (1, 3) or (given.ndim == 2 and str(given.dtype) == "uint8")):
        return [given]  # a vector, a colour image or a grey one
    is_one = isinstance(given, str | bytes | Mapping) or hasattr(given, "read") or not isinstance(given, Iterable)
    return [given] if is_one else given


def to_entry(value: Any) -> Entry:
    """An image or a vector alone, or a mapping in the form of /index that may hold an `image` or a `path`."""
    if isinstance(value, Mapping):
        fields = dict(value)
        for name in ("image", "path", "vector"):
            if fields.get(name) is not None:
                inner = to_entry(fields.pop(name))
                return replace(inner, fields=fields | inner.fields)
        return Entry(fields)
    if is_url(value):
        return Entry({"url": value})
    if is_path(value):
        return Entry({}, parse_path(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return Entry({}, bytes(value))
    if hasattr(value, "read"):
        return Entry({}, value.read())
    if isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1:
        return Entry({"vector": copy.copy(as_vector(value))})  # the caller may fill its array again
    return Entry({}, _encoded(value))


def as_term(entry: Entry) -> dict[str, Any]:
    if entry.content is None:
        return entry.fields
    return entry.fields | {"image_base64": base64.b64encode(entry.read()).decode()}


def _encoded(value: Any) -> bytes:
    from PIL import Image, ImageOps

    try:
        image = ImageOps.exif_transpose(value) if isinstance(value, Image.Image) else Image.fromarray(value)
    except (TypeError, AttributeError) as error:
        raise InvalidInput(
            "not_an_image", f"Cannot use this {type(value).__name__} as an image. An array must hold uint8."
        ) from error
    file = io.BytesIO()
    if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        image.save(file, "PNG", compress_level=1)
    else:
        image.save(file, "TIFF")
    return file.getvalue()


def find_source(value: Any, is_feed: bool = False) -> Source | None:
    """Return None unless `value` names a directory, a manifest or a vector file."""
    return open_source(value, is_feed) if isinstance(value, str | os.PathLike) else None


def to_file_entry(value: Any, options: SyncOptions) -> Entry:
    entry = to_entry(value).add_path_fields(bool(options.label_from_folder) and is_path(value))
    return replace(entry, fields={"overwrite": True} | entry.fields) if options.overwrite else entry


def read_queries(items: Any, options: SyncOptions) -> tuple[Iterator[Entry], int | None]:
    """Return the entries and, where it can be known without consuming them, their count."""
    inputs, total = each_input(items), None
    parts: Iterable[Any] = (read_once(source, options) if (source := find_source(value)) else value for value in inputs)
    if isinstance(inputs, Sized):
        parts = list(parts)
        total = sum(part.count if isinstance(part, Snapshot | VectorFile) else 1 for part in parts)
    expanded = (part if isinstance(part, Snapshot | VectorFile) else [to_file_entry(part, options)] for part in parts)
    return chain.from_iterable(expanded), total
