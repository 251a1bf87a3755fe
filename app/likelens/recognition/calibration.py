"""The calibration protocol: labelled items are classified as queries, in label-disjoint folds.

In each fold, a metric is fitted without the fold's labels. Their items are the impostor queries, and held-out items of
the other labels are the genuine queries. `simulate_stored_items` builds the folds for a space's stored vectors;
`training.cross_validation` builds them from retrained models.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Integers, Mask, Vectors
from likelens.common.pipelines import batched
from likelens.common.progress import Watch
from likelens.quality import COPY_DISTANCE
from likelens.recognition.calibration_scores import (
    CalibrationScores,
    ScoreSamples,
    SimilaritySample,
    assign_folds,
    compute_pair_scores,
    estimate_near_duplicate_cosine,
)
from likelens.recognition.metric import (
    MAX_REJECTION_SCORE,
    NEIGHBOUR_COUNT,
    Metric,
    compute_probabilities,
    has_many_shots,
    select_candidates,
)
from likelens.recognition.sampling import group_by_label, sample_indices

IMPOSTORS_PER_FOLD, GENUINE_PER_FOLD = 200, 100
INVERSE_TEMPERATURES = np.geomspace(3, 30, 25)


class SimulatedQuery(NamedTuple):
    row: int
    cosines: Vectors  # to each candidate label
    rejection_score: float  # of the top candidate
    is_correct: bool


class Simulation(NamedTuple):
    impostor: list[SimulatedQuery]
    genuine: list[SimulatedQuery]
    similarities: list[SimilaritySample]  # the source of the pair scores

    def exclude_rows(self, is_excluded: Mask) -> Simulation:
        return Simulation(
            [query for query in self.impostor if not is_excluded[query.row]],
            [query for query in self.genuine if not is_excluded[query.row]],
            [sample for sample in self.similarities if not is_excluded[sample.row]],
        )

    def to_scores(self, labels: Integers) -> CalibrationScores:
        """A misclassified genuine query gets `MAX_REJECTION_SCORE`, so it is a miss at every threshold."""
        folds = assign_folds(labels)

        def build_samples(queries: list[SimulatedQuery], scores: list[float]) -> ScoreSamples:
            query_folds = folds[[query.row for query in queries], None]
            return ScoreSamples(np.array(scores, np.float32), query_folds.astype(np.int8))

        genuine_scores = [query.rejection_score if query.is_correct else MAX_REJECTION_SCORE for query in self.genuine]
        return CalibrationScores(
            build_samples(self.impostor, [query.rejection_score for query in self.impostor]),
            build_samples(self.genuine, genuine_scores),
            *compute_pair_scores(self.similarities, folds),
        )


class Fold(NamedTuple):
    """`training_rows` must contain no label of `impostor_rows`, and `genuine_gallery` no row of `genuine_rows`."""

    vectors: Vectors
    training_rows: Integers
    impostor_rows: Integers
    impostor_gallery: Mask
    genuine_rows: Integers
    genuine_gallery: Mask

    def simulate_queries(self, labels: Integers) -> tuple[list[SimulatedQuery], list[SimulatedQuery]]:
        """Return the impostor and the genuine queries, classified with a metric fitted on `training_rows`."""
        metric = Metric.fit(self.vectors[self.training_rows], labels[self.training_rows], has_many_shots(labels))
        return (
            _classify_rows(metric, self.vectors, labels, self.impostor_rows, self.impostor_gallery, as_impostors=True),
            _classify_rows(metric, self.vectors, labels, self.genuine_rows, self.genuine_gallery, as_impostors=False),
        )


def simulate_stored_items(
    vectors: Vectors, labels: Integers, similarities: list[SimilaritySample], check_cancelled: Watch
) -> Simulation:
    """Simulate every fold on `vectors`. A genuine query's near-duplicates are removed from its gallery."""
    rng, folds, groups = np.random.default_rng(0), assign_folds(labels), group_by_label(labels)
    near_duplicate_cosine, full_gallery = estimate_near_duplicate_cosine(similarities), np.ones(len(labels), bool)
    simulation = Simulation([], [], similarities)
    for fold_index in np.unique(folds).tolist():
        gallery, genuine_rows = full_gallery.copy(), []
        known_groups = [rows for rows in groups if len(rows) > 1 and folds[rows[0]] != fold_index]
        for rows in (known_groups[index] for index in sample_indices(len(known_groups), GENUINE_PER_FOLD, rng)):
            row = rng.choice(rows)
            if not (is_duplicate := (vectors[rows] @ vectors[row] > near_duplicate_cosine) | (rows == row)).all():
                gallery[rows[is_duplicate]] = False
                genuine_rows.append(row)
        training_rows, fold_rows = np.flatnonzero(gallery & (folds != fold_index)), np.flatnonzero(folds == fold_index)
        impostor_rows = fold_rows[sample_indices(len(fold_rows), IMPOSTORS_PER_FOLD, rng)]
        fold = Fold(vectors, training_rows, impostor_rows, full_gallery, np.array(genuine_rows, np.int64), gallery)
        impostor, genuine = fold.simulate_queries(labels)
        simulation.impostor.extend(impostor)
        simulation.genuine.extend(genuine)
        check_cancelled()
    return simulation


def fit_inverse_temperature(genuine: Sequence[SimulatedQuery]) -> float:
    """Return the value that minimises the log loss of the top candidate's probability as a predictor of correctness."""
    is_correct = np.array([query.is_correct for query in genuine])

    def compute_log_loss(inverse_temperature: float) -> float:
        confidences = np.array([compute_probabilities(query.cosines, inverse_temperature).max() for query in genuine])
        return float(-np.log(np.where(is_correct, confidences, 1 - confidences) + 1e-3).sum())

    return float(min(INVERSE_TEMPERATURES, key=compute_log_loss))


def _classify_rows(
    metric: Metric, vectors: Vectors, labels: Integers, rows: Integers, gallery: Mask, as_impostors: bool
) -> list[SimulatedQuery]:
    """With `as_impostors`, each query's own label is excluded from `gallery`."""
    queries = []
    for batch in batched(rows.tolist(), 128):
        for row, cosines in zip(batch, vectors[batch] @ vectors.T, strict=True):
            searched = np.flatnonzero(gallery & (labels != labels[row]) if as_impostors else gallery)
            order = np.argpartition(-cosines[searched], min(NEIGHBOUR_COUNT, len(searched)) - 1)
            neighbours = searched[order[:NEIGHBOUR_COUNT]]
            neighbours = neighbours[np.argsort(-cosines[neighbours])]
            # Skip a query whose exact duplicate, such as a placeholder image, is in the gallery.
            if len(neighbours) and 1 - cosines[neighbours[0]] > COPY_DISTANCE:
                nearest_indices, means = select_candidates(vectors[neighbours], labels[neighbours])
                scores = metric.score_candidates(vectors[row], means)
                top = scores.cosines.argmax()
                is_correct = bool(labels[neighbours[nearest_indices[top]]] == labels[row])
                queries.append(SimulatedQuery(row, scores.cosines, float(scores.rejection_scores[top]), is_correct))
    return queries
