"""Every vector's nearest others, in time that grows about in step with their number."""

import faiss
import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Vectors
from likelens.common.progress import ShareDone

EXACT_UP_TO = 16_384
LIST_SIZE = 512
PROBES = 6
TRAINING_POINTS_PER_LIST = 16
BLOCK = 2048
Rows = NDArray[np.float16]


def nearest_others(vectors: Rows, k: int, progress: ShareDone) -> tuple[Vectors, Integers]:
    """For each row, the cosines and positions of `k` others. Position -1 fills the gaps.

    This searches an inverted file list by list: all rows that probe a list meet its members in one product, which is
    several times quicker than a search for each.
    """
    faiss.omp_set_num_threads(1)  # its threads and those of NumPy's BLAS would spin against each other
    probes = _nearest_lists(vectors, lambda share: progress(share / 4))
    lists = int(probes.max(initial=0)) + 1
    best, done = faiss.ResultHeap(len(vectors), k, keep_max=True), 0
    for members, visits in zip(_by_list(probes[:, 0], lists), _by_list(probes.ravel(), lists), strict=True):
        visitors = visits // probes.shape[1]
        for start in range(0, len(visitors) if len(members) else 0, BLOCK):
            rows = visitors[start : start + BLOCK]
            # Only near-equal vectors make a huge list. Any stretch of it will do, and the stretches overlap.
            first = np.clip(np.searchsorted(members, rows[0]) - BLOCK, 0, max(0, len(members) - EXACT_UP_TO))
            columns = members[first : first + EXACT_UP_TO]
            scores = vectors[rows].astype(np.float32) @ vectors[columns].astype(np.float32).T
            _, own_row, own_column = np.intersect1d(rows, columns, assume_unique=True, return_indices=True)
            scores[own_row, own_column] = -np.inf
            best.add_result_subset(rows, scores, columns)
            progress(0.25 + 0.75 * (done := done + len(rows)) / probes.size)
    best.finalize()
    return best.D, best.I


def _nearest_lists(vectors: Rows, progress: ShareDone) -> Integers:
    """Each row's nearest lists, its own first."""
    if len(vectors) <= EXACT_UP_TO:
        return np.zeros((len(vectors), 1), np.int64)
    lists = len(vectors) // LIST_SIZE
    sample = np.random.default_rng(0).choice(len(vectors), lists * TRAINING_POINTS_PER_LIST, replace=False)
    means = faiss.Kmeans(vectors.shape[1], lists, niter=6, spherical=True, min_points_per_centroid=1)
    means.train(vectors[sample].astype(np.float32))
    parts = []
    for start in range(0, len(vectors), BLOCK):
        parts.append(means.index.search(vectors[start : start + BLOCK].astype(np.float32), PROBES)[1])
        progress(start / len(vectors))
    return np.concatenate(parts)


def _by_list(list_of: Integers, lists: int) -> list[Integers]:
    return np.split(np.argsort(list_of, kind="stable"), np.bincount(list_of, minlength=lists).cumsum()[:-1])
