"""Tells a document from a photo: screenshots, forms and scans have writing or ruling on plain ground."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from likelens.common.arrays import Mask

BLOCK = 4  # pixels a side
GROUND_LENGTH, MOST_INK_HEIGHT = 6, 12  # blocks
INK = 48  # the least range of grey levels in a block with ink
SCREEN_GRAIN, PAPER_GRAIN = 3, 14  # the range of grey levels in plain ground
FEW, MANY = 80, 600  # blocks of ink; 80 make about three words
LEAST_SHARE = 0.35  # of all the ink in the picture
Levels = NDArray[np.int16]


def is_document(grey: Image.Image) -> bool:
    if min(grey.size) < BLOCK * GROUND_LENGTH:
        return False
    levels = np.asarray(grey, np.int16)
    low, high = by_block(np.minimum, levels, BLOCK), by_block(np.maximum, levels, BLOCK)
    on_screen, on_paper = (
        max(_ink_on_ground(low, high, grain).sum(), _ink_on_ground(low.T, high.T, grain).sum())
        for grain in (SCREEN_GRAIN, PAPER_GRAIN)
    )
    # Photos have some ground that is as plain as scanned paper, but hardly any that is as plain as a screen's.
    return bool(on_screen >= FEW or on_paper >= np.clip(LEAST_SHARE * (high - low >= INK).sum(), FEW, MANY))


def by_block[Number: np.generic](extreme: np.ufunc, values: NDArray[Number], side: int) -> NDArray[Number]:
    """`np.minimum` or `np.maximum` of each whole block."""
    for _ in range(2):
        end = len(values) // side * side
        values = extreme.reduce([values[start:end:side] for start in range(side)]).T
    return values


def _ink_on_ground(low: Levels, high: Levels, grain: int) -> Mask:
    """The blocks of ink with one ground close above and below. The outline of an object has it on one side only."""
    width = low.shape[1] - GROUND_LENGTH + 1
    darkest = np.min([low[:, start : start + width] for start in range(GROUND_LENGTH)], axis=0)
    lightest = np.max([high[:, start : start + width] for start in range(GROUND_LENGTH)], axis=0)
    is_ground, rows = lightest - darkest <= grain, np.arange(len(low))[:, None]
    above = np.maximum.accumulate(np.where(is_ground, rows, -MOST_INK_HEIGHT))
    below = np.minimum.accumulate(np.where(is_ground, rows, len(low) + MOST_INK_HEIGHT)[::-1])[::-1]
    upper, lower = (np.take_along_axis(darkest + lightest, at.clip(0, len(low) - 1), 0) / 2 for at in (above, below))
    is_ink = (high - low)[:, GROUND_LENGTH // 2 :][:, :width] >= INK
    return np.asarray(is_ink & (below - above <= MOST_INK_HEIGHT) & (np.abs(upper - lower) <= 1 + grain / 8))
