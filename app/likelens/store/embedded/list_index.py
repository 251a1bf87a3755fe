"""An index that clusters its vectors into inverted lists of short codes, and scans a few of those lists."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Vectors
from likelens.common.cores import available_cores
from likelens.schemas.fields import IndexKind
from likelens.store.embedded.indexes import MOST_CANDIDATES, Allowed, Index, Round, within
from likelens.store.embedded.list_training import Learned
from likelens.store.index_policy import probe_counts

LIST_SAMPLE_STEP = 37  # a prime, so that items that alternate in some field are all sampled
BYTES_WORTH_A_THREAD = 12 * 2**20  # of codes, which take about a millisecond to scan
FAR = 0.5  # a query is far from all lists if its cosine to every centroid is below this
DEVIATIONS = 5  # by which the best score of a list is taken to exceed its mean
CLEAR_ERRORS = 2  # by which the last candidate must trail those that count


class ListIndex(Index):
    """Its first array has the list of every LIST_SAMPLE_STEP-th position, to see where a filter's items lie."""

    add_step = 1024  # with fewer, FAISS finds their lists without BLAS, which takes over twice as long
    array_count = 1 + len(Learned._fields)
    first_round = Round(depth=64, kept=32)

    def __init__(self, kind: IndexKind, raw: Any, arrays: list[NDArray[Any]]) -> None:
        super().__init__(kind, raw, arrays)
        self._centroids, self._learned = raw.quantizer.reconstruct_n(0, raw.nlist), Learned(*arrays[1:])
        self.dimension = len(self._learned.axes)

    @property
    def efforts(self) -> list[int]:
        return probe_counts(self.raw.nlist, steps=80)

    @property
    def bytes(self) -> int:
        return super().bytes + 8 * self.size + sum(each.nbytes for each in (self._centroids, *self.arrays))

    def _add(self, vectors: Vectors) -> None:
        vectors = vectors @ self._learned.axes
        sampled = vectors[-self.size % LIST_SAMPLE_STEP :: LIST_SAMPLE_STEP]
        self.arrays[0] = np.concatenate([self.arrays[0], (sampled @ self._centroids.T).argmax(axis=1)])
        self.raw.add(vectors)

    def _top(self, query: Vectors, allowed: Allowed, depth: int, effort: int) -> tuple[Vectors, Integers]:
        vector, count = query[0].astype(np.float32) @ self._learned.axes, min(effort, self.raw.nlist)
        nearness = self._centroids @ vector
        order = np.argsort(-self._promise(vector, nearness))
        lists = order[: self._count_for(order, allowed, count) if allowed.is_sparse else count]
        scan = partial(self._scan, vector, nearness, allowed, lists)
        # Where many vectors are alike, the codes cannot tell which are nearest, and so all of them are candidates.
        (scores, positions), margin = scan(depth), CLEAR_ERRORS * self._learned.error
        while positions[-1] >= 0 and len(scores) < MOST_CANDIDATES and scores[depth // 6] - scores[-1] <= margin:
            scores, positions = scan(4 * len(scores))
        return scores, positions

    def _promise(self, vector: Vectors, nearness: Vectors) -> Vectors:
        """A phrase lies far from all images. Its best matches are seldom in the lists whose centres are nearest, but
        in those that reach furthest towards it (optimistic routing; Bruch et al., 2024).
        """
        if nearness.max() >= FAR:
            return nearness
        reach: Vectors = DEVIATIONS * np.sqrt(self._learned.variances @ np.square(vector))
        return self._learned.lengths * nearness + reach

    def _scan(
        self, vector: Vectors, nearness: Vectors, allowed: Allowed, lists: Integers, depth: int
    ) -> tuple[Vectors, Integers]:
        """Share a long scan, as a phrase needs, among threads. FAISS's own threads would order ties by chance."""
        scanned = len(lists) / self.raw.nlist * self.size * self.raw.code_size
        threads = min(available_cores(), len(lists), int(scanned // BYTES_WORTH_A_THREAD))

        def scan(share: Integers) -> tuple[Vectors, Integers]:
            scores, positions = np.empty(depth, np.float32), np.empty(depth, np.int64)
            arrays = vector, np.ascontiguousarray(share), nearness[share], scores, positions
            query, *others = map(faiss.swig_ptr, arrays)
            with within(allowed, self.raw, faiss.SearchParametersIVF(nprobe=len(share))) as parameters:
                self.raw.search_preassigned_c(1, query, depth, *others, False, parameters)
            return scores, positions

        if threads < 2:
            return scan(lists)
        with ThreadPoolExecutor(threads, "scan") as pool:
            parts = pool.map(scan, (lists[start::threads] for start in range(threads)))
            scores, positions = map(np.concatenate, zip(*parts, strict=True))
        best = np.argsort(-scores, kind="stable")[:depth]
        return scores[best], positions[best]

    def _count_for(self, order: Integers, allowed: Allowed, unfiltered: int) -> int:
        """Probe until enough allowed items are seen, however far they lie: a tenth as many as usual, if 1% pass."""
        passing = allowed.mask[::LIST_SAMPLE_STEP]
        lists = self.arrays[0][: len(passing)]
        everything = np.bincount(lists, minlength=self.raw.nlist)[order[:unfiltered]].sum()
        seen = np.bincount(lists, weights=passing, minlength=self.raw.nlist)[order].cumsum()
        wanted = max(everything * (allowed.count / len(allowed.mask)) ** 0.5, 32)
        return int(
            np.clip(
                np.searchsorted(seen, wanted) + 1, unfiltered, min(self.raw.nlist, allowed.most_widening * unfiltered)
            )
        )
