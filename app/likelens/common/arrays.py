"""Names for the arrays that pass between layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Pixels = NDArray[np.uint8]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def unit(vectors: NDArray[Any]) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), dtype=np.float32)


def with_room[Scalar: np.generic](array: NDArray[Scalar], length: int, fill: float = 0) -> NDArray[Scalar]:
    """The array, or a longer copy with room to spare, so that appending takes constant time on average."""
    if length <= len(array):
        return array
    longer = np.full(length + length // 4, fill, dtype=array.dtype)
    longer[: len(array)] = array
    return longer
