"""Which type of index suits a collection, and how a new one is made."""

from collections.abc import Callable

import faiss
import numpy as np

from likelens.common.arrays import Vectors
from likelens.schemas.fields import IndexKind
from likelens.store.embedded.indexes import GraphIndex, Index
from likelens.store.embedded.list_index import ListIndex
from likelens.store.embedded.list_training import train
from likelens.store.index_policy import FEWEST_TO_APPROXIMATE, list_count

EXACT_UP_TO_FLOATS = 16_000_000  # about 3 ms a query on one core
TRAINING_POINTS_PER_LIST = 48  # FAISS's guidelines ask for 30 to 256
NUMBERS_A_CODE: dict[IndexKind, int] = {"ivf": 2, "ivfpq": 4}


def choose(kind: IndexKind, count: int, dimension: int) -> IndexKind:
    """The type that a collection of this size should have."""
    if count < FEWEST_TO_APPROXIMATE or (kind == "auto" and count * dimension <= EXACT_UP_TO_FLOATS):
        return "flat"
    return "ivf" if kind == "auto" else kind


TYPES: dict[IndexKind, type[Index]] = {"flat": Index, "ivf": ListIndex, "ivfpq": ListIndex, "hnsw": GraphIndex}


def new_index(kind: IndexKind, dimension: int, count: int = 0, sample: Callable[[int], Vectors] | None = None) -> Index:
    """An empty index, trained for `count` vectors like those that `sample` gives."""
    if kind not in NUMBERS_A_CODE:
        factory = "HNSW32" if kind == "hnsw" else "Flat"
        return TYPES[kind](kind, faiss.index_factory(dimension, factory, faiss.METRIC_INNER_PRODUCT))
    assert sample
    lists = list_count(count, TRAINING_POINTS_PER_LIST)
    raw, learned = train(sample(max(10_000, TRAINING_POINTS_PER_LIST * lists)), lists, NUMBERS_A_CODE[kind])
    return ListIndex(kind, raw, [np.empty(0, np.int64), *learned])
