"""Turns one reading of a source into entries, which the plan and its application both use."""

import os
import pickle
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from likelens.common.pipelines import batched
from likelens.common.text import composed
from likelens.errors import Forbidden, InvalidInput, LikelensError
from likelens.schemas.sources import StoredOptions, SyncOptions, origin_digest
from likelens.sources.entries import Entry
from likelens.sources.manifests import FirstLines, Manifest, Row
from likelens.sources.protocol import FilePath, Source
from likelens.sources.vector_files import VectorFile, is_vector_file

MAX_EMPTY_CELLS = 256  # sent with one row; only JSON Lines with new keys on every line have more
BATCH_SIZE = 1000


def open_vector_file(source: Source, options: SyncOptions) -> VectorFile | None:
    """Return None for a directory or a manifest."""
    if not (source.file_name and is_vector_file(source.get_file(), options)):
        return None
    if options.prune or options.dry_run:
        message = f"{source.file_name} holds vectors and is not synced, so it cannot prune or have a dry run."
        raise InvalidInput("invalid_request", message)
    return VectorFile(source, options)


def read_manifest(source: Source, path: Path, options: StoredOptions) -> Manifest:
    return Manifest(path, options.encoding, options.columns, source.resolve_image)


def read_once(source: Source, options: SyncOptions) -> Snapshot | VectorFile:
    """Read a source whose images are queries, and so are not synced."""
    if vector_file := open_vector_file(source, options):
        return vector_file
    stored_options = StoredOptions().apply_overrides(options)
    if not source.file_name:
        return Snapshot(source, source.name, stored_options)
    path = source.get_file()
    return Snapshot(source, path.stem, stored_options, read_manifest(source, path, stored_options))


class Snapshot:
    """The first iteration lists the directory or reads the rows, and spools the entries to disk for later ones."""

    def __init__(
        self,
        source: Source,
        source_name: str,
        options: StoredOptions,
        manifest: Manifest | None = None,
        column_types: Mapping[str, str] | None = None,
        keeps_place: bool = False,
    ) -> None:
        self.source, self.source_name, self.options, self.manifest = source, source_name, options, manifest
        self.left_out: dict[str, str] = {}
        """By item id or by product, the reason why it was not tried. Complete after one iteration."""
        self.last_row_indexes: list[int] = []
        """Of the entries that have values from the manifest's last row."""
        self.fault = manifest.fault if manifest else None
        """Why the rows may not name every item that the exporter meant to."""
        self._column_types, self._keeps_place = column_types, keeps_place
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._batch_ends, self._entry_count = [0], 0
        self._unread = batched(self._read_rows(manifest) if manifest else self._read_files(), BATCH_SIZE)

    @property
    def count(self) -> int:
        while self._spool_batch():
            pass
        return self._entry_count

    def __iter__(self) -> Iterator[Entry]:
        return (entry for batch in self.iterate_batches() for entry in batch)

    def iterate_batches(self) -> Iterator[list[Entry]]:
        index = 0
        while batch := self._load_batch(index) if index + 1 < len(self._batch_ends) else self._spool_batch():
            yield batch
            index += 1

    def get_entry(self, index: int) -> Entry:
        return self._load_batch(index // BATCH_SIZE)[index % BATCH_SIZE]

    def has_path_id(self, entry: Entry) -> bool:
        """A row with an id of its own stays the same item wherever its file goes."""
        return bool(entry.path and (not self.manifest or entry.fields["id"] == self._build_id(entry.path)))

    def _spool_batch(self) -> list[Entry]:
        if batch := next(self._unread, []):
            self._spool.write(pickle.dumps(batch))
            self._spool.flush()
            self._batch_ends.append(self._spool.tell())
            self._entry_count += len(batch)
        return batch

    def _load_batch(self, index: int) -> list[Entry]:
        start, end = self._batch_ends[index : index + 2]
        batch: list[Entry] = pickle.loads(os.pread(self._spool.fileno(), end - start, start))
        return batch

    def _build_id(self, path: FilePath) -> str:
        relative = self.source.get_relative_path(path)
        return composed(f"{self.source_name}/{relative}" if relative else str(path))

    def _read_files(self) -> Iterator[Entry]:
        # `place` is part of the stamp, so that turning it on or off has each file read again.
        place, stamp_suffix = ({"place": True}, ":place") if self._keeps_place else ({}, "")
        left_out: dict[str, str] = {}
        for file in self.source.list_files(left_out):
            fields: dict[str, Any] = place | {"id": f"{self.source_name}/{file.relative}"}
            if file.problem:
                yield Entry(fields, file.path, InvalidInput("unreadable_file", file.problem))
            else:
                entry = Entry(fields | {"stamp": file.stamp + stamp_suffix}, file.path)
                yield entry.add_path_fields(self.options.label_from_folder)
        self.left_out = {f"{self.source_name}/{relative}": reason for relative, reason in left_out.items()}

    def _read_rows(self, manifest: Manifest) -> Iterator[Entry]:
        # An empty cell is sent as null, which tells it from a column that this manifest does not have.
        empty_cells = dict.fromkeys(manifest.metadata_keys[:MAX_EMPTY_CELLS])
        with closing(FirstLines()) as first_lines:
            for index, row in enumerate(manifest.rows(self._column_types)):
                entry = _build_edit(row) if manifest.key else self._build_row(row, empty_cells, first_lines)
                if row.is_last:
                    self.last_row_indexes.append(index)
                if row.is_short and entry.problem:
                    self.fault = self.fault or f"line {row.line} cannot be read"
                yield entry
        self.left_out = dict.fromkeys(manifest.without_image, "a product without an image")

    def _build_row(self, row: Row, empty_cells: dict[str, None], first_lines: FirstLines) -> Entry:
        item_id, problem = row.id or (row.path and self._build_id(row.path)), row.problem
        identity = {"id": item_id, "url": row.url, "origin": not item_id and row.url and origin_digest(row.url)}
        fields: dict[str, Any] = {name: value for name, value in identity.items() if value}
        if not (problem or row.id) and (first := first_lines.earlier(item_id or fields["origin"], row.line)):
            problem = f"Line {row.line}: it has the image of line {first}, and no id. Give each row its own id."
        if problem:
            return Entry(fields, problem=InvalidInput("bad_row", problem))
        fields["metadata"] = empty_cells | row.metadata
        if self.manifest and self.manifest.has_labels:
            fields["label"] = row.label
        if not row.path:
            return Entry(fields)
        return self._build_file_row(row, row.path, fields).add_path_fields(self.options.label_from_folder)

    def _build_file_row(self, row: Row, path: FilePath, fields: dict[str, Any]) -> Entry:
        try:
            found, stamp = self.source.stat_image(path)
            # The same id may come to name another file of the same size and modification time.
            return Entry(fields | {"stamp": f"{stamp}:{zlib.crc32(os.fsencode(str(path)))}"}, found)
        except OSError, ValueError:
            problem: LikelensError = InvalidInput("unreadable_file", f"Line {row.line}: cannot read {row.written}.")
        except (Forbidden, InvalidInput) as error:
            problem = error
        return Entry(fields, path, problem)


def _build_edit(row: Row) -> Entry:
    """An empty cell changes nothing, so that one table can give prices for some items and stock for others."""
    fields = {"id": row.id, "metadata": row.metadata} | ({"label": row.label} if row.label else {})
    return Entry(fields, problem=InvalidInput("bad_row", row.problem) if row.problem else None)
