"""A validation split that keeps near-duplicates on one side, to prevent leakage."""

from dataclasses import dataclass

import numpy as np

from likelens.common.arrays import Integers, Mask, Vectors
from likelens.errors import InvalidInput
from likelens.quality import shot_threshold
from likelens.recognition.sampling import group_by_label, sample_indices
from likelens.training.ranking import QueryGallerySplit, rank_gallery

MAX_ITEMS = 20_000
MAX_PER_LABEL = 500
MAX_QUERIES = 1_500
HELD_OUT_LABEL_FRACTION = 0.15
HELD_OUT_ITEM_FRACTION = 0.25
MIN_HELD_OUT_LABELS = 3


@dataclass(frozen=True)
class ValidationSplit:
    rows: Integers
    """The sampled rows. All other fields hold indices into this array."""
    train: Integers
    known: QueryGallerySplit
    """Held-out items of the training labels, against the training items."""
    unseen: QueryGallerySplit | None
    """Leave-one-out queries among labels excluded from training. None if there are too few labels."""
    label_overrides: Integers | None = None
    """One label per element of `train`, to use instead of the current labels."""

    def get_train_labels(self, labels: Integers) -> Integers:
        """`labels` has the current label of each element of `rows`."""
        return labels[self.train] if self.label_overrides is None else self.label_overrides

    @property
    def evaluation_splits(self) -> list[QueryGallerySplit]:
        return [self.known, self.unseen] if self.unseen else [self.known]


def split_for_validation(vectors: Vectors, labels: Integers, seed: int) -> ValidationSplit:
    """Split the items. Above `MAX_ITEMS`, split a sample of whole labels."""
    rng = np.random.default_rng(seed)
    rows = np.concatenate(_sample_labels(labels, rng))
    vectors, labels, indices = vectors[rows], labels[rows], np.arange(len(rows))
    groups = np.split(indices, np.flatnonzero(np.diff(labels)) + 1)

    leave_one_out = QueryGallerySplit.create_leave_one_out(indices, sample_indices(len(rows), MAX_QUERIES, rng))
    neighbours = rank_gallery(vectors, labels, leave_one_out, depth=2)
    threshold = shot_threshold(neighbours.scores, neighbours.hits)
    duplicate_masks = [
        (vectors[group] @ vectors[group].T > threshold) | np.eye(len(group), dtype=bool) for group in groups
    ]

    diverse_labels = [label for label, is_near_duplicate in enumerate(duplicate_masks) if not is_near_duplicate.all()]
    unseen_count = round(HELD_OUT_LABEL_FRACTION * len(diverse_labels))
    unseen = diverse_labels[:unseen_count] if unseen_count >= MIN_HELD_OUT_LABELS else []
    parts = [
        _split_label(groups[label], duplicate_masks[label]) for label in sorted(set(range(len(groups))) - set(unseen))
    ]
    train, held_out = (np.concatenate(side) for side in zip(*parts, strict=True))
    if not len(held_out):
        raise InvalidInput(
            "too_few_images",
            f"The images of each of the {len(groups):,} labels are near-duplicates, so none can be held out for "
            "validation. Add different images.",
        )
    return ValidationSplit(
        rows,
        train,
        known=QueryGallerySplit(held_out[sample_indices(len(held_out), MAX_QUERIES, rng)], train),
        unseen=_build_unseen_split([groups[i] for i in unseen], [duplicate_masks[i] for i in unseen], rng)
        if unseen
        else None,
    )


def _sample_labels(labels: Integers, rng: np.random.Generator) -> list[Integers]:
    """Return each label's shuffled rows, in random label order. Singleton labels come last."""
    groups = group_by_label(labels)
    order = sorted(rng.permutation(len(groups)), key=lambda label: len(groups[label]) == 1)
    sizes = np.cumsum([min(len(groups[label]), MAX_PER_LABEL) for label in order])
    return [rng.permutation(groups[label])[:MAX_PER_LABEL] for label in order[: int(np.sum(sizes <= MAX_ITEMS))]]


def _split_label(rows: Integers, is_near_duplicate: Mask) -> tuple[Integers, Integers]:
    """Return one label's training and held-out rows. Near-duplicates of held-out rows are never in training."""
    held_out, is_excluded = np.zeros((2, len(rows)), dtype=bool)
    for _ in range(max(1, round(HELD_OUT_ITEM_FRACTION * len(rows)))):
        is_pending = is_excluded & ~held_out
        index = np.argmax(is_pending if is_pending.any() else ~held_out)
        if (is_excluded | is_near_duplicate[index]).all():
            break
        held_out[index] = True
        is_excluded |= is_near_duplicate[index]
    return rows[~is_excluded], rows[held_out]


def _build_unseen_split(
    groups: list[Integers], duplicate_masks: list[Mask], rng: np.random.Generator
) -> QueryGallerySplit:
    rows = np.concatenate(groups)
    starts = np.cumsum([0, *map(len, groups[:-1])])
    excluded = [
        start + np.flatnonzero(row)
        for start, is_near_duplicate in zip(starts, duplicate_masks, strict=True)
        for row in is_near_duplicate
    ]
    queries = sample_indices(len(rows), MAX_QUERIES, rng)
    return QueryGallerySplit(rows[queries], rows, [excluded[query] for query in queries])
