"""FAISS indexes. Ids are positions in order of arrival; nothing is ever removed, only masked."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import faiss
import numpy as np
import xxhash
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Mask, Vectors
from likelens.schemas.fields import IndexKind
from likelens.store.embedded.locks import ReadWriteLock
from likelens.store.index_policy import IndexState
from likelens.store.records import QueryKind

MOST_CANDIDATES = 32_768


@dataclass(frozen=True)
class Allowed:
    """The positions that a search may return."""

    mask: Mask
    count: int
    bitmap: NDArray[np.uint8]
    is_sparse: bool  # whether so much is left out that the index must look further
    most_widening: int = MOST_CANDIDATES  # how many times as far it may look for that

    @classmethod
    def of(cls, mask: Mask) -> Allowed:
        count = int(np.count_nonzero(mask))
        return cls(mask, count, np.packbits(mask, bitorder="little"), count < 0.95 * len(mask))


@dataclass(frozen=True)
class Tuning(IndexState):
    slack: float = 2  # how far the index's own scores may misjudge the gap between two candidates


class Round(NamedTuple):
    """A ranking takes the index's best `depth` candidates, and keeps the best of those by their true scores."""

    depth: int
    kept: int


class Index:
    """Exact search, and the base of the approximate types."""

    add_step = 256  # searches wait while this many are added
    array_count = 1
    first_round = Round(depth=128, kept=128)

    def __init__(self, kind: IndexKind, raw: Any, arrays: list[NDArray[Any]] | None = None) -> None:
        self.kind = kind
        self.raw = raw
        self.arrays = arrays or [np.empty(0, np.int64)]  # what a subclass saves beside the index
        self.size, self.dimension = int(raw.ntotal), int(raw.d)
        self.tuning = Tuning(slack=1e-5 if kind == "flat" else 2)
        self._lock = ReadWriteLock()  # FAISS crashes if it adds while it searches

    @property
    def efforts(self) -> list[int]:
        """The settings that tuning may choose from, cheapest first."""
        return [1]

    @property
    def bytes(self) -> int:
        return int(self.size * self.raw.code_size)

    def effort(self, kind: QueryKind) -> int:
        return self.tuning.effort.get(kind) or self.efforts[-1]

    def add(self, vectors: Vectors) -> None:
        for start in range(0, len(vectors), self.add_step):
            with self._lock.exclusive():
                self._add(part := vectors[start : start + self.add_step])
                self.size += len(part)

    def top(self, query: Vectors, allowed: Allowed, depth: int, effort: int) -> tuple[Vectors, Integers]:
        """About `depth` allowed positions with the index's own scores, best first."""
        with self._lock.shared():
            scores, positions = self._top(query[None], allowed, min(depth, allowed.count), effort)
        return scores[positions >= 0], positions[positions >= 0]

    def _add(self, vectors: Vectors) -> None:
        self.raw.add(vectors)

    def _top(self, query: Vectors, allowed: Allowed, depth: int, effort: int) -> tuple[Vectors, Integers]:
        return _search(self.raw, query, allowed, depth, faiss.SearchParameters())


class GraphIndex(Index):
    """HNSW. Identical vectors would cut the graph apart, so they share a node. Its array has each position's hash."""

    def __init__(self, kind: IndexKind, raw: Any, arrays: list[NDArray[Any]] | None = None) -> None:
        super().__init__(kind, raw, arrays)
        self.size = len(self.arrays[0])
        self._node_of_hash: dict[int, int] = {}
        self._firsts = np.empty(0, np.int64)  # each node's first position
        self._repeats = np.empty((0, 2), np.int64)  # (node, position) for the others
        self._link(self.arrays[0], 0)

    @property
    def efforts(self) -> list[int]:
        return [math.ceil(128 * 1.3**step) for step in range(14)]

    @property
    def bytes(self) -> int:
        return int(self.raw.ntotal * 4 * self.raw.d + 4 * self.raw.hnsw.neighbors.size() + 16 * self.size)

    def _link(self, hashes: Integers, start: int) -> list[int]:
        """Give each position its graph node, and return the positions that need a new one."""
        firsts, repeats = [], []
        for position, digest in enumerate(hashes.tolist(), start):
            if digest in self._node_of_hash:
                repeats.append((self._node_of_hash[digest], position))
            else:
                self._node_of_hash[digest] = len(self._node_of_hash)
                firsts.append(position)
        self._firsts = np.concatenate([self._firsts, np.array(firsts, np.int64)])
        self._repeats = np.concatenate([self._repeats, np.array(repeats, np.int64).reshape(-1, 2)])
        return firsts

    def _add(self, vectors: Vectors) -> None:
        hashes = np.array([xxhash.xxh3_64_intdigest(vector.tobytes()) >> 1 for vector in vectors])
        self.arrays[0] = np.concatenate([self.arrays[0], hashes])
        self.raw.add(vectors[np.array(self._link(hashes, self.size), np.int64) - self.size])

    def _top(self, query: Vectors, allowed: Allowed, depth: int, effort: int) -> tuple[Vectors, Integers]:
        if not len(self._repeats):
            return self._top_nodes(query, allowed, depth, effort)
        mask = np.pad(allowed.mask, (0, self.size - len(allowed.mask)))
        repeats = self._repeats[mask[self._repeats[:, 1]]]
        node_mask = mask[self._firsts]
        node_mask[repeats[:, 0]] = True
        scores, nodes = self._top_nodes(
            query, replace(Allowed.of(node_mask), is_sparse=allowed.is_sparse), depth, effort
        )
        scores, nodes = scores[nodes >= 0], nodes[nodes >= 0]
        repeats = repeats[np.isin(repeats[:, 0], nodes)]
        by_node = np.argsort(nodes)
        scores = np.concatenate([scores, scores[by_node[np.searchsorted(nodes[by_node], repeats[:, 0])]]])
        positions = np.concatenate([self._firsts[nodes], repeats[:, 1]])
        best = np.lexsort((positions, -scores))
        best = best[mask[positions[best]]][:depth]
        return scores[best], positions[best]

    def _top_nodes(self, query: Vectors, allowed: Allowed, depth: int, effort: int) -> tuple[Vectors, Integers]:
        width = round(max(effort, depth) * (self.raw.ntotal / allowed.count if allowed.is_sparse else 1))
        if 16 * width < allowed.count:  # a walk scores about 16 nodes for each that it keeps
            scores, nodes = _search(self.raw, query, allowed, depth, faiss.SearchParametersHNSW(efSearch=width))
            if nodes[-1] >= 0:
                return scores, nodes
        return _search(faiss.downcast_index(self.raw.storage), query, allowed, depth, faiss.SearchParameters())


def _search(raw: Any, query: Vectors, allowed: Allowed, depth: int, parameters: Any) -> tuple[Vectors, Integers]:
    with within(allowed, raw, parameters):
        scores, positions = raw.search(query, depth, params=parameters)
    return scores[0], positions[0]


@contextmanager
def within(allowed: Allowed, raw: Any, parameters: Any) -> Iterator[Any]:
    """Restrict one search to the allowed positions. This holds the selector, as the parameters do not keep it alive."""
    faiss.omp_set_num_threads(1)  # requests already run in parallel, so more threads would only compete
    if allowed.count < raw.ntotal:
        selector = faiss.IDSelectorBitmap(len(allowed.bitmap), faiss.swig_ptr(allowed.bitmap))
        parameters.sel = selector
    yield parameters
