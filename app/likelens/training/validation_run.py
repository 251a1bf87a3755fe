"""Trains blocks (if requested) and a head on the training side of a validation split."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from likelens.common.arrays import Vectors
from likelens.common.progress import ShareDone
from likelens.recognition.calibration_scores import CalibrationScores
from likelens.schemas.training import CurvePoint, TrainingOptions
from likelens.training.cross_validation import (
    RetrainedModel,
    cross_validate_head,
    partition_labels,
    score_retrained_models,
)
from likelens.training.examples import encode_labels
from likelens.training.head_fitting import HeadSearchResult, search_head
from likelens.training.split import ValidationSplit
from likelens.training.task import Examples, TrainingTask

if TYPE_CHECKING:
    from likelens.training.backbone import BlockTuner


@dataclass(frozen=True)
class ValidationResult:
    head_search: HeadSearchResult
    features: Vectors
    """The head's input for all examples: the stored vectors, or the outputs of the trained blocks."""
    outputs: Vectors
    """The head's output for `split.rows`."""
    blocks_curve: list[CurvePoint] = field(default_factory=list)


@dataclass
class ValidationRunner:
    """Runs validation training on one training set."""

    task: TrainingTask
    training: Examples
    block_tuner: BlockTuner | None = None
    """From the most recent run that trained blocks."""
    checkpoints: list[Path] = field(default_factory=list)

    def run(self, options: TrainingOptions, split: ValidationSplit, progress: ShareDone) -> ValidationResult:
        task, features, curve = self.task, self.training.vectors, []
        if task.model and options.blocks:
            from likelens.training.backbone import BlockTuner  # transformers takes seconds to import

            self.block_tuner = BlockTuner(task.model, task, options, self.training, split)
            self.checkpoints += self.block_tuner.checkpoints
            curve = self.block_tuner.train_with_validation(lambda fraction: progress(0.9 * fraction))
            features = self.block_tuner.embed_rows(
                np.arange(len(features)), lambda fraction: progress(0.9 + 0.1 * fraction)
            )
        labels = encode_labels(self.training)[split.rows]
        # Block training already reported 100%.
        head_progress: ShareDone = (lambda _: None) if options.blocks else progress
        head_search = search_head(
            features[split.rows], labels, split, get_head_options(options), task.device, head_progress
        )
        return ValidationResult(head_search, features, head_search.head(features[split.rows]), curve)

    def cross_validate(
        self, result: ValidationResult, options: TrainingOptions, split: ValidationSplit, progress: ShareDone
    ) -> CalibrationScores | None:
        labels = encode_labels(self.training)[split.rows]
        if not options.blocks:
            return cross_validate_head(
                result.features[split.rows], labels, split, result.head_search, self.task.device, progress
            )
        # Block training is slow, so it uses one fold: the validation run itself, if that held out labels.
        if split.unseen:
            held_out_labels = np.unique(labels[split.unseen.gallery])
        elif groups := partition_labels(labels):
            held_out_labels = np.concatenate(groups[: len(groups) // 2])
            split = replace(split, train=split.train[~np.isin(labels[split.train], held_out_labels)])
            result = self.run(options, split, progress)
        else:
            return None
        return score_retrained_models([RetrainedModel(held_out_labels, split.train, result.outputs)], 1, labels, split)


def get_head_options(options: TrainingOptions) -> TrainingOptions:
    """Return the head's options. If `blocks` is set, `epochs` and `learning_rate` apply only to the blocks."""
    return options.model_copy(update={"epochs": None, "learning_rate": None}) if options.blocks else options
