"""JSON Lines in which each line is an item with a vector, as /index takes it."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from likelens.schemas.sources import SyncOptions
from likelens.sources.manifests.layouts import IMAGE_COLUMNS, IMAGE_HEADERS, header_form
from likelens.sources.manifests.records import JSON_SUFFIXES
from likelens.sources.manifests.text_files import MAX_TITLE_ROWS, TextFile
from likelens.sources.vector_files.cells import as_item, map_headers


def has_vectors(path: Path, options: SyncOptions) -> bool:
    """Whether a vector comes in the first lines, before any line that names an image and so makes it a manifest."""
    if path.suffix.lower() not in JSON_SUFFIXES or not path.is_file():
        return False
    if "vector" in options.chosen_columns:
        return True
    with TextFile(path, options.encoding).opened() as file:
        for row in filter(None, map(_parsed, islice(file, MAX_TITLE_ROWS))):
            if not {*map(header_form, row), *options.chosen_columns}.isdisjoint(IMAGE_COLUMNS + IMAGE_HEADERS):
                return False
            keys = [key for key, name in map_headers(row, options.chosen_columns).items() if name == "vector"]
            # A key such as `embedding` is plain metadata if it holds text, which may name a model.
            if any(key == "vector" or isinstance(row[key], list) for key in keys):
                return True
    return False


class JsonLinesRows:
    def __init__(self, path: Path, options: SyncOptions) -> None:
        self._text, self._chosen = TextFile(path, options.encoding), options.chosen_columns
        self._map_keys = lru_cache(lambda keys: map_headers(keys, options.chosen_columns))
        with self._text.opened() as file:
            self.count = sum(not text.isspace() for text in file)

    def __iter__(self) -> Iterator[dict[str, Any] | str]:
        with self._text.opened() as file:
            yield from (self._read_row(line, text) for line, text in enumerate(file, 1) if not text.isspace())

    def _read_row(self, line: int, text: str) -> dict[str, Any] | str:
        if (cells := _parsed(text)) is None:
            return f"Line {line}: it is not one whole JSON object."
        if absent := [key for name, key in self._chosen.items() if name in ("id", "vector") and key not in cells]:
            return f"Line {line}: it has no key '{absent[0]}'. Check --column."
        return as_item({name: cells[key] for key, name in self._map_keys(tuple(cells)).items()})


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        value = from_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
