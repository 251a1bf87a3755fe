"""Reloads the weights as the service does and validates them before they are published."""

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.errors import InvalidInput
from likelens.recognition.head import Head, check_backbone, has_blocks
from likelens.training.examples import encode_labels, select_rows
from likelens.training.task import EmbedFunction, Examples, TrainingTask
from likelens.training.trainer import Trainer

CHECKED_IMAGE_COUNT = 16
MIN_RELOAD_COSINE = 0.98
MIN_OUTPUT_VARIANCE = 1e-4


def reload_and_check(
    weights: bytes, task: TrainingTask, training: Examples, features: Vectors, trainer: Trainer, rows: Integers
) -> EmbedFunction:
    """Validate `weights` on the training `rows`, and return a function that embeds into the new space."""
    check_backbone(weights, task.identity)
    head = Head.from_weights(weights)
    outputs = head(features[:: 1 + len(features) // 10_000])
    if not np.isfinite(outputs).all():
        raise _create_model_error("gives values that are not numbers")
    if outputs.var(0).sum() < MIN_OUTPUT_VARIANCE:
        raise _create_model_error("maps every image to the same point")
    trainer.compute_loss(features[rows], encode_labels(training)[rows])  # raises unless the loss is finite
    if task.model is None or not has_blocks(weights):
        return lambda examples, _: head(examples.vectors)

    from likelens.training.backbone import create_embedder  # transformers takes seconds to import

    tower, rows = create_embedder(task.model, task.device, weights), rows[:CHECKED_IMAGE_COUNT]
    if not (tower(select_rows(training, rows), lambda _: None) * features[rows]).sum(1).mean() >= MIN_RELOAD_COSINE:
        raise _create_model_error("gives other vectors once it is saved and loaded")
    return lambda examples, progress: head(tower(examples, progress))


def _create_model_error(symptom: str) -> InvalidInput:
    return InvalidInput(
        "broken_model", f"The trained model {symptom}, so it was not published. Try the default options."
    )
