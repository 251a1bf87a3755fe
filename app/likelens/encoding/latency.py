"""Measures the latency of functions on this host."""

from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np


def measure_min_latencies(functions: Sequence[Callable[[], object]], repeat_count: int) -> list[float]:
    """Return each function's minimum latency in seconds. Calls are interleaved, so other load affects all alike."""
    latencies = np.empty((repeat_count, len(functions)))
    for repeat_index, function_index in np.ndindex(latencies.shape):
        start_time = perf_counter()
        functions[function_index]()
        latencies[repeat_index, function_index] = perf_counter() - start_time
    return list(latencies.min(axis=0))
