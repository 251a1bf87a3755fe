"""NumPy's npz: a zip archive of arrays, which have a row for each item.

Metadata lies in `details`, as the bytes of JSON Lines. An array of text would pad every row to the longest.
"""

import math
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from likelens.schemas.vectors import VectorPage
from likelens.sources.entries import as_vector
from likelens.sources.vector_files.cells import VECTOR_NAMES, as_item, invalid_file, map_table_headers

BYTES_A_READ = 2**22
DETAILS = "details"


def write_npz(path: Path, pages: Iterable[VectorPage]) -> None:
    """An array begins with its shape, so all wait in nameless files until the last page has come."""
    with ExitStack() as stack:
        details, ids, labels, *spools = (stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in range(5))
        matrix_spools = dict(zip(("vectors", "backbone_vectors"), spools, strict=True))
        count, dimensions = 0, dict[str, int]()
        longest = {"ids": 1, "labels": 1}
        for columns, *matrices in pages:
            count += len(columns.ids)
            for name, matrix in zip(matrix_spools, matrices, strict=True):
                if matrix is not None:
                    dimensions[name] = matrix.shape[1]
                    matrix_spools[name].write(matrix.tobytes())
            details.writelines(
                b'{"metadata":%b,"original":%b}\n' % (metadata.encode(), to_json(original))
                for metadata, original in zip(columns.metadata, columns.originals, strict=True)
            )
            for name, spool, texts in (("ids", ids, columns.ids), ("labels", labels, columns.labels)):
                spool.write(to_json([text or "" for text in texts]) + b"\n")
                longest[name] = max([longest[name], *map(len, filter(None, texts))])
        archive = stack.enter_context(ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1))
        # A ZipInfo of our own is stored as it is, since floats hardly compress.
        for name, dimension in dimensions.items():
            spool = matrix_spools[name]
            with _array(archive, ZipInfo(f"{name}.npy"), "<f4", (count, dimension), spool) as member:
                shutil.copyfileobj(spool, member, BYTES_A_READ)
        with _array(archive, f"{DETAILS}.npy", "|u1", (details.tell(),), details) as member:
            shutil.copyfileobj(details, member, BYTES_A_READ)
        for name, spool in (("ids", ids), ("labels", labels)):
            with _array(archive, f"{name}.npy", f"<U{longest[name]}", (count,), spool) as member:
                member.writelines(np.array(from_json(line), f"<U{longest[name]}").tobytes() for line in spool)
        for name, text in (("space", columns.space), ("space_fingerprint", columns.space_fingerprint)):
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, np.array(text))


@contextmanager
def _array(
    archive: ZipFile, name: str | ZipInfo, kind: str, shape: tuple[int, ...], spool: IO[bytes]
) -> Iterator[IO[bytes]]:
    spool.seek(0)
    with archive.open(name, "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": kind, "fortran_order": False, "shape": shape})
        yield member


class _Array:
    """One member of the archive, open after its header."""

    def __init__(self, member: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_columns, self.kind = read_header(member)
        self.member = member

    def parts(self) -> Iterator[NDArray[Any]]:
        """An array that is stored column by column, as those of pandas often are, can only be read whole."""
        count, *rest = self.shape or (1,)
        row_bytes = self.kind.itemsize * math.prod(rest)
        step = max(1, count if self._by_columns else BYTES_A_READ // max(1, row_bytes))
        for start in range(0, count, step):
            rows = min(step, count - start)
            flat = np.frombuffer(self.member.read(rows * row_bytes), self.kind)
            yield flat.reshape((rows, *rest), order="F" if self._by_columns else "C")

    def values(self) -> Iterator[Any]:
        for part in self.parts():
            plain = np.datetime_as_string(part, "s") if part.dtype.kind == "M" else part
            yield from from_json(to_json(plain.tolist(), inf_nan_mode="null", fallback=str))


class NpzRows:
    def __init__(self, path: Path, chosen: Mapping[str, str]) -> None:
        self._path = path
        with self._opened() as (archive, arrays):
            self._names = map_table_headers(path, arrays.keys() - {DETAILS}, chosen)
            matrices = {name: arrays[header] for header, name in self._names.items() if name in VECTOR_NAMES}
            if any(len(matrix.shape) != 2 or matrix.kind.kind not in "fiu" for matrix in matrices.values()):
                raise invalid_file(path, "its vectors must be a matrix of numbers, with a row for each item.")
            self.count: int = matrices["vector"].shape[0]
            for header in self._names:
                self._check(header, arrays[header])
            # A member's checksum comes at its end, when its damaged vectors would be stored already.
            if damaged := archive.testzip():
                raise invalid_file(path, f"{damaged} in it is damaged. Write it again.")

    def __iter__(self) -> Iterator[dict[str, Any] | str]:
        with self._opened() as (_, arrays):
            columns = [self._column(name, arrays[header]) for header, name in self._names.items()]
            details = map(from_json, arrays[DETAILS].member) if DETAILS in arrays else repeat({}, self.count)
            for detail, *row in zip(details, *columns, strict=True):
                yield as_item(dict(detail) | dict(zip(self._names.values(), row, strict=True)))

    def _check(self, header: str, array: _Array) -> None:
        if array.kind.hasobject:
            advice = "Save text as in `array.astype(str)`."
            raise invalid_file(self._path, f"'{header}' holds Python objects, which are not safe to load. {advice}")
        if array.shape and array.shape[0] != self.count:
            raise invalid_file(self._path, f"'{header}' has {array.shape[0]} rows for {self.count} vectors.")

    def _column(self, name: str, array: _Array) -> Iterator[Any]:
        if name in VECTOR_NAMES:
            return map(as_vector, chain.from_iterable(array.parts()))
        return array.values() if array.shape else repeat(next(array.values()), self.count)

    @contextmanager
    def _opened(self) -> Iterator[tuple[ZipFile, dict[str, _Array]]]:
        try:
            with ZipFile(self._path) as archive, ExitStack() as members:
                names = [name for name in archive.namelist() if name.endswith(".npy")]
                yield archive, {name[:-4]: _Array(members.enter_context(archive.open(name))) for name in names}
        except (BadZipFile, zlib.error, EOFError, OSError, ValueError, TypeError, RuntimeError) as error:
            raise invalid_file(self._path, f"cannot read it as npz ({error}). Write it again.") from error
