"""Within-class whitening, which initialises every head."""

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.recognition.head import Head
from likelens.recognition.sampling import sample_indices

INT8_NOISE_VARIANCE = 0.01
"""Total variance of int8 inference error (cosine 0.995 to float32). It is the minimum regularisation."""
MAX_ROWS = 50_000


def compute_label_means(vectors: Vectors, labels: Integers) -> Vectors:
    """Return the mean vector of each label. `labels` must be contiguous from 0."""
    counts = np.bincount(labels)
    sums = np.add.reduceat(vectors[np.argsort(labels, kind="stable")], counts.cumsum() - counts)
    return np.asarray(sums / counts[:, None], np.float32)


def compute_whitening_matrix(residuals: Vectors, degrees_of_freedom: float, shrinkage: float) -> Vectors:
    """Return the symmetric (ZCA) matrix that whitens `residuals`.

    `shrinkage` times the mean variance is added to every variance, so a larger value whitens less.
    """
    if not residuals.any():
        return np.eye(residuals.shape[1], dtype=np.float32)
    variances, eigenvectors = np.linalg.eigh(residuals.T @ residuals / max(degrees_of_freedom, 1))
    regulariser = max(shrinkage * float(variances.sum()), INT8_NOISE_VARIANCE) / len(variances)
    return np.asarray(
        (eigenvectors * np.sqrt(regulariser / (variances.clip(0) + regulariser))) @ eigenvectors.T, np.float32
    )


def fit_whitening(vectors: Vectors, labels: Integers, dimension: int, shrinkage: float) -> Head:
    """Whiten by the within-class covariance, then project onto the first `dimension` principal components.

    `labels` must be contiguous from 0. The outputs have a mean squared norm of 1.
    """
    rows = sample_indices(len(vectors), MAX_ROWS, np.random.default_rng(0))
    residuals = vectors[rows] - compute_label_means(vectors, labels)[labels[rows]]
    weight = compute_whitening_matrix(residuals, float((1 - 1 / np.bincount(labels)[labels[rows]]).sum()), shrinkage)
    mean = vectors.mean(0)
    whitened = (vectors[rows] - mean) @ weight.T
    if dimension < len(weight):
        principal_axes = np.linalg.eigh(whitened.T @ whitened)[1][:, -dimension:]
        weight, whitened = principal_axes.T @ weight, whitened @ principal_axes
    weight /= max(float(np.sqrt(np.square(whitened).sum(1).mean())), 1e-6)
    return Head(weight, -weight @ mean)
