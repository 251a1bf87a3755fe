"""What OpenVINO can do on this processor, and how it is told to use it."""

import os
from functools import cache
from typing import Any

import openvino as ov

from likelens.common.cores import available_cores

HALF = "float16"
HINTS = {"float32": "f32", "bfloat16": "bf16", HALF: "f16"}


@cache
def core() -> Any:
    # OpenVINO would otherwise plan for instructions that its own kernels have been told not to use.
    if limit := os.environ.get("ONEDNN_MAX_CPU_ISA"):
        os.environ.setdefault("OV_CPU_MAX_ISA", limit)
    return ov.Core()


def capabilities() -> list[str]:
    return list(core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"))


def cpu_float() -> str:
    return "bfloat16" if "BF16" in capabilities() else "float32"


def has_half() -> bool:
    """Whether float16 may be faster than the usual float, as on ARM. Its range is small, so it must prove itself."""
    return cpu_float() == "float32" and "FP16" in capabilities()


def stream_count() -> int:
    """One core a stream is the most efficient; past eight, streams get more cores so that waits stay short."""
    return min(available_cores(), 8)


def compile_options(streams: int, precision: str | None = None) -> dict[str, Any]:
    return {
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": available_cores(),
        "INFERENCE_PRECISION_HINT": HINTS[precision or cpu_float()],
        "ENABLE_CPU_PINNING": False,
    }
