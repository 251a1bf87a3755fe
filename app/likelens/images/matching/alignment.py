"""Lays one picture on another, to a fraction of a pixel.

Only what cropping and resizing do is allowed: a shift and a scale along each axis. A camera that moves between two
shots also rolls and changes perspective, so those stay out of line.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from likelens.common.arrays import Vectors
from likelens.images.matching.sketches import Placement

TILE = 8
SIDES = (32, 64, 128, 192)  # of the grids, coarse to fine
LEAST_OVERLAP = 0.5  # of each picture's area
LEAST_ROUGH_AGREEMENT = 0.6
MOST_STEPS = 6
Pair = NDArray[np.float64]


class Window(NamedTuple):
    """A part of a picture, between two corners that are given as fractions."""

    image: Image.Image
    low: Pair
    high: Pair

    @property
    def pixels(self) -> Pair:
        return (self.high - self.low) * self.image.size

    def grid(self, size: tuple[int, int], method: Image.Resampling = Image.Resampling.BILINEAR) -> Vectors:
        left, top, right, bottom = (np.array([self.low, self.high]).clip(0, 1) * self.image.size).ravel().tolist()
        return np.asarray(self.image.resize(size, method, (left, top, right, bottom)), np.float32)


class Overlap(NamedTuple):
    """What two pictures share, as grey levels on one grid."""

    whole: Vectors
    part: Vectors
    share: float  # of the area of the picture that reaches further
    stretch: float  # how much more one axis was scaled than the other
    windows: tuple[Window, Window]  # where it lies in the whole and in the part

    @property
    def is_same_frame(self) -> bool:
        return self.share > 0.98


def tiles(values: Vectors) -> Vectors:
    """One row for each tile."""
    count = len(values) // TILE
    return values.reshape(count, TILE, count, TILE).transpose(0, 2, 1, 3).reshape(count**2, TILE**2)


def slopes(values: Vectors) -> tuple[Vectors, Vectors]:
    """Across and down, by tile."""
    down, across = map(np.asarray, np.gradient(values))
    return tiles(across), tiles(down)


def dots(first: Vectors, second: Vectors) -> Vectors:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def align(whole: Image.Image, part: Image.Image, guess: Placement) -> Overlap | None:
    whole = whole if guess.turn is None else whole.transpose(guess.turn)
    origin, scale = guess.origin, guess.scale
    # Below the coarser picture's own pixels, two ways of resizing differ more than two shots do.
    finest = max(SIDES[0], int(0.6 * min(*whole.size, *part.size)) // TILE * TILE)
    for side in sorted({min(side, finest) for side in SIDES}):
        small = [_reduced(image, side) for image in (whole, part)]
        for _ in range(MOST_STEPS):
            low, high = np.maximum(0, -origin / scale), np.minimum(1, (1 - origin) / scale)
            share = float(np.prod((high - low).clip(0)) * min(1, np.prod(scale)))
            if share < LEAST_OVERLAP:
                return None
            zoom = scale * whole.size / part.size
            windows = Window(whole, origin + scale * low, origin + scale * high), Window(part, low, high)
            cuts = [windows[each]._replace(image=small[each]).grid((side, side)) for each in range(2)]
            overlap = Overlap(cuts[0], cuts[1], share, float(zoom.max() / zoom.min() - 1), windows)
            shift, growth, agreement = _step(overlap)
            if (np.abs(shift) + np.abs(growth) / 2).max() < (0.05 if side > SIDES[1] else 0.15):
                break
            origin = origin + scale * (shift * (high - low) - growth * (low + high) / 2) / side
            scale = scale * (1 + growth / side)
        if agreement < LEAST_ROUGH_AGREEMENT:
            return None
    return overlap


def _reduced(image: Image.Image, side: int) -> Image.Image:
    size = min(image.width, 3 * side), min(image.height, 3 * side)
    return image.resize(size, Image.Resampling.BILINEAR) if side < SIDES[2] else image


def _step(overlap: Overlap) -> tuple[Pair, Pair, float]:
    """One Gauss-Newton step, in grid pixels, and how well the tiles agreed before it.

    Each tile has its own brightness and contrast, which absorbs recolouring. Tiles that disagree, such as those under a
    watermark, get little weight.
    """
    side = len(overlap.whole)
    whole, part = (each - each.mean(axis=1, keepdims=True) for each in (tiles(overlap.whole), tiles(overlap.part)))
    whole_size, part_size = (np.sqrt(dots(each, each) + TILE**2)[:, None] for each in (whole, part))
    whole, part = whole / whole_size, part / part_size
    likeness, detail = dots(whole, part), np.minimum(dots(whole, whole), dots(part, part))
    across, down = (
        first / (2 * whole_size) + second / (2 * part_size)
        for first, second in zip(slopes(overlap.whole), slopes(overlap.part), strict=True)
    )
    from_centre = np.asarray((np.arange(side) + 0.5) / side - 0.5, np.float32)
    x, y = map(tiles, np.meshgrid(from_centre, from_centre))
    effects = np.stack([across, down, across * x, down * y])
    effects -= effects.mean(axis=2, keepdims=True)
    effects -= np.einsum("kij,ij->ki", effects, whole)[..., None] * whole
    weighted = (effects * (detail / (1.05 - likeness))[:, None]).reshape(4, -1)
    normal = np.einsum("ki,li->kl", weighted, effects.reshape(4, -1)) + 1e-3 * np.eye(4)
    step = np.linalg.solve(normal, np.einsum("ki,i->k", weighted, (part - whole).ravel())).clip(-3, 3)
    return step[:2], step[2:], float(likeness @ detail / (detail.sum() + 1e-6))
