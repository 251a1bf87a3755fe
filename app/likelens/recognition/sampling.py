"""Class-balanced batch sampling, and row selection helpers."""

import numpy as np

from likelens.common.arrays import Integers, Vectors

ITEMS_PER_LABEL = 4


class BalancedBatchSampler:
    """Samples batches with an equal item count for each sampled label, regardless of label frequency.

    A batch depends only on `seed` and `step`, so a resumed run samples the same batches.
    """

    def __init__(self, labels: Integers, batch_size: int, seed: int) -> None:
        self._seed = seed
        self._order = np.argsort(labels, kind="stable")
        _, starts, counts = np.unique(labels[self._order], return_index=True, return_counts=True)
        self._starts, self._counts = starts[counts > 1], counts[counts > 1]
        self._singleton_rows = self._order[starts[counts == 1]]
        # Singleton labels form no positive pair, so they fill at most a quarter of a batch.
        self._singletons_per_batch = (
            batch_size * len(self._singleton_rows) // len(labels) // 4 + 1 if len(self._counts) else batch_size
        )
        capacity = batch_size - min(self._singletons_per_batch, len(self._singleton_rows))
        median_count = int(np.median(self._counts)) if len(self._counts) else ITEMS_PER_LABEL
        self._labels_per_batch = min(len(self._counts), capacity // min(median_count, ITEMS_PER_LABEL))
        self._items_per_label = capacity // max(self._labels_per_batch, 1)

    def __getitem__(self, step: int) -> Integers:
        rng = np.random.default_rng([self._seed, step])
        label_indices = sample_indices(len(self._counts), self._labels_per_batch, rng)
        counts = self._counts[label_indices, None]
        # Stratified sampling: one row from each equal range of a label's rows, vectorised and without duplicates.
        stratum_counts = np.minimum(counts, self._items_per_label)
        edges = self._starts[label_indices, None] + np.arange(self._items_per_label + 1) * counts // stratum_counts
        is_used = np.arange(self._items_per_label) < stratum_counts
        rows = self._order[rng.integers(edges[:, :-1][is_used], edges[:, 1:][is_used])]
        return np.concatenate(
            [rows, self._singleton_rows[sample_indices(len(self._singleton_rows), self._singletons_per_batch, rng)]]
        )


def group_by_label(labels: Integers) -> list[Integers]:
    """Return the row indices of each label, sorted by label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def renumber_labels(labels: Integers) -> Integers:
    """Map `labels` to contiguous integers from 0."""
    return np.unique(labels, return_inverse=True)[1]


def sample_indices(count: int, limit: int, rng: np.random.Generator) -> Integers:
    """Sample at most `limit` indices from `range(count)` without replacement, sorted."""
    return np.sort(rng.choice(count, min(count, limit), replace=False))


def take_rows(vectors: Vectors, rows: Integers) -> Vectors:
    """Return `vectors[rows]`, as a view instead of a copy if `rows` is contiguous."""
    return vectors[rows[0] : rows[-1] + 1] if len(rows) and (np.diff(rows) == 1).all() else vectors[rows]
