"""Chooses a format by a file's ending, and turns its rows into entries."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from likelens.common.extras import require_extra
from likelens.common.s3 import S3Path
from likelens.errors import InvalidInput
from likelens.schemas.collections import CollectionInfo
from likelens.schemas.sources import SyncOptions
from likelens.schemas.vectors import VectorPage
from likelens.sources.entries import Entry
from likelens.sources.protocol import Source
from likelens.sources.vector_files.json_lines import JsonLinesRows, has_vectors

Writer = Callable[[Path, Iterable[VectorPage]], None]


class Rows(Protocol):
    count: int

    def __iter__(self) -> Iterator[dict[str, Any] | str]:
        """Each row in the form that /index takes, or what is wrong with it."""


def is_binary_vector_file(path: Path | S3Path) -> bool:
    return path.suffix.lower() in (".parquet", ".npz")


def is_vector_file(path: Path, options: SyncOptions) -> bool:
    return is_binary_vector_file(path) or has_vectors(path, options)


def writer_for(ending: str) -> Writer | None:
    """None for JSON Lines, which the server writes."""
    if ending.lower() == ".parquet":
        require_extra("parquet", "pyarrow", "Parquet")
        from likelens.sources.vector_files.parquet import write_parquet

        return write_parquet
    if ending.lower() == ".npz":
        from likelens.sources.vector_files.npz import write_npz

        return write_npz
    return None


def _rows_of(path: Path, options: SyncOptions) -> Rows:
    if path.suffix.lower() == ".parquet":
        require_extra("parquet", "pyarrow", "Parquet")
        from likelens.sources.vector_files.parquet import ParquetRows

        return ParquetRows(path, options.chosen_columns)
    if path.suffix.lower() == ".npz":
        from likelens.sources.vector_files.npz import NpzRows

        return NpzRows(path, options.chosen_columns)
    return JsonLinesRows(path, options)


class VectorFile:
    """It is not a source: its rows are plain writes, which always apply."""

    def __init__(self, source: Source, options: SyncOptions) -> None:
        self._source, self.name = source, source.file_name  # a downloaded file lasts only while its source is held
        self._rows = _rows_of(source.get_file(), options)
        self.count = self._rows.count
        self._shared_fields = {"overwrite": True} if options.overwrite else {}

    def __iter__(self) -> Iterator[Entry]:
        for row in self._rows:
            if isinstance(row, str):
                yield Entry(problem=InvalidInput("bad_row", row))
            else:
                yield Entry(row | self._shared_fields)

    def entries_for(self, collection: CollectionInfo) -> Iterator[Entry]:
        """Raises if the first vector does not fit the collection, rather than have every row fail."""
        takes_any = collection.model == "none" and len(collection.spaces) == 1
        is_checked = False
        for entry in self:
            if takes_any:
                for name in ("space", "space_fingerprint", "backbone_vector"):
                    entry.fields.pop(name, None)
            if not is_checked and hasattr(entry.fields.get("vector"), "__len__"):
                is_checked = True
                self._check_fit(collection, entry.fields)
            yield entry

    def _check_fit(self, collection: CollectionInfo, fields: dict[str, Any]) -> None:
        name, fingerprint, dimension = fields.get("space"), fields.get("space_fingerprint"), len(fields["vector"])
        advice = "Index it into a new collection with the --model and weights that made them, or with --model none."
        if fingerprint:
            named = [space for space in collection.spaces if space.fingerprint == fingerprint]
        else:
            named = [space for space in collection.spaces if name in (None, space.name)]
        if not named:
            problem = f"{self.name} has vectors of the space {name}, which the collection {collection.name} lacks."
            if fingerprint:
                problem += f" No space there has the fingerprint {fingerprint}; a name can pass to other weights."
            raise InvalidInput("space_not_found", f"{problem} {advice}")
        if all(space.dimension not in (None, dimension) for space in named):
            problem = f"{self.name} has vectors of {dimension} numbers, and {named[0].name} takes {named[0].dimension}."
            raise InvalidInput("wrong_dimension", f"{problem} {advice}")
