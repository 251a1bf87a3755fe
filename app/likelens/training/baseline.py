"""A leakage-free baseline for the active trained space, whose training set includes the validation queries.

The baseline is retrained with that space's options, items and labels, minus the held-out items. It differs from the new
model only in the items, labels and options that have changed since.
"""

from dataclasses import dataclass, replace

import numpy as np

from likelens.common.arrays import Mask, Vectors
from likelens.common.progress import ShareDone
from likelens.recognition.head import Head, has_blocks, read_query_head
from likelens.recognition.sampling import renumber_labels
from likelens.recognition.training_metadata import TrainingMetadata, hash_strings
from likelens.training.examples import encode_labels, select_rows
from likelens.training.loss_selection import select_loss
from likelens.training.split import ValidationSplit
from likelens.training.task import Examples, TrainingTask
from likelens.training.validation_run import ValidationRunner

MIN_RETAINED_FRACTION = 0.75


@dataclass(frozen=True)
class Baseline:
    """Each array has a row for each of `split.rows`."""

    vectors: Vectors | None
    """None if fewer than two of the active space's training labels remain."""
    seen_in_training: Mask
    """The queries to score with the baseline instead of the active space."""
    is_changed: Mask
    """Items of the labels that have gained or lost an item through additions or corrections."""


def add_active_vectors(items: Examples, task: TrainingTask, as_queries: bool = False) -> Examples:
    """Set `active_vectors` for examples that are not stored in the collection."""
    if not task.active_model:
        return items
    weights, features = task.active_model.weights, items.vectors
    if task.model and has_blocks(weights):
        from likelens.training.backbone import create_embedder  # transformers takes seconds to import

        features = create_embedder(task.model, task.device, weights)(items, lambda _: None)
    head = (read_query_head(weights) if as_queries else None) or Head.from_weights(weights)
    return replace(items, active_vectors=head(features))


def train_baseline(
    metadata: TrainingMetadata, runner: ValidationRunner, split: ValidationSplit, progress: ShareDone
) -> Baseline:
    items, labels = select_rows(runner.training, split.rows), encode_labels(runner.training)[split.rows]
    is_seen, current_labels = metadata.has_seen(items.contents), hash_strings(items.labels)
    training_labels = metadata.get_training_labels(items.contents, items.labels)
    is_new_or_relabelled = ~is_seen | (training_labels != current_labels)
    is_changed = np.isin(
        current_labels, np.concatenate([current_labels[is_new_or_relabelled], training_labels[is_new_or_relabelled]])
    )

    # If many training items were deleted, the baseline is too weak to score the items that are new.
    retained_count = np.isin(metadata.contents, hash_strings(runner.training.contents)).sum()
    is_mostly_retained = retained_count >= MIN_RETAINED_FRACTION * len(metadata.contents)
    seen_in_training = np.isin(labels, labels[is_seen]) if is_mostly_retained else is_seen

    train = split.train[is_seen[split.train]]
    codes = dict(zip(current_labels.tolist(), labels.tolist(), strict=True))
    next_code = int(labels.max()) + 1
    label_overrides = np.array(
        [codes.setdefault(label, next_code + len(codes)) for label in training_labels[train].tolist()], np.int64
    )
    if len(np.unique(label_overrides)) < 2:
        return Baseline(None, seen_in_training, is_changed)
    loss, _ = select_loss(metadata.options, renumber_labels(training_labels[is_seen]), is_augmented=False)
    options = metadata.options.model_copy(update={"loss": loss})
    result = runner.run(options, replace(split, train=train, label_overrides=label_overrides), progress)
    return Baseline(result.outputs, seen_in_training, is_changed)
