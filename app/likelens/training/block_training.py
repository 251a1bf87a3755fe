"""Training a backbone's last blocks, with checkpoints to resume from."""

import math
import pickle
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from likelens.common.arrays import Integers, Vectors
from likelens.common.progress import ShareDone
from likelens.recognition.head import Head
from likelens.recognition.whitening import fit_whitening
from likelens.schemas.training import CurvePoint, TrainingOptions
from likelens.training.head_fitting import SHRINKAGES
from likelens.training.trainer import HEAD_LEARNING_RATE, Trainer

BATCH_SIZE = 64
BLOCK_LEARNING_RATE = 2e-4
WARM_UP_FRACTION = 0.1
CHECKPOINT_SECONDS = 60


def find_best_epoch(curve: list[CurvePoint]) -> int:
    """Return the epoch with the highest MAP@R, or the last such epoch on a tie."""
    return round(max(reversed(curve), key=lambda point: point.map_at_r).epoch)


class BlockTrainer(Trainer):
    """Trains `blocks` with a temporary head. A new head fitted to the trained blocks scores higher.

    `vectors` are the blocks' initial outputs for the training items; `embed` runs the blocks on a batch of rows.
    """

    def __init__(
        self,
        blocks: nn.Module,
        embed: Callable[[Integers], Tensor],
        vectors: Vectors,
        labels: Integers,
        options: TrainingOptions,
        epochs: int,
        device: str,
    ) -> None:
        initial_head = fit_whitening(vectors, labels, vectors.shape[1], SHRINKAGES[0])
        super().__init__(vectors, labels, initial_head, options, BATCH_SIZE, HEAD_LEARNING_RATE, device)
        self.curve: list[CurvePoint] = []
        self._blocks = blocks
        self._best_state: dict[str, Tensor] = {}
        self._embed = embed
        self._steps_per_epoch = math.ceil(len(labels) / BATCH_SIZE)
        self._total_steps = epochs * self._steps_per_epoch
        self._optimisers.append(
            torch.optim.Adam(blocks.parameters(), options.learning_rate or BLOCK_LEARNING_RATE, fused=True)
        )
        self._peak_rates = [optimiser.defaults["lr"] for optimiser in self._optimisers]

    def fit(self, checkpoint: Path, progress: ShareDone, validate: Callable[[Head], float] | None = None) -> None:
        """Train all epochs. If `validate` is given, restore the blocks of the best epoch afterwards."""
        self._load_checkpoint(checkpoint)
        saved_at = time.monotonic()

        def after_step() -> None:
            nonlocal saved_at
            if self.step % self._steps_per_epoch and time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                self._save_checkpoint(checkpoint)
                saved_at = time.monotonic()
            progress(self.step / self._total_steps)

        while self.step < self._total_steps:
            self._blocks.train()
            epoch = self.step // self._steps_per_epoch + 1
            loss = self.train_until(epoch * self._steps_per_epoch, after_step)
            self._blocks.eval()
            if validate:
                score = validate(self.module.export_head())
                if all(score >= point.map_at_r for point in self.curve):
                    self._best_state = deepcopy(self._blocks.state_dict())
                self.curve.append(CurvePoint(epoch=epoch, loss=loss, map_at_r=score))
            self._save_checkpoint(checkpoint)
        if self._best_state:
            self._blocks.load_state_dict(self._best_state)

    def _build_inputs(self, rows: Integers) -> Tensor:
        return self._embed(rows)

    def _update_parameters(self) -> None:
        nn.utils.clip_grad_norm_(self._blocks.parameters(), 1.0)
        completed_fraction = (self.step + 0.5) / self._total_steps
        for optimiser, peak_rate in zip(self._optimisers, self._peak_rates, strict=True):
            optimiser.param_groups[0]["lr"] = peak_rate * min(
                completed_fraction / WARM_UP_FRACTION, (1 - completed_fraction) / (1 - WARM_UP_FRACTION)
            )
        super()._update_parameters()

    def _save_checkpoint(self, checkpoint: Path) -> None:
        curve = [point.model_dump() for point in self.curve]
        temporary_path = checkpoint.with_suffix(".partial")
        torch.save(
            self.get_state() | {"blocks": self._blocks.state_dict(), "best": self._best_state, "curve": curve},
            temporary_path,
        )
        temporary_path.replace(checkpoint)

    def _load_checkpoint(self, checkpoint: Path) -> None:
        try:
            state: dict[str, Any] = torch.load(checkpoint, self._device, weights_only=True)
        except OSError, RuntimeError, EOFError, pickle.UnpicklingError:
            return  # the checkpoint is missing or truncated: start from step 0
        self.load_state(state)
        self._blocks.load_state_dict(state["blocks"])
        self._best_state = state["best"]
        self.curve = [CurvePoint(**point) for point in state["curve"]]
