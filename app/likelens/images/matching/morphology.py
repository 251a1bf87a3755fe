"""Morphological operations on small two-dimensional arrays."""

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Mask


def reduce_windows[Number: np.generic](operation: np.ufunc, values: NDArray[Number], radius: int) -> NDArray[Number]:
    """Reduce the square window around each pixel with `operation`. The border is extended by repetition."""
    for _ in range(2):
        length = len(values)
        indexes = (np.arange(-radius, radius + 1)[:, None] + np.arange(length)).clip(0, length - 1)
        values = operation.reduce(values[indexes]).T
    return values


def dilate_mask(mask: Mask, radius: int) -> Mask:
    return reduce_windows(np.logical_or, mask, radius)


def erode_mask(mask: Mask, radius: int) -> Mask:
    return reduce_windows(np.logical_and, mask, radius)


def fill_interior(mask: Mask) -> Mask:
    """Set each pixel that has a set pixel to its left, to its right, above it and below it."""
    filled = np.ones_like(mask)
    for axis in (0, 1):
        filled &= np.logical_or.accumulate(mask, axis)
        filled &= np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
    return filled


def select_components(mask: Mask, seeds: Mask) -> Mask:
    """Return the connected components of `mask` that contain a pixel of `seeds`."""
    selected = mask & seeds
    while not np.array_equal(grown := dilate_mask(selected, 1) & mask, selected):
        selected = grown
    return selected
