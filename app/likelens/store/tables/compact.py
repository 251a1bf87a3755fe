"""Regions' vectors in four bits a number, with a scale for each block. Packing them again changes nothing."""

from collections.abc import Sequence

import numpy as np

from likelens.common.arrays import Vectors, unit

BLOCK = 32
MARK = b"\xff\xff\xff"  # after one more byte this reads as a NaN, with which no plain vector starts
MIDDLE = 7.5
_PAIRS = (np.stack([np.arange(256) >> 4, np.arange(256) & 15], 1) - MIDDLE).astype(np.float32).view(np.int64).ravel()


def is_compact(blob: bytes) -> bool:
    return blob[1:4] == MARK


def compact(vectors: Vectors) -> list[bytes]:
    """Each is the count of padding numbers, the mark, the scales and the codes."""
    padding = -vectors.shape[1] % BLOCK
    blocks = np.pad(vectors, ((0, 0), (0, padding))).reshape(len(vectors), -1, BLOCK)
    peaks = np.abs(blocks).max(2, keepdims=True)
    step = peaks.max(1, keepdims=True) / 255
    scales = np.rint(peaks / step).clip(1)
    codes = np.rint(MIDDLE * (blocks / (scales * step) + 1)).clip(0, 15).astype(np.uint8).reshape(len(vectors), -1)
    rows = np.hstack([scales[..., 0].astype(np.uint8), codes[:, ::2] << 4 | codes[:, 1::2]])
    return [bytes([padding]) + MARK + row.tobytes() for row in rows]


def expanded(blobs: Sequence[bytes]) -> Vectors:
    rows = np.frombuffer(b"".join(blobs), np.uint8).reshape(len(blobs), -1)
    count = (rows.shape[1] - 4) // (1 + BLOCK // 2)
    blocks = _PAIRS.take(rows[:, 4 + count :]).view(np.float32).reshape(len(rows), count, BLOCK)
    return unit((blocks * rows[:, 4 : 4 + count, None]).reshape(len(rows), -1)[:, : count * BLOCK - blobs[0][0]])
