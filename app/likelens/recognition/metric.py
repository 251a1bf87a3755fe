"""Nearest-class-mean scoring with a learned metric, and open-set rejection scores.

The metric is fitted on a sample and rarely changes. Neighbours are searched for each query, so writes take effect
immediately. See docs/how-it-works/identifying.md.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from safetensors.numpy import load, save

from likelens.common.arrays import Integers, Vectors, unit
from likelens.recognition.head import Head
from likelens.recognition.sampling import renumber_labels, sample_indices
from likelens.recognition.whitening import compute_label_means, fit_whitening

NEIGHBOUR_COUNT, MAX_CANDIDATES = 160, 32
SHRINKAGE = 0.3
MANY_SHOT_MIN_IMAGES = 8  # with this median label size, the items are assumed to be distributed like queries
MAX_SPAN_RANK, MAX_SPAN_LABELS = 128, 512
# Weight of the component outside the span; at 0, a low-rank span would match any query.
RESIDUAL_WEIGHT = 0.05
PROJECTION_PENALTY, MAX_PROJECTION = 3.5, 1.2
GAP_EXPONENT = 0.7  # with 1, the softmax is overconfident at large gaps or underconfident at small ones
MAX_REJECTION_SCORE = 2  # rejected by every threshold


def compute_median_label_size(labels: Integers) -> float:
    return float(np.median(np.unique(labels, return_counts=True)[1]))


def has_many_shots(labels: Integers) -> bool:
    return compute_median_label_size(labels) >= MANY_SHOT_MIN_IMAGES


def select_candidates(
    neighbours: Vectors, labels: Integers, max_count: int = MAX_CANDIDATES
) -> tuple[Integers, Vectors]:
    """Return the nearest index and the mean vector of the first `max_count` labels in `neighbours`.

    `neighbours` must be sorted by descending similarity.
    """
    _, nearest_indices, label_indices = np.unique(labels, return_index=True, return_inverse=True)
    selected = np.argsort(nearest_indices)[:max_count]
    return nearest_indices[selected], compute_label_means(neighbours, label_indices)[selected]


class CandidateScores(NamedTuple):
    """Each array has one element per candidate label."""

    cosines: Vectors
    rejection_scores: Vectors


@dataclass(frozen=True)
class Metric:
    head: Head
    mean: Vectors
    span: Vectors
    """Orthonormal basis of the label means. Empty unless the metric was fitted with `is_many_shot`."""

    @classmethod
    def fit(cls, vectors: Vectors, labels: Integers, is_many_shot: bool) -> Self:
        labels, span = renumber_labels(labels), vectors[:0]
        head = fit_whitening(vectors, labels, vectors.shape[1], SHRINKAGE)
        if is_many_shot:
            means = compute_label_means(vectors, labels)
            centres = head(means[sample_indices(len(means), MAX_SPAN_LABELS, np.random.default_rng(0))])
            _, singular_values, axes = np.linalg.svd(centres, full_matrices=False)
            span = axes[singular_values > 0.05 * singular_values[0]][:MAX_SPAN_RANK]
        return cls(head, vectors.mean(0), span)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = load(data)
        return cls(Head(tensors["weight"], tensors["bias"]), tensors["mean"], tensors["span"])

    def to_bytes(self) -> bytes:
        tensors = {"weight": self.head.weight, "bias": self.head.bias, "mean": self.mean, "span": self.span}
        return save({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()})

    def score_candidates(self, query: Vectors, means: Vectors) -> CandidateScores:
        outputs = np.vstack([query, means]) @ self.head.weight.T + self.head.bias
        directions, norms = unit(outputs), np.linalg.norm(outputs, axis=1) + 1e-9
        cosines = directions[1:] @ directions[0]
        if not len(self.span):
            return CandidateScores(cosines, _compute_runner_up_ratios(cosines))
        # An impostor lies between label means, so its projection onto a mean is shorter than a genuine query's.
        projections = np.minimum(cosines * norms[0] / norms[1:], MAX_PROJECTION)
        return CandidateScores(
            cosines,
            (self._compute_span_distances(directions, cosines) * np.exp(PROJECTION_PENALTY * (1 - projections))).clip(
                max=MAX_REJECTION_SCORE
            ),
        )

    def compute_title_cosines(self, query: Vectors, titles: Vectors) -> Vectors:
        return titles @ unit(query - self.mean)

    def _compute_span_distances(self, directions: Vectors, cosines: Vectors) -> Vectors:
        """Return cosine distances within the span, which mostly excludes background and camera variation."""
        span_coordinates = directions @ self.span.T
        # A label added after the fit extends the span by its own direction.
        squared_extension = np.square(cosines - span_coordinates[1:] @ span_coordinates[0]) / np.maximum(
            1 - np.square(span_coordinates[1:]).sum(1), 1e-3
        )
        squared_span_norm = np.square(span_coordinates[0]).sum() + squared_extension
        return np.asarray(1 - cosines / np.sqrt(squared_span_norm + RESIDUAL_WEIGHT * (1 - squared_span_norm)))


def _compute_runner_up_ratios(cosines: Vectors) -> Vectors:
    """Return the highest other cosine divided by each cosine. The ratio is robust to domain shift."""
    second, first = np.sort(np.append(cosines, -1))[-2:]
    runner_up_cosines = np.where(cosines == first, second, first)
    return np.where(cosines > 0, runner_up_cosines / np.maximum(cosines, 1e-6), MAX_REJECTION_SCORE).clip(
        max=MAX_REJECTION_SCORE
    )


def compute_probabilities(scores: Vectors, inverse_temperature: float, unknown_score: float = -np.inf) -> Vectors:
    """Return a softmax of `scores`. The unknown class, with `unknown_score`, takes the remaining probability."""
    all_scores = np.append(scores, unknown_score)
    exponentials = np.exp(-inverse_temperature * (all_scores.max() - all_scores) ** GAP_EXPONENT)
    return np.asarray(exponentials[:-1] / exponentials.sum())
