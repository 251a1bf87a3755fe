"""Hyperparameter search for a head on the validation split, and the final fit on all items."""

import math
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.common.progress import ShareDone
from likelens.recognition.head import Head
from likelens.recognition.sampling import renumber_labels
from likelens.recognition.whitening import fit_whitening
from likelens.schemas.training import CurvePoint, TrainingOptions
from likelens.training.losses.factory import settings_of
from likelens.training.ranking import QueryGallerySplit, rank_gallery
from likelens.training.split import ValidationSplit
from likelens.training.trainer import HEAD_LEARNING_RATE, Trainer

BATCH_SIZE = 256
SHRINKAGES = (0.1, 1.0, 100.0)
VALIDATION_STEPS = (0, 25, 50, 100, 200, 400, 800, 1600, 3200)
MIN_GAIN = 0.002
"""Early stopping: training ends at the first validation step that improves MAP@R by less."""
MAX_EPOCHS = 100
MAX_REFIT_STEPS = 4000
LARGE_SCALE_MIN_LABELS = 500


@dataclass(frozen=True)
class HeadSearchResult:
    """The best head on the validation split, and the settings that gave it."""

    options: TrainingOptions
    shrinkage: float
    epochs: float
    head: Head
    score: float
    held_out_loss: float
    curve: list[CurvePoint]


def compute_validation_score(vectors: Vectors, labels: Integers, splits: list[QueryGallerySplit]) -> float:
    """Return the mean MAP@R over the queries of all `splits`."""
    return float(
        np.concatenate([rank_gallery(vectors, labels, split).compute_query_metrics() for split in splits])[:, 1].mean()
    )


def search_head(
    vectors: Vectors,
    labels: Integers,
    split: ValidationSplit,
    options: TrainingOptions,
    device: str,
    progress: ShareDone = lambda _: None,
) -> HeadSearchResult:
    """`vectors` and `labels` are those of `split.rows`."""
    original_train_labels = split.get_train_labels(labels)
    train_vectors, train_labels = vectors[split.train], renumber_labels(original_train_labels)
    dimension = options.dimension or vectors.shape[1]
    initial_heads = {
        shrinkage: fit_whitening(train_vectors, train_labels, dimension, shrinkage) for shrinkage in SHRINKAGES
    }
    shrinkage = max(
        initial_heads,
        key=lambda key: compute_validation_score(initial_heads[key](vectors), labels, split.evaluation_splits),
    )
    held_out_rows = split.known.queries[np.isin(labels[split.known.queries], original_train_labels)]
    held_out_labels = np.searchsorted(np.unique(original_train_labels), labels[held_out_rows])
    candidates = _list_candidate_options(options, int(train_labels.max()) + 1)

    def train_candidate(candidate_index: int, settings: TrainingOptions) -> HeadSearchResult:
        trainer = _create_trainer(train_vectors, train_labels, initial_heads[shrinkage], settings, device)
        curve: list[CurvePoint] = []
        best = None
        validation_steps = _list_validation_steps(settings.epochs, len(train_labels))
        for step_index, step in enumerate(validation_steps):
            progress((candidate_index + step_index / len(validation_steps)) / len(candidates))
            loss, head = trainer.train_until(step), trainer.module.export_head()
            score, epoch = (
                compute_validation_score(head(vectors), labels, split.evaluation_splits),
                step / _count_epoch_steps(len(train_labels)),
            )
            curve.append(CurvePoint(epoch=epoch, loss=loss, map_at_r=score))
            gain = score - best.score if best else math.inf
            if gain > 0 or settings.epochs:
                held_out_loss = (
                    trainer.compute_loss(vectors[held_out_rows], held_out_labels) if len(held_out_rows) else math.nan
                )
                best = HeadSearchResult(settings, shrinkage, epoch, head, score, held_out_loss, curve)
            if gain < MIN_GAIN and not settings.epochs:
                break
        assert best
        return best

    return max(starmap(train_candidate, enumerate(candidates)), key=lambda result: result.score)


def refit_head(
    vectors: Vectors, labels: Integers, result: HeadSearchResult, device: str, progress: ShareDone
) -> Trainer:
    """Train on all items with the hyperparameters in `result`."""
    steps = result.epochs * _count_epoch_steps(len(labels))
    if not result.options.epochs:
        # The search may run many epochs on a small sample; a large collection needs only a few.
        steps = min(steps, max(MAX_REFIT_STEPS, 2 * _count_epoch_steps(len(labels))))
    initial_head = fit_whitening(vectors, labels, result.head.dimension, result.shrinkage)
    trainer = _create_trainer(vectors, labels, initial_head, result.options, device)
    trainer.train_until(round(steps), lambda: progress(trainer.step / round(steps)))
    return trainer


def _create_trainer(
    vectors: Vectors, labels: Integers, initial_head: Head, options: TrainingOptions, device: str
) -> Trainer:
    return Trainer(
        vectors, labels, initial_head, options, BATCH_SIZE, options.learning_rate or HEAD_LEARNING_RATE, device
    )


def _list_candidate_options(options: TrainingOptions, class_count: int) -> list[TrainingOptions]:
    settings = settings_of(options)
    if "scale" not in settings or options.scale:
        return [options.model_copy(update=settings)]
    # More labels need a larger scale before the softmax can tell them apart.
    factors = (0.5, 1) if class_count < LARGE_SCALE_MIN_LABELS else (1, 2)
    return [options.model_copy(update=settings | {"scale": factor * settings["scale"]}) for factor in factors]


def _list_validation_steps(epochs: int | None, item_count: int) -> list[int]:
    if epochs:
        return sorted({round(epochs * _count_epoch_steps(item_count) * part / 8) for part in range(9)})
    return [step for step in VALIDATION_STEPS if step <= MAX_EPOCHS * _count_epoch_steps(item_count)]


def _count_epoch_steps(item_count: int) -> int:
    return math.ceil(item_count / BATCH_SIZE)
