"""An approximate index on disk: checksummed, replaced atomically, and never trusted over the database."""

import hashlib
import io
import json
import logging
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path

import faiss
import numpy as np
import xxhash

from likelens.common.arrays import Integers
from likelens.common.private_files import replacing
from likelens.store.embedded.index_types import TYPES
from likelens.store.embedded.indexes import Index, Tuning
from likelens.store.embedded.list_training import Learned
from likelens.store.embedded.mirror import Mirror

log = logging.getLogger(__name__)
LAYOUT = 2


def save(path: Path, mirror: Mirror, unchanging: AbstractContextManager[object]) -> tuple[str, int]:
    """Returns the checksum, which the database keeps to tie the file to its history, and the number of vectors saved.

    `unchanging` keeps additions out. It is held while the index is copied, but not while the disk takes the copy.
    """
    index = mirror.index
    header = {"layout": LAYOUT, "kind": index.kind, "tuning": asdict(index.tuning)}
    with replacing(path) as partial, partial.open("w+b") as file:
        file.write(json.dumps(header).encode() + b"\n")
        with unchanging:
            for array in (seqs := mirror.view.seqs, *index.arrays):
                np.save(file, array)
            # Write through Python's file, since FAISS's own writer can drop the last bytes without an error.
            faiss.write_index(index.raw, faiss.PyCallbackIOWriter(file.write))
        return _checksum(file), len(seqs)


def load(path: Path, checksum: str) -> tuple[Index, Integers] | None:
    try:
        with path.open("rb") as file:
            if _checksum(file) != checksum:
                raise ValueError("its checksum is wrong")
            header = json.loads(file.readline())
            if header["layout"] > LAYOUT:
                raise ValueError("a later release wrote it")
            wrapper = TYPES[header["kind"]]
            count = wrapper.array_count if header["layout"] == LAYOUT else 1
            seqs, *arrays = (np.load(file) for _ in range(1 + count))
            raw = faiss.read_index(faiss.PyCallbackIOReader(file.read))
            if count < wrapper.array_count:  # the lists of format 1 serve until new ones have been built
                arrays += Learned.nothing(raw.d, raw.nlist)
                header["tuning"]["built_size"] = 0
            index = wrapper(header["kind"], raw, arrays)
    except (OSError, ValueError, RuntimeError) as error:
        log.warning("Rebuilding the index %s: %s", path.name, error)
        return None
    index.tuning = Tuning(**header["tuning"])
    return index, seqs


def _checksum(file: io.BufferedReader | io.BufferedRandom) -> str:
    file.seek(0)
    digest = hashlib.file_digest(file, xxhash.xxh3_128)
    file.seek(0)
    return digest.hexdigest()
