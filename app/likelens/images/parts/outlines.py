"""Moves rough boxes onto straight edges nearby, such as those of a package or a shelf."""

import numpy as np
from PIL import Image

from likelens.common.arrays import Integers, Vectors
from likelens.images.parts.segments import Boxes

PIXELS = 384**2
FAINT = 12  # a step in colour, over the three channels, that is no more than noise
AT_THE_BORDER = 0.5  # about what a clear edge scores
OUTWARD, INWARD = 1, 0.45  # how far a side may move, as a share of the box
PULL = 0.05  # the cost of moving it by the whole box
ROUNDS = 3
MARGIN = 0.2  # an edge within this share of a side does not split a box


class Edges:
    def __init__(self, image: Image.Image) -> None:
        scale = np.sqrt(PIXELS / (image.width * image.height))
        size = max(8, round(scale * image.width)), max(8, round(scale * image.height))
        pixels = np.asarray(image.resize(size, Image.Resampling.BOX), np.float32)
        self._last = np.tile(size, 2) - 1
        self._sums = [_running_sums(pixels), _running_sums(pixels.transpose(1, 0, 2))]

    def snapped(self, boxes: Boxes) -> Boxes:
        start = self._in_pixels(boxes)
        moved = start.copy()
        for side in [*range(4)] * ROUNDS:
            lines = self._lines(moved, side % 2)
            extent = np.maximum(start[:, 2 + side % 2] - start[:, side % 2], 8)[:, None]
            outward = (np.arange(lines.shape[1]) - start[:, side, None]) / extent * (1 if side > 1 else -1)
            is_near = (outward <= OUTWARD) & (outward >= -INWARD)
            moved[:, side] = np.where(is_near, lines - PULL * np.abs(outward), -np.inf).argmax(1)
        return np.where((moved[:, 2:] > moved[:, :2]).all(1, keepdims=True), moved / self._last, boxes)

    def strengths(self, boxes: Boxes) -> tuple[Vectors, Vectors]:
        """Of each box's own sides, and of the strongest edge that runs right through it."""
        places, sides, through = self._in_pixels(boxes), [], []
        for axis in (0, 1):
            lines, ends = self._lines(places, axis), places[:, [axis, 2 + axis]]
            along = (np.arange(lines.shape[1]) - ends[:, :1]) / np.maximum(ends[:, 1:] - ends[:, :1], 1)
            sides.append(np.take_along_axis(lines, ends, 1))
            through.append(np.where(np.abs(along - 0.5) < 0.5 - MARGIN, lines, 0).max(1))
        return (np.hstack(sides).mean(1) + np.hstack(sides).min(1)) / 2, np.maximum(*through)

    def _in_pixels(self, boxes: Boxes) -> Integers:
        return np.asarray(np.rint(boxes * self._last), np.int64)

    def _lines(self, places: Integers, axis: int) -> Vectors:
        """For each box, the mean strength of every line across that axis, over the box's own span."""
        first, last = np.sort(places[:, [1 - axis, 3 - axis]]).T
        return np.asarray((self._sums[axis][last + 1] - self._sums[axis][first]) / (last + 1 - first)[:, None])


def _running_sums(pixels: Vectors) -> Vectors:
    """Of how far each step from left to right stands out from those beside it, summed down the columns."""
    padded = np.pad(pixels, ((0, 0), (3, 3), (0, 0)), "edge")
    steps = np.abs(padded[:, 2:] - padded[:, :-2]) @ np.ones(3, np.float32)
    strengths = steps[:, 2:-2] / (steps[:, :-4] + steps[:, 2:-2] + steps[:, 4:] + FAINT)
    strengths[:, [0, -1]] = AT_THE_BORDER
    return np.pad(strengths.cumsum(0), ((1, 0), (0, 0)))
