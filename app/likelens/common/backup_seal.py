"""What shows that a backup is whole. The file is an SQLite database, followed by a length and a checksum.

A mark in bytes that SQLite's header reserves says that they must follow, so a backup that has lost them cannot pass
for one from before there were any.
"""

import os
from pathlib import Path
from typing import BinaryIO

import xxhash

HEADER_BYTES = 100
SQLITE = b"SQLite format 3\0"
MARK, MARK_AT = b"likelens backup v1\0\0", 72
NO_MARK = bytes(len(MARK))
SEAL_BYTES = 8 + 16


class Damage(Exception):
    """What is wrong with a database or a backup, as a clause."""


def seal(path: Path) -> None:
    with path.open("r+b") as file:
        file.seek(MARK_AT)
        file.write(MARK)
        file.write(_seal_of(file, file.seek(0, os.SEEK_END)))


def verify(path: Path) -> bool:
    """Raises Damage unless the file is whole. False if it predates seals, so that only its length is known good."""
    with path.open("rb") as file:
        header, size = file.read(HEADER_BYTES), file.seek(0, os.SEEK_END)
        if len(header) < HEADER_BYTES or not header.startswith(SQLITE):
            raise Damage("it does not begin as one")
        is_sealed = header[MARK_AT : MARK_AT + len(MARK)] != NO_MARK
        length = int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])  # the size and the count of pages
        if size != (due := length + SEAL_BYTES * is_sealed):
            raise Damage(f"it has {size} bytes, and should have {due}")
        if is_sealed and _seal_of(file, length) != file.read():
            raise Damage("its checksum is wrong")
    return is_sealed


def unseal(path: Path) -> None:
    """Make a verified backup a plain database again."""
    with path.open("r+b") as file:
        file.truncate(file.seek(-SEAL_BYTES, os.SEEK_END))
        file.seek(MARK_AT)
        file.write(NO_MARK)


def _seal_of(file: BinaryIO, length: int) -> bytes:
    """The seal of the first `length` bytes. The file's position is left at their end."""
    digest = xxhash.xxh3_128()
    file.seek(0)
    while block := file.read(min(2**22, length - file.tell())):
        digest.update(block)
    return length.to_bytes(8) + digest.digest()
