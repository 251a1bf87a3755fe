"""Calibration scores for a trained space, by label-disjoint cross-validation.

The published model separates its training labels better than unseen ones. So models are retrained in the same way
without some labels, and the items of those labels are the impostor queries.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.common.progress import ShareDone
from likelens.recognition.calibration import Fold, Simulation
from likelens.recognition.calibration_scores import (
    FOLD_COUNT,
    MAX_SAMPLES,
    CalibrationScores,
    compute_similarity_samples,
    concatenate_scores,
)
from likelens.recognition.sampling import renumber_labels, sample_indices
from likelens.training.head_fitting import HeadSearchResult, refit_head
from likelens.training.split import ValidationSplit


class RetrainedModel(NamedTuple):
    held_out_labels: Integers
    training_rows: Integers
    vectors: Vectors
    """The model's output for `split.rows`."""


def partition_labels(labels: Integers) -> list[Integers]:
    """Return disjoint label groups. Each has at least two labels, and leaves at least two for training."""
    shuffled = np.random.default_rng(0).permutation(np.unique(labels))
    return np.array_split(shuffled, min(FOLD_COUNT, len(shuffled) // 2)) if len(shuffled) >= 4 else []


def cross_validate_head(
    vectors: Vectors,
    labels: Integers,
    split: ValidationSplit,
    head_search: HeadSearchResult,
    device: str,
    progress: ShareDone,
) -> CalibrationScores | None:
    """`vectors` and `labels` are those of `split.rows`. Return None if there are too few labels."""
    groups, query_labels = partition_labels(labels), labels[split.known.queries]

    def retrain_models() -> Iterable[RetrainedModel]:
        for index, held_out_labels in enumerate(groups):
            # Only one group's labels provide genuine queries, because a smaller gallery underestimates false matches.
            provides_queries = np.isin(labels, np.intersect1d(groups[index - 1], query_labels))
            rows = np.union1d(np.flatnonzero(~provides_queries), split.train)
            rows = rows[~np.isin(labels[rows], held_out_labels)]
            trainer = refit_head(vectors[rows], renumber_labels(labels[rows]), head_search, device, lambda _: None)
            progress((index + 1) / len(groups))
            yield RetrainedModel(held_out_labels, rows, trainer.module.export_head()(vectors))

    return score_retrained_models(retrain_models(), len(groups), labels, split) if groups else None


def score_retrained_models(
    models: Iterable[RetrainedModel], model_count: int, labels: Integers, split: ValidationSplit
) -> CalibrationScores:
    """Simulate one fold for each model, with its training rows as the gallery."""
    rng, scores = np.random.default_rng(0), []
    for held_out_labels, training_rows, vectors in models:
        is_held_out, query_rows = np.isin(labels, held_out_labels), np.setdiff1d(split.known.queries, training_rows)
        impostor_rows, genuine_rows = (
            rows[sample_indices(len(rows), MAX_SAMPLES // model_count, rng)]
            for rows in (np.flatnonzero(is_held_out), query_rows[~is_held_out[query_rows]])
        )
        gallery = np.isin(np.arange(len(labels)), training_rows)
        fold = Fold(vectors, training_rows, impostor_rows, gallery, genuine_rows, gallery)
        # /verify may compare images of any label, so the pairs come from the held-out labels.
        similarities = compute_similarity_samples(vectors, labels, training_rows, impostor_rows)
        scores.append(Simulation(*fold.simulate_queries(labels), similarities).to_scores(labels))
    return concatenate_scores(scores)
