"""Rounds one linear layer to int8, given what its inputs were on some examples.

Each input channel has a range of its own, as in SmoothQuant (Xiao et al., 2023) with the shift of Outlier
Suppression+ (Wei et al., 2023). The few channels that dwarf the rest stay in float, as in LLM.int8 (Dettmers et al.,
2022).
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Vectors

TOP_CODE, TOP_WEIGHT = 255, 127
WIDE = 0.99  # the quantile of channels that stands for the widest ordinary one
OUTLIER = 2  # times as heavy as that
BALANCES = (0, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99)  # shares of the channels that get a wider range than they need
TINY = 1e-12


class Channels(NamedTuple):
    """A layer's inputs, with one number for each channel."""

    low: Vectors
    high: Vectors
    mean: Vectors
    mean_square: Vectors

    @classmethod
    def of(cls, rows: Vectors) -> Self:
        return cls(rows.min(0), rows.max(0), rows.mean(0), np.square(rows).mean(0, np.float32))

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        low, high, mean, mean_square = np.array(parts).swapaxes(0, 1)
        return cls(low.min(0), high.max(0), mean.mean(0), mean_square.mean(0))


class Rounded(NamedTuple):
    """`x @ weights.T` is near `(codes @ integers.T) * scales + bias + x[outliers] @ weights[:, outliers].T`.

    The codes are `(x - start) / step`, rounded to bytes.
    """

    start: Vectors
    step: Vectors
    integers: NDArray[np.int8]
    scales: Vectors
    bias: Vectors
    outliers: Integers


def follows_activation(weights: Vectors) -> bool:
    """In a transformer, only the second layer of an MLP has more inputs than outputs."""
    return bool(weights.shape[1] > weights.shape[0])


def rounded(weights: Vectors, seen: Channels, headroom: float) -> Rounded:
    """Inputs may lie `headroom` times as far from their mean as those that were seen."""
    mean, variance = seen.mean, np.maximum(seen.mean_square - seen.mean**2, TINY)
    low, high = (mean + headroom * (edge - mean) for edge in (seen.low, seen.high))
    outliers = np.empty(0, np.int64)
    if is_sparse := follows_activation(weights):
        # A neuron that was silent on the examples may fire on other pictures as strongly as any.
        low, high = np.minimum(low, np.quantile(seen.low, 1 - WIDE)), np.maximum(high, np.quantile(seen.high, WIDE))
        variance = np.maximum(variance, np.median(variance))
        load = (high - low) * np.linalg.norm(weights, axis=0)
        outliers = np.flatnonzero(load > OUTLIER * np.quantile(load, WIDE))
        weights = weights.copy()
        weights[:, outliers] = 0
    span = np.maximum(high - low, 1e-6)
    step = _steps(weights, span / TOP_CODE, variance)
    # A silent neuron gives zero, which must be exact. Elsewhere, spare codes are shared between the two ends.
    start = np.rint(low / step) * step if is_sparse else low - (TOP_CODE * step - span) * (mean - low) / span
    scales = _scales(weights * step)
    integers = np.rint(weights * step / scales[:, None])
    bias = weights @ mean - integers @ ((mean - start) / step) * scales  # the mean input gives the exact output
    return Rounded(start, step, integers.astype(np.int8), scales, bias, outliers)


def _steps(weights: Vectors, least: Vectors, variance: Vectors) -> Vectors:
    """A coarser step for an input leaves more precision for its weights. This takes the mix with the least error."""
    energy, some_rows = np.square(weights).sum(0), weights[:: -(-len(weights) // 128)]
    variance = np.where(energy > 0, variance, TINY)
    ideal = (variance / np.maximum(energy, TINY)) ** 0.25
    shortfalls = (least / ideal)[energy > 0] if energy.any() else np.zeros(1)

    def error(step: Vectors) -> float:
        of_weights = len(weights) * np.square(_scales(some_rows * step)).mean() * (variance / step**2).sum()
        return float(step**2 @ energy + of_weights)

    steps: list[Vectors] = [np.maximum(least, float(np.quantile(shortfalls, share)) * ideal) for share in BALANCES]
    return min(steps, key=error)


def _scales(weights: Vectors) -> Vectors:
    """Without VNNI, a processor adds two neighbouring products in 16 bits. No two bytes can overflow these weights."""
    pairs = weights[:, :-1:2] + weights[:, 1::2]
    largest = np.maximum(np.abs(weights).max(1), np.abs(pairs).max(1))
    scales: Vectors = np.maximum(largest, TINY) / TOP_WEIGHT
    return scales
