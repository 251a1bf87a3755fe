"""Where a download goes, and the checks that it must pass before it replaces a user's file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from likelens.common import backup_seal
from likelens.common.s3 import S3Path
from likelens.errors import InvalidInput, Unavailable

OTHER_FORMATS = """
    .7z .arrow .avro .bz2 .csv .db .duckdb .faiss .feather .fvecs .gz .h5 .hdf5 .htm .html .ipc .json .lz4 .mat .msgpack
    .npy .ods .orc .parq .pickle .pkl .pq .pt .pth .safetensors .sql .sqlite .sqlite3 .tar .tgz .toml .tsv
    .xls .xlsm .xlsx .xml .xz .yaml .yml .zarr .zip .zst
"""


@contextmanager
def saved_at(place: Path | S3Path) -> Iterator[Path]:
    """The file to write. One for a bucket is uploaded once it is whole and has passed its checks."""
    if isinstance(place, Path):
        yield place
        return
    place.check_writable()
    with tempfile.TemporaryDirectory(prefix="likelens-") as folder:
        yield (file := Path(folder, "upload"))
        place.upload(file)


def check_export_name(file: Path | S3Path) -> None:
    if (ending := file.suffix.lower()) in OTHER_FORMATS.split():
        raise InvalidInput(
            "unknown_format",
            f"An export is .jsonl, .parquet or .npz, and cannot be written as {ending}. "
            f"Name the file {str(file).removesuffix(file.suffix).removesuffix('.jsonl')}.jsonl.",
        )


def verify_backup(file: Path) -> None:
    try:
        backup_seal.verify(file)
    except backup_seal.Damage as error:
        raise _damaged("backup", error) from error


def verify_export(file: Path) -> None:
    with file.open("rb") as lines:
        lines.seek(max(0, file.stat().st_size - 2))
        if lines.read() not in (b"", b"}\n"):
            raise _damaged("export", "it does not end with a whole line")


def _damaged(kind: str, reason: object) -> Unavailable:
    return Unavailable(
        "bad_download", f"The {kind} arrived damaged: {reason}. No file was changed. Check the URL, and try again."
    )
