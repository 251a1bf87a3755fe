"""Runs the image tower in the worker: embeds images, and trains the last blocks."""

import hashlib
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from likelens.common.arrays import Integers, Vectors
from likelens.common.progress import ShareDone
from likelens.encoding.blocks import LastBlocks
from likelens.encoding.models import Model
from likelens.encoding.pixels import to_pixels
from likelens.encoding.towers import ImageTower
from likelens.recognition.head import Head
from likelens.recognition.sampling import renumber_labels
from likelens.schemas.training import CurvePoint, TrainingOptions
from likelens.training.block_training import BlockTrainer, find_best_epoch
from likelens.training.examples import encode_labels, load_image
from likelens.training.head_fitting import compute_validation_score
from likelens.training.split import ValidationSplit
from likelens.training.task import EmbedFunction, Examples, TrainingTask

BATCH_SIZE = 16
CACHE_BYTES = 2 * 2**30
DEFAULT_EPOCHS = 6


def create_embedder(model: Model, device: str, weights: bytes | None = None) -> EmbedFunction:
    """Return a function that embeds images with the whole tower, loading `weights` as the service does."""
    with tempfile.TemporaryDirectory() as directory:
        weights_path = Path(directory, "weights.safetensors")
        weights_path.write_bytes(weights or b"")
        tower = ImageTower(model, weights_path if weights else None).to(device)

    def embed(examples: Examples, progress: ShareDone) -> Vectors:
        def forward(rows: Integers) -> Tensor:
            with _create_autocast(device):
                vectors: Tensor = tower(_load_pixels(examples, rows, model).to(device))
            return vectors

        return _run_batches(forward, np.arange(len(examples.ids)), progress)

    return embed


class BlockTuner:
    """Trains the last blocks on the validation split, and then on all examples."""

    def __init__(
        self, model: Model, task: TrainingTask, options: TrainingOptions, examples: Examples, split: ValidationSplit
    ) -> None:
        self._split = split
        self._model = model
        self._device = task.device
        self._options = options
        self._examples = examples
        self._labels = encode_labels(examples)
        self._blocks = LastBlocks(model, options.blocks, task.device)
        self._cache: dict[int, Tensor] = {}
        digest = hashlib.sha256(repr((task.identity, options.model_dump(exclude={"compare"}), examples.ids)).encode())
        for part in (self._labels, split.train, split.get_train_labels(self._labels[split.rows])):
            digest.update(part.tobytes())
        digest.update(np.ascontiguousarray(examples.vectors).data)
        self.checkpoints = [
            task.checkpoint_directory / f"{digest.hexdigest()[:24]}-{phase}.pt" for phase in ("study", "refit")
        ]
        task.checkpoint_directory.mkdir(parents=True, exist_ok=True)

    def train_with_validation(self, progress: ShareDone) -> list[CurvePoint]:
        split = self._split
        # Validating on held-out labels is cheaper: it does not embed the training images.
        evaluation_split = split.unseen or split.known
        validation_rows = np.union1d(evaluation_split.queries, evaluation_split.gallery)

        def validate(head: Head) -> float:
            vectors = np.zeros((len(split.rows), head.dimension), np.float32)
            vectors[validation_rows] = head(self.embed_rows(split.rows[validation_rows], lambda _: None))
            return compute_validation_score(vectors, self._labels[split.rows], [evaluation_split])

        labels = split.get_train_labels(self._labels[split.rows])
        trainer = self._create_trainer(
            split.rows[split.train], labels, self._examples.vectors, self._options.epochs or DEFAULT_EPOCHS
        )
        trainer.fit(self.checkpoints[0], progress, validate)
        return trainer.curve

    def refit(self, vectors: Vectors, curve: list[CurvePoint], progress: ShareDone) -> None:
        """Resume from the best checkpoint for `best_epoch / 2` more epochs. `vectors` are its outputs."""
        epochs = math.ceil(find_best_epoch(curve) / 2)
        self._create_trainer(np.arange(len(vectors)), self._labels, vectors, epochs).fit(self.checkpoints[1], progress)

    def embed_rows(self, rows: Integers, progress: ShareDone) -> Vectors:
        return _run_batches(self._forward, rows, progress)

    def export_tensors(self) -> dict[str, Vectors]:
        return {name: tensor.cpu().numpy() for name, tensor in self._blocks.tower_tensors().items()}

    def _create_trainer(self, rows: Integers, labels: Integers, vectors: Vectors, epochs: int) -> BlockTrainer:
        def embed(batch: Integers) -> Tensor:
            return self._forward(rows[batch])

        return BlockTrainer(
            self._blocks, embed, vectors[rows], renumber_labels(labels), self._options, epochs, self._device
        )

    def _forward(self, rows: Integers) -> Tensor:
        with _create_autocast(self._device):
            vectors: Tensor = self._blocks(self._get_tokens(rows.tolist()).to(self._device))
        return vectors

    def _get_tokens(self, rows: list[int]) -> Tensor:
        """Return the output of the frozen blocks, cached up to `CACHE_BYTES`."""
        computed = {}
        for row in rows:
            if row not in self._cache:
                # One image at a time, so that rounding does not depend on the batch and a resumed run is exact.
                pixels = _load_pixels(self._examples, np.array([row]), self._model).to(self._device)
                computed[row] = self._blocks.front(pixels)[0].to("cpu", torch.bfloat16)
                if len(self._cache) * computed[row].nbytes < CACHE_BYTES:
                    self._cache[row] = computed[row]
        return torch.stack([computed[row] if row in computed else self._cache[row] for row in rows])


def _load_pixels(examples: Examples, rows: Integers, model: Model) -> Tensor:
    return torch.from_numpy(np.stack([to_pixels(load_image(examples, row), model.preprocessing) for row in rows]))


@torch.no_grad()
def _run_batches(forward: Callable[[Integers], Tensor], rows: Integers, progress: ShareDone) -> Vectors:
    parts = []
    for start in range(0, len(rows), BATCH_SIZE):
        parts.append(forward(rows[start : start + BATCH_SIZE]).cpu().numpy())
        progress(start / len(rows))
    return np.concatenate(parts)


def _create_autocast(device: str) -> torch.autocast:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    device_type = torch.device(device).type
    if device_type == "cuda":
        return torch.autocast(
            device_type, torch.bfloat16, enabled=torch.cuda.is_bf16_supported(including_emulation=False)
        )
    return torch.autocast("cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16")))
