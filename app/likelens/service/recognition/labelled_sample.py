"""Loads the labelled items on which the metric and thresholds are fitted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.common.pipelines import batched
from likelens.filters import Condition
from likelens.store.protocol import Store
from likelens.store.records import Collection, Item, Space
from likelens.store.tables.vectors import READ_STEP

LABELLED = Condition("label", "$exists")
MAX_SAMPLE_SIZE = 20_000


class LabelledSample(NamedTuple):
    items: list[Item]
    vectors: Vectors
    labels: Integers  # contiguous from 0, sorted by label name


def load_labelled_sample(store: Store, space: Space, items: Sequence[Item]) -> LabelledSample:
    vectors_by_key: dict[int, Vectors] = {}
    for keys in batched((item.key for item in items), READ_STEP):
        vectors_by_key |= store.tables.vectors.of(space, keys)
    usable_items = [item for item in items if item.label and item.key in vectors_by_key]
    labels = np.unique(np.array([item.label for item in usable_items], object), return_inverse=True)[1]
    return LabelledSample(
        usable_items, np.array([vectors_by_key[item.key] for item in usable_items], np.float32), labels
    )


def sample_labelled_items(store: Store, collection: Collection, space: Space, labelled_count: int) -> LabelledSample:
    """Load all labelled items or, above `MAX_SAMPLE_SIZE`, the items of a random subset of labels."""
    where = LABELLED
    if labelled_count > MAX_SAMPLE_SIZE:
        random_items = store.tables.items.by_key(store.tables.vectors.sample(collection, MAX_SAMPLE_SIZE, seed=4))
        label_names = sorted({item.label for item in random_items if item.label})
        selected = np.random.default_rng(0).permutation(len(label_names))[: max(200, len(label_names) // 4)]
        where = (
            Condition("label", "$in", tuple(label_names[index] for index in selected))
            if len(label_names) > 2
            else LABELLED
        )
    return load_labelled_sample(store, space, store.select(space, where, 0, MAX_SAMPLE_SIZE))
