"""Genuine and impostor score samples for threshold fitting, and their computation for image pairs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Vectors
from likelens.common.pipelines import batched
from likelens.quality import COPY_DISTANCE, shot_threshold
from likelens.recognition.sampling import group_by_label

FOLD_COUNT = 5
MAX_SAMPLES = 1_500
LABELS_PER_SAMPLE = (1, 1, 2, 1)  # for each field of CalibrationScores
PAIRS_PER_ITEM = 100  # mean number of impostor pairs, and maximum number of genuine pairs


class SimilaritySample(NamedTuple):
    """A labelled item with its cosines to other items, in descending order."""

    row: int
    label: int
    vector: Vectors
    genuine_cosines: Vectors  # to other items of its label
    impostor_cosines: Vectors  # to the best item of each of the two nearest other labels

    @property
    def is_usable(self) -> bool:
        """False if an exact duplicate, such as a placeholder image, has another label."""
        return len(self.impostor_cosines) == 2 and bool(1 - self.impostor_cosines[0] > COPY_DISTANCE)


class ScoreSamples(NamedTuple):
    distances: Vectors  # a threshold accepts the distances below it
    folds: NDArray[np.int8]  # per sample, the folds of its labels; the query's is first

    def subsample(self, fraction: float) -> Self:
        is_selected = np.random.default_rng(0).random(len(self.distances)) < fraction
        return type(self)(self.distances[is_selected], self.folds[is_selected])


class CalibrationScores(NamedTuple):
    """Search samples are rejection scores, and pair samples are cosine distances."""

    search_impostor: ScoreSamples
    search_genuine: ScoreSamples
    pair_impostor: ScoreSamples
    pair_genuine: ScoreSamples


def concatenate_scores(parts: Iterable[CalibrationScores]) -> CalibrationScores:
    return CalibrationScores(
        *(
            ScoreSamples(*map(np.concatenate, zip(*field_parts, strict=True)))
            for field_parts in zip(*parts, strict=True)
        )
    )


def assign_folds(labels: Integers) -> Integers:
    """Return the fold of each row. All rows of a label share one fold."""
    unique_labels, label_indices = np.unique(labels, return_inverse=True)
    return (np.random.default_rng(0).permutation(len(unique_labels)) % FOLD_COUNT)[label_indices]


def compute_similarity_samples(
    vectors: Vectors, labels: Integers, gallery: Integers, rows: Integers
) -> list[SimilaritySample]:
    """Return a sample for each of `rows`. Genuine cosines use `gallery` if it has the label, else all rows."""
    rows_by_label = {int(labels[group[0]]): group for group in group_by_label(labels)}
    gallery = gallery[np.argsort(labels[gallery], kind="stable")]
    unique_labels, starts = np.unique(labels[gallery], return_index=True)
    gallery_vectors, samples = vectors[gallery], []
    for batch in batched(rows.tolist(), 128):
        for row, cosines in zip(batch, vectors[batch] @ gallery_vectors.T, strict=True):
            label = int(labels[row])
            positive_rows = gallery[labels[gallery] == label] if label in unique_labels else rows_by_label[label]
            genuine, impostor = (
                vectors[positive_rows[positive_rows != row]] @ vectors[row],
                np.maximum.reduceat(cosines, starts)[unique_labels != label],
            )
            samples.append(
                SimilaritySample(row, label, vectors[row], -np.sort(-genuine)[:PAIRS_PER_ITEM], -np.sort(-impostor)[:2])
            )
    return samples


def estimate_near_duplicate_cosine(samples: Sequence[SimilaritySample]) -> float:
    usable = [sample for sample in samples if sample.is_usable]
    return shot_threshold(
        [np.concatenate([sample.genuine_cosines, sample.impostor_cosines]) for sample in usable],
        [np.arange(len(sample.genuine_cosines) + 2) < len(sample.genuine_cosines) for sample in usable],
    )


def compute_pair_scores(
    samples: Sequence[SimilaritySample], folds_by_row: Integers
) -> tuple[ScoreSamples, ScoreSamples]:
    """Return the impostor and genuine pair distances. Near-duplicates are excluded from the genuine pairs."""
    samples = [sample for sample in samples if sample.is_usable]
    if not samples:
        return _create_empty_samples(2), _create_empty_samples(1)
    labels, vectors = np.array([sample.label for sample in samples]), np.stack([sample.vector for sample in samples])
    folds, near_duplicate_cosine = (
        folds_by_row[[sample.row for sample in samples]].astype(np.int8),
        estimate_near_duplicate_cosine(samples),
    )
    genuine = [1 - sample.genuine_cosines[sample.genuine_cosines <= near_duplicate_cosine] for sample in samples]
    is_selected = np.random.default_rng(0).random((len(labels), len(labels))) < PAIRS_PER_ITEM / len(labels)
    left, right = np.nonzero(is_selected & (labels[:, None] != labels))
    return (
        ScoreSamples(1 - (vectors @ vectors.T)[left, right], np.stack([folds[left], folds[right]], axis=1)),
        ScoreSamples(np.concatenate(genuine), folds.repeat([*map(len, genuine)])[:, None]),
    )


def _create_empty_samples(label_count: int) -> ScoreSamples:
    return ScoreSamples(np.empty(0, np.float32), np.empty((0, label_count), np.int8))
