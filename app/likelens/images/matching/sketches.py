"""A quick look at two tiny sketches: could one picture be a part of the other, and roughly where?"""

import io
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from likelens.common.arrays import Pixels, Vectors

SIDE = 32
CELLS = 10  # a part of a sketch is compared as this many cells a side
MARGIN = 0.125  # left out of the picture that is looked for, as the other may have lost it to a crop
LEAST_FIT = 0.7
# Where, along one axis, the middle of one picture may lie in the other: (start, length) as fractions.
SPANS = np.array(
    [
        (start, length)
        for length in 1 - 2 * MARGIN + 0.06 * np.arange(-4, 3)
        for start in (1 - length) / 2 + 0.045 * np.arange(-5, 6)
        if 0 <= start <= 1 - length
    ]
)


class Placement(NamedTuple):
    """A point (x, y) of the part lies at `origin + scale * (x, y)` in the turned whole. All are fractions."""

    fit: float
    turn: Image.Transpose | None  # a file that loses its EXIF orientation appears turned
    origin: NDArray[np.float64]
    scale: NDArray[np.float64]


def opened(copy: bytes, mode: str, least_side: int | None = None) -> Image.Image:
    image = Image.open(io.BytesIO(copy), formats=["JPEG", "PNG"])
    image.draft(mode, (least_side, least_side) if least_side else None)
    return image.convert(mode)


def has_colour(copy: bytes) -> bool:
    return bool(np.ptp(np.asarray(opened(copy, "RGB", SIDE).resize((SIDE, SIDE))), axis=2).max() > 8)


def sketch(copy: bytes) -> Pixels:
    """A tiny map of light and dark. Exposure is removed, and contrast is capped so that no one spot decides."""
    small = np.asarray(opened(copy, "L", 2 * SIDE).convert("F").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    detail = small - _blur() @ small @ _blur().T
    return np.asarray(np.rint(128 + 127 * np.tanh(detail / (1.5 * detail.std() + 0.1))), np.uint8)


def fits(whole: Pixels, parts: Pixels) -> Vectors:
    """For each of the `parts`, its correlation with every window of `whole`, and then with every turn of it."""
    rows, middle = _samplers()
    windows = (rows @ _signed(whole) @ rows.T).reshape(len(SPANS), CELLS, len(SPANS), CELLS)
    turns = (middle @ _signed(whole) @ middle.T).ravel()[_turned_cells()]
    middles = _normalised(middle @ _signed(parts) @ middle.T)
    # Turns get a handicap, so that a symmetric picture is taken upright.
    return np.hstack([middles @ _normalised(windows.transpose(0, 2, 1, 3)).T, middles @ _normalised(turns).T - 0.1])


def placement(whole: Pixels, part: Pixels) -> Placement:
    [scores] = fits(whole, part[None])
    best = int(scores.argmax())
    if best >= len(SPANS) ** 2:
        return Placement(float(scores[best]), Image.Transpose(best - len(SPANS) ** 2), np.zeros(2), np.ones(2))
    down, across = divmod(best, len(SPANS))
    start, length = SPANS[[across, down]].T
    scale = length / (1 - 2 * MARGIN)
    return Placement(float(scores[best]), None, start - MARGIN * scale, scale)


def _signed(sketches: Pixels) -> Vectors:
    return sketches.astype(np.float32) - 128


def _normalised(cells: Vectors) -> Vectors:
    flat = cells.reshape(-1, CELLS**2)
    return np.asarray(flat / np.sqrt(np.einsum("ij,ij->i", flat, flat) + 1)[:, None])


def _weights(centres: NDArray[np.float64], width: float) -> Vectors:
    """A row of Gaussian weights over a sketch's pixels for each centre."""
    weights = np.exp(-0.5 * (((np.arange(SIDE) + 0.5) / SIDE - centres[:, None]) / width) ** 2)
    weights[weights < 1e-4] = 0  # numbers near underflow are slow
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@cache
def _blur() -> Vectors:
    return _weights((np.arange(SIDE) + 0.5) / SIDE, 0.08)


@cache
def _samplers() -> tuple[Vectors, Vectors]:
    """The weights that cut every span into cells, and those for the middle."""

    def cells(start: float, length: float) -> Vectors:
        return _weights(start + length * (np.arange(CELLS) + 0.5) / CELLS, 0.35 * length / CELLS)

    return np.concatenate([cells(*span) for span in SPANS]), cells(MARGIN, 1 - 2 * MARGIN)


@cache
def _turned_cells() -> Pixels:
    cells = Image.fromarray(np.arange(CELLS**2, dtype=np.uint8).reshape(CELLS, CELLS))
    return np.stack([np.asarray(cells.transpose(turn)).ravel() for turn in sorted(Image.Transpose)])
