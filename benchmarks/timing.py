"""Clocks and tables that the benchmarks share."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def each_timed(function: Callable[[Any], Any], inputs: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    """The results, and each call's milliseconds."""
    results: list[Any] = []
    times = [1000 * seconds(lambda each=each: results.append(function(each))) for each in inputs]
    return results, np.array(times)


def median_ms(function: Callable[[Any], Any], inputs: Sequence[Any]) -> float:
    """The first input only warms up."""
    return float(np.median(each_timed(function, inputs)[1][1:]))


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    def shown(cell: object) -> str:
        if isinstance(cell, float | np.floating):
            return f"{cell:.0f}" if cell >= 100 else f"{cell:.4f}" if 0.9 < cell <= 1.0001 else f"{cell:.3g}"
        return "" if cell is None else str(cell)

    print("| " + " | ".join(map(shown, cells)) + " |", flush=True)
