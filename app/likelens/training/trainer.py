"""The training loop shared by head training and block training."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from likelens.common.arrays import Integers, Vectors
from likelens.errors import InvalidInput
from likelens.recognition.head import Head
from likelens.recognition.sampling import BalancedBatchSampler
from likelens.recognition.whitening import compute_label_means
from likelens.schemas.training import TrainingOptions
from likelens.training.losses.centres import MAX_NEGATIVE_CLASSES, CentreLoss
from likelens.training.losses.factory import build_loss

HEAD_LEARNING_RATE = 1e-3
AUGMENTATION_SCALE = 1.5


class HeadModule(nn.Module):
    """A head and its loss. The head is a fixed whitening, then a square matrix that starts as the identity."""

    whiten: Tensor
    shift: Tensor

    def __init__(self, initial_head: Head, means: Tensor, options: TrainingOptions) -> None:
        super().__init__()
        torch.default_generator.manual_seed(options.seed)
        self.register_buffer("whiten", torch.from_numpy(initial_head.weight))
        self.register_buffer("shift", torch.from_numpy(initial_head.bias))
        self.matrix = nn.Parameter(torch.eye(initial_head.dimension))
        self.loss = build_loss(options, len(means), initial_head.dimension)
        if isinstance(self.loss, CentreLoss):
            self.loss.start_from(means @ self.whiten.T + self.shift)
            self.loss.sampled = len(means) > MAX_NEGATIVE_CLASSES

    def forward(self, vectors: Tensor, labels: Tensor) -> Tensor:
        value: Tensor = self.loss((vectors @ self.whiten.T + self.shift) @ self.matrix.T, labels)
        return value

    @torch.no_grad()
    def export_head(self) -> Head:
        return Head((self.matrix @ self.whiten).cpu().numpy(), (self.matrix @ self.shift).cpu().numpy())


class Trainer:
    """Trains a `HeadModule` on class-balanced batches. `labels` must be contiguous from 0."""

    def __init__(
        self,
        vectors: Vectors,
        labels: Integers,
        initial_head: Head,
        options: TrainingOptions,
        batch_size: int,
        learning_rate: float,
        device: str,
    ) -> None:
        self.step = 0
        self._seed = options.seed
        self._device = device
        self._vectors, self._labels = torch.from_numpy(vectors), torch.from_numpy(labels)
        self._means = torch.from_numpy(compute_label_means(vectors, labels))
        self._sampler = BalancedBatchSampler(labels, batch_size, options.seed)
        self.module = HeadModule(initial_head, self._means, options).to(device)
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam([self.module.matrix], learning_rate, fused=True)
        ]
        if isinstance(loss := self.module.loss, CentreLoss):
            optimiser = torch.optim.SparseAdam if loss.sampled else torch.optim.Adam
            self._optimisers.append(optimiser([loss.centres], learning_rate))

    def train_until(self, end_step: int, after_step: Callable[[], None] = lambda: None) -> float | None:
        """Train until `self.step` is `end_step`. Return the mean loss of those steps."""
        losses = []
        while self.step < end_step:
            # Seed each step so that a resumed run is reproducible. Only the CPU generator is used.
            torch.default_generator.manual_seed(self._seed * 1_000_003 + self.step)
            rows = self._sampler[self.step]
            loss = self.module(self._build_inputs(rows), self._labels[rows].to(self._device))
            losses.append(_get_finite_value(loss))
            loss.backward()
            self._update_parameters()
            self.step += 1
            after_step()
        return sum(losses) / len(losses) if losses else None

    @torch.no_grad()
    def compute_loss(self, vectors: Vectors, labels: Integers) -> float:
        """Return the mean loss on `vectors` of the training labels, in class-balanced batches."""
        batches = BalancedBatchSampler(labels, 256, self._seed)
        inputs, targets = torch.from_numpy(vectors).to(self._device), torch.from_numpy(labels).to(self._device)
        self.module.eval()
        losses = [
            _get_finite_value(self.module(inputs[rows], targets[rows])) for rows in (batches[step] for step in range(8))
        ]
        self.module.train()
        return sum(losses) / len(losses)

    def get_state(self) -> dict[str, Any]:
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        return {"step": self.step, "learner": self.module.state_dict(), "optimisers": optimisers}

    def load_state(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.module.load_state_dict(state["learner"])
        for optimiser, optimiser_state in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(optimiser_state)

    def _build_inputs(self, rows: Integers) -> Tensor:
        # Feature-space augmentation: add a random item's residual from its label mean.
        random_rows = torch.randint(len(self._vectors), (len(rows),))
        residuals = self._vectors[random_rows] - self._means[self._labels[random_rows]]
        return (self._vectors[rows] + AUGMENTATION_SCALE * residuals).to(self._device)

    def _update_parameters(self) -> None:
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()


def _get_finite_value(loss: Tensor) -> float:
    if not loss.isfinite():
        raise InvalidInput(
            "training_diverged",
            f"The loss is {loss.item()}, so nothing was published. Lower `learning_rate` or `scale`.",
        )
    return loss.item()
