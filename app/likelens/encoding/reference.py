"""The image tower in torch. Runs in a child process."""

import sys
from functools import cache
from pathlib import Path

import torch

from likelens.common.arrays import Pixels, Vectors
from likelens.encoding.models import Model
from likelens.encoding.towers import ImageTower


@cache
def _load_tower(model: Model, weights: Path | None, device: str) -> ImageTower:
    return ImageTower(model, weights).to(device)


def embed(
    model: Model, weights: Path | None, device: str, precision: str, pixels: Pixels, token_norm: str | None
) -> Vectors:
    try:
        tower = _load_tower(model, weights, device)
        with torch.inference_mode(), torch.autocast(device, torch.float16, enabled=precision == "float16"):
            batch = torch.tensor(pixels, device=device)
            vectors: Vectors = (tower.with_tokens(batch, token_norm) if token_norm else tower(batch)).cpu().numpy()
    except torch.AcceleratorError as error:
        # After a kernel fails, every CUDA call in this process fails. TorchProcess starts a new one and retries.
        sys.exit(f"The model process is exiting after a CUDA error: {error}")
    return vectors
