"""Detects mislabelled items: those nearer to another label's mean than to their own label's leave-one-out mean."""

from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Integers, Vectors, unit
from likelens.common.pipelines import batched
from likelens.common.progress import Watch
from likelens.recognition.metric import SHRINKAGE
from likelens.recognition.whitening import compute_label_means, fit_whitening


class LabelError(NamedTuple):
    margin: float
    row: int
    label: int


def find_label_errors(vectors: Vectors, labels: Integers, check_cancelled: Watch) -> list[LabelError]:
    """Return errors by descending margin, skipping singleton labels. `labels` must be contiguous from 0."""
    head = fit_whitening(vectors, labels, vectors.shape[1], SHRINKAGE)
    whitened, label_sizes = vectors @ head.weight.T + head.bias, np.bincount(labels)
    means, errors = compute_label_means(whitened, labels), list[LabelError]()
    centres = unit(means)
    for rows in batched(np.flatnonzero(label_sizes[labels] > 1).tolist(), 256):
        batch_labels, directions = labels[rows], unit(whitened[rows])
        own_cosines = np.einsum(
            "ij,ij->i", directions, unit(label_sizes[batch_labels, None] * means[batch_labels] - whitened[rows])
        )
        cosines = directions @ centres.T
        cosines[np.arange(len(rows)), batch_labels] = -1
        errors += map(
            LabelError, (cosines.max(1) - own_cosines).tolist(), rows, cosines.argmax(1).tolist(), strict=True
        )
        check_cancelled()
    return sorted((error for error in errors if error.margin > 0), reverse=True)
