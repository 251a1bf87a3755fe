"""Compares the latency of two runners, since which is faster depends on the processor."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likelens.encoding.latency import measure_min_latencies
from likelens.encoding.runners import Runner

# Latencies within these tolerances count as equal. Lower precision is then preferred, as it takes less memory.
TOLERANCE_FACTOR, TOLERANCE_SECONDS = 1.1, 0.002
MIN_BATCH_SECONDS = 0.05
REPEAT_COUNT = 4


def is_slower(candidate: Runner, baseline: Runner, example: NDArray[Any]) -> bool:
    """Overhead dominates a small batch on a GPU, so the batch grows until it takes MIN_BATCH_SECONDS or is full."""
    batch_size = 1
    while True:
        batch = np.stack([example] * batch_size)
        functions = [partial(runner.run, batch, False) for runner in (candidate, baseline)]
        candidate_seconds, baseline_seconds = measure_min_latencies(functions, REPEAT_COUNT)
        if batch_size == candidate.batch_size or max(candidate_seconds, baseline_seconds) > MIN_BATCH_SECONDS:
            return candidate_seconds > TOLERANCE_FACTOR * baseline_seconds + TOLERANCE_SECONDS
        batch_size = min(8 * batch_size, candidate.batch_size)
