"""Tests whether torch can compute on a CUDA GPU. Runs in a child process."""

import torch

from likelens.errors import Unavailable


def probe_gpu() -> str:
    """Run a kernel and return the GPU's description. A visible GPU may be too old or too new for torch's kernels."""
    try:
        matrix = torch.ones(2, 2, device="cuda")
        matrix.matmul(matrix).sum().item()
    except (RuntimeError, AssertionError) as error:  # a torch build without CUDA raises AssertionError
        raise Unavailable("gpu_unusable", f"torch {torch.__version__}: {error}") from error
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
