"""Selects the torch device, without importing torch into this process."""

import ctypes
import logging
from functools import cache
from typing import NamedTuple

from likelens.common.children import Child
from likelens.errors import Unavailable

log = logging.getLogger(__name__)


class Device(NamedTuple):
    type: str  # as torch.device takes it
    description: str  # the GPU's model and the torch version; empty for the CPU


CPU = Device("cpu", "")


@cache
def detect_device() -> Device:
    """Return the GPU if torch can compute on it, or else the CPU. Log the reason if a CUDA driver stays unused."""
    if not has_cuda_driver():  # saves the seconds that torch takes to start
        return CPU
    try:
        with Child() as child:
            description = child.call("likelens.encoding.cuda_probe:probe_gpu")
    except Unavailable as error:
        log.warning(
            "Using the CPU, because CUDA is installed but failed: %s. Set LIKELENS_RUNTIME=openvino to skip this check",
            error.message.rstrip("."),
        )
        return CPU
    log.info("Using the GPU for image models and training: %s", description)
    return Device("cuda", description)


def has_cuda_driver() -> bool:
    """Load the library that torch loads. Some containers have it without `nvidia-smi` on the PATH."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
