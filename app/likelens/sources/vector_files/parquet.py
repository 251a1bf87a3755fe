"""Parquet, with a row for each item."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic_core import from_json, to_json

from likelens.schemas.vectors import VectorPage
from likelens.sources.entries import as_vector
from likelens.sources.vector_files.cells import OWN, VECTOR_NAMES, as_item, invalid_file, map_table_headers
from likelens.sources.vector_files.pandas_index import UNNAMED_PREFIX, choose_id_level, read_index

TEXTS = ["id", "label", "metadata", "original", "space", "space_fingerprint"]
ROWS_A_READ = 1000


def write_parquet(path: Path, pages: Iterable[VectorPage]) -> None:
    """There must be a page, if only an empty one."""
    with ExitStack() as stack:
        writer = None
        for table in map(_table, pages):
            writer = writer or stack.enter_context(
                # Floats hardly compress and never repeat, so trying either would only take time.
                pq.ParquetWriter(
                    path,
                    table.schema,
                    compression=dict.fromkeys(TEXTS, "snappy"),
                    use_dictionary=["label", "space", "space_fingerprint"],
                    write_statistics=["id", "label"],
                    write_page_checksum=True,
                )
            )
            writer.write_table(table)


def _table(page: VectorPage) -> pa.Table:
    columns, *matrices = page
    space_texts = ([text] * len(columns.ids) for text in (columns.space, columns.space_fingerprint))
    arrays = [columns.ids, columns.labels, columns.metadata, columns.originals, *space_texts]
    fields = [pa.field(name, pa.string()) for name in TEXTS]
    for name, matrix in zip(VECTOR_NAMES, matrices, strict=True):
        if matrix is not None:
            kind = pa.list_(pa.field("element", pa.float32(), nullable=False), matrix.shape[1] or 1)
            arrays.append(pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), type=kind))
            fields.append(pa.field(name, kind, nullable=False))
    return pa.table(arrays, schema=pa.schema(fields))


class ParquetRows:
    def __init__(self, path: Path, chosen: Mapping[str, str]) -> None:
        self._path = path
        with self._opened() as file:
            self.count: int = file.metadata.num_rows
            kinds = {field.name: field.type for field in file.schema_arrow if _is_wanted(field)}
            levels = [level for level in read_index(file) if "binary" not in str(level.values.type)]
        self._index_columns = {level.name: level.values for level in levels if level.name not in kinds}
        row_numbers = {level.name for level in levels if level.may_be_row_numbers} - kinds.keys() - {*chosen.values()}
        headers = [header for header in (*kinds, *self._index_columns) if header not in row_numbers]
        self._names = map_table_headers(path, headers, chosen)
        if "id" not in self._names.values():
            unused_levels = [level for level in levels if self._names.get(level.name) not in OWN]
            if id_header := choose_id_level(path, unused_levels):
                self._names[id_header] = "id"
        for header in (header for header, name in self._names.items() if name in VECTOR_NAMES):
            kind = kinds.get(header, "the index")
            numbers = getattr(kind, "value_type", pa.null())
            if not (pa.types.is_floating(numbers) or pa.types.is_integer(numbers)):
                raise invalid_file(path, f"the column '{header}' holds {kind}, and must hold lists of numbers.")

    def __iter__(self) -> Iterator[dict[str, Any] | str]:
        names, start = [*self._names.values()], 0
        stored_headers = [header for header in self._names if header not in self._index_columns]
        with self._opened() as file:
            for batch in file.iter_batches(ROWS_A_READ, columns=stored_headers, use_threads=False):
                arrays = {header: batch[header] for header in stored_headers}
                arrays |= {header: values.slice(start, len(batch)) for header, values in self._index_columns.items()}
                start += len(batch)
                columns = [
                    (_vectors if name in VECTOR_NAMES else _values)(arrays[header])
                    for header, name in self._names.items()
                ]
                for row in zip(*columns, strict=True):
                    yield as_item(dict(zip(names, row, strict=True)))

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            # With a buffer and no reading ahead, a file that is one large row group still takes little memory.
            with (
                self._path.open("rb") as raw,
                pq.ParquetFile(raw, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True) as file,
            ):
                yield file
        except (pa.ArrowException, OSError, ValueError) as error:
            raise invalid_file(self._path, f"cannot read it as Parquet ({error}). Write it again.") from error


def _is_wanted(field: pa.Field) -> bool:
    """Bytes cannot be metadata, and `read_index` gives the unnamed levels of a pandas index."""
    return "binary" not in str(field.type) and not field.name.startswith(UNNAMED_PREFIX)


def _vectors(column: pa.Array) -> list[Any]:
    """A missing number becomes NaN, which the server refuses."""
    numbers = column.flatten().to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    edges = pairwise([0, *np.cumsum(lengths).tolist()])
    return [as_vector(numbers[start:end]) if end > start else None for start, end in edges]


def _values(column: pa.Array) -> list[Any]:
    """As JSON has them: dates become text, and NaN, which pandas writes for a missing number, becomes null."""
    values: list[Any] = (column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column).to_pylist()
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return values if is_text else from_json(to_json(values, inf_nan_mode="null", fallback=str))
