"""Compares two aligned pictures pixel by pixel. One changed digit is too small to show on the alignment's grid."""

from typing import Self

import numpy as np
from PIL import Image

from likelens.common.arrays import Mask, Vectors
from likelens.images.matching.alignment import TILE, Overlap
from likelens.images.matching.lettering import by_block

LEAST_SIDE = 3 * TILE
JITTER = 0.4  # pixels by which resizing moves an edge
# All in grey levels, after blurring.
MOST_NOISE = 12  # one digit of the smallest legible type changes 18 or more
CHANGED, PLAINLY_CHANGED, OPAQUE = 24, 48, 96
EDGE = 6  # grey levels a pixel
MOST_OVER_USUAL = 6  # the worst tile's difference, over that of the worst tenth
# A watermark is there to be seen. One that covers less of the area than this is faint, and at least a word long.
SLIGHT, WORD = 0.004, 0.21  # shares of the area, and of the short side
MOST_REWRITTEN = 0.03  # of the area
MOST_ADDED, LIKE_EDGES = 0.45, 0.75  # shares of the difference, and of the other picture's edges


class CloseUp:
    def __init__(self, whole: Vectors, part: Vectors, zoom: float = 1) -> None:
        """`zoom` is the coarser picture's resolution, as a share of the finer one's."""
        self._zoom, first, second = zoom, _blurred(whole), _blurred(part)
        mean = (first + second) / 2
        self._mean = mean[1:-1, 1:-1]
        across, down = (mean[1:-1, 2:] - mean[1:-1, :-2]) / 2, (mean[2:, 1:-1] - mean[:-2, 1:-1]) / 2
        x, y = (np.linspace(-1, 1, length, dtype=np.float32) for length in self._mean.shape[::-1])
        exposure, sharpness = [np.ones_like(self._mean), self._mean - 128], self._mean - _blurred(mean)
        misalignment = [across, down, across * x, down * y[:, None]]
        self._difference = _without((first - second)[1:-1, 1:-1], [*exposure, sharpness, *misalignment])
        self._slope = np.abs(across) + np.abs(down)
        self._excess = _blurred(np.abs(self._difference) - JITTER * self._slope)
        self._peak = float(self._excess.max())

    @classmethod
    def of(cls, overlap: Overlap) -> Self:
        """Compare at the highest resolution that both pictures have."""
        pixels = np.array([window.pixels for window in overlap.windows])
        width, height = pixels.min(axis=0).round().clip(LEAST_SIDE).astype(int).tolist()
        whole, part = (window.grid((width, height), Image.Resampling.BICUBIC) for window in overlap.windows)
        return cls(whole, part, float((pixels.min(axis=0) / pixels.max(axis=0)).min()))

    def reads_the_same(self) -> bool:
        """Whether no spot differs by more than noise. Noise that could hide a character proves nothing either."""
        # A smaller copy has fewer pixels of a changed character, and its strokes also run into each other.
        return self._peak <= MOST_NOISE * self._zoom**3 and self._over_usual() <= MOST_OVER_USUAL

    def has_other_characters(self) -> bool:
        """Whether what differs on a photo is a few characters, or other words in the same ink, and so no watermark."""
        if self._peak <= MOST_NOISE or (self._peak < PLAINLY_CHANGED and self._over_usual() <= 2 * MOST_OVER_USUAL):
            return False
        changed = self._excess > min(CHANGED, self._peak / 2)
        tiles = by_block(np.maximum, changed, TILE)
        length = max(tiles.any(axis=0).sum(), tiles.any(axis=1).sum()) / min(tiles.shape)
        if changed.mean() < SLIGHT and (length < WORD or self._peak > OPAQUE):
            return True
        return bool(changed.mean() < MOST_REWRITTEN and self._is_rewritten(changed))

    def _is_rewritten(self, changed: Mask) -> bool:
        """Rewriting moves ink about, so both pictures have like grey levels and edges there. A mark brings its own."""
        first, second = ((self._mean + sign * self._difference / 2)[1:-1, 1:-1] for sign in (1, -1))
        added = np.abs(np.sort(first[changed]) - np.sort(second[changed])).sum()
        edges = [np.hypot(*np.gradient(each))[changed].sum() for each in (first, second)]
        return bool(added < MOST_ADDED * np.abs(first - second)[changed].sum() and min(edges) > LIKE_EDGES * max(edges))

    def _over_usual(self) -> float:
        """The worst tile's difference over the usual one. If other edges agree exactly, even a faint spot counts."""
        worst, slopes = (by_block(np.maximum, each, TILE) for each in (np.abs(self._difference), self._slope))
        return float(worst.max() / (np.quantile(worst[slopes >= min(EDGE, slopes.max())], 0.9) + 1))


def _blurred(values: Vectors) -> Vectors:
    """Blur with a 3 × 3 kernel, which drops the outermost pixels."""
    rows = values[:-2] + 2 * values[1:-1] + values[2:]
    return np.asarray((rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16, np.float32)


def _without(values: Vectors, effects: list[Vectors]) -> Vectors:
    """What is left after the least-squares fit of the effects, which a ninth of the pixels settles."""
    sample = np.stack([effect[::3, ::3].ravel() for effect in effects])
    normal = np.einsum("ki,li->kl", sample, sample) + np.eye(len(effects))
    weights = np.linalg.solve(normal, np.einsum("ki,i->k", sample, values[::3, ::3].ravel()))
    for weight, effect in zip(weights.tolist(), effects, strict=True):
        values = values - weight * effect
    return values
