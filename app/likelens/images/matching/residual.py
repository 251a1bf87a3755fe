"""Reads what still differs between two aligned pictures: the traces of an edit, or of a second shot."""

import math
from typing import Literal, NamedTuple

import numpy as np

from likelens.common.arrays import Mask, Vectors
from likelens.images.matching.alignment import TILE, Overlap, dots, slopes, tiles

FLAT = 4 * TILE**2  # the energy of a tile whose slope is two grey levels a pixel
AGREES, DIFFERS = 0.8, 0.6  # correlations of two tiles' slopes
LEAST_AGREEING = 0.5  # of the tiles that have detail
MOST_DRIFT = 0.12  # grid pixels; a hand-held burst rarely comes under 0.17
FEW_TILES = 3
AMPLE_TILES, AMPLE_SHARE = 32, 0.7
MOST_UNEXPLAINED = 0.25  # of the tiles that differ
CAPTION_HEIGHT, LOGO_SIDE = 0.17, 0.3  # shares of the frame
Side = Literal["whole", "part"]


class Residual(NamedTuple):
    is_copy: bool
    is_clean: bool = False  # no tile differs outright
    marked: Side | None = None  # the picture with something drawn on it, where that is clear


def read_residual(overlap: Overlap) -> Residual:
    whole_slopes, part_slopes = np.hstack(slopes(overlap.whole)), np.hstack(slopes(overlap.part))
    whole, part = dots(whole_slopes, whole_slopes) + 1, dots(part_slopes, part_slopes) + 1
    likeness = dots(whole_slopes, part_slopes) / np.sqrt(whole * part)
    detailed = np.maximum(whole, part) > min(FLAT, np.quantile(np.maximum(whole, part), 0.9) / 2 + 8)
    agreeing = detailed & (likeness > AGREES)
    if agreeing.sum() < max(FEW_TILES, LEAST_AGREEING * detailed.sum()):
        return Residual(is_copy=False)
    if np.median(_drifts(overlap, whole, part)[agreeing]) > MOST_DRIFT:
        return Residual(is_copy=False)
    if agreeing.sum() < AMPLE_TILES and agreeing.mean() < AMPLE_SHARE:
        # A few strokes can be cropped and stretched to fit each other by chance, so scant evidence must be flawless.
        is_exact = np.average(likeness, weights=whole + part) > 0.98
        if not (is_exact and (overlap.is_same_frame or overlap.stretch < 0.02)):
            return Residual(is_copy=False)

    contrast = np.median(whole[agreeing] / part[agreeing])
    differing = (likeness < DIFFERS) & (np.maximum(whole, part) > 4 * FLAT)
    if differing.sum() <= FEW_TILES:
        return Residual(is_copy=True, is_clean=not differing.any())
    is_mark, marked = _as_mark(whole[differing], part[differing] * contrast)
    # More contrast burns out highlights, which looks as if the other picture had been drawn on.
    is_clear = is_mark and 0.85 < contrast < 1.18
    return Residual(is_copy=is_mark or _is_caption_or_logo(differing), marked=marked if is_clear else None)


def _drifts(overlap: Overlap, whole_energy: Vectors, part_energy: Vectors) -> Vectors:
    """How far each tile would have to move to fit best. In a copy, none has to."""
    whole_size, part_size = np.sqrt(whole_energy)[:, None], np.sqrt(part_energy)[:, None]
    difference = np.asarray(tiles(overlap.part) / part_size - tiles(overlap.whole) / whole_size, np.float32)
    difference -= difference.mean(axis=1, keepdims=True)
    shared = (
        np.asarray((first / whole_size + second / part_size) / 2, np.float32)
        for first, second in zip(slopes(overlap.whole), slopes(overlap.part), strict=True)
    )
    return np.asarray(np.hypot(*(dots(slope, difference) / (dots(slope, slope) + 0.05) for slope in shared)))


def _is_caption_or_logo(differing: Mask) -> bool:
    """Whether the tiles lie along the top or the bottom, or in one small patch near an edge.

    An opaque mark replaces detail just as a moving subject does, so only its place tells them apart.
    """
    side = math.isqrt(len(differing))
    places = (np.argwhere(differing.reshape(side, side)) + 0.5) / side
    low, high = np.quantile(places, [0.1, 0.9], axis=0)
    is_caption = high[0] < CAPTION_HEIGHT or low[0] > 1 - CAPTION_HEIGHT
    is_logo = (high - low).max() < LOGO_SIDE and (high.min() < LOGO_SIDE or low.max() > 1 - LOGO_SIDE)
    return bool(is_caption or is_logo)


def _as_mark(whole: Vectors, part: Vectors) -> tuple[bool, Side]:
    """Whether the differing tiles, given as energies, can be a mark on one picture, and on which.

    A mark adds edges or covers detail, always in the same picture. A subject that moves takes detail from one place to
    another, so each picture has some that the other lacks.
    """

    def alone(energy: Vectors, other: Vectors) -> Mask:
        return np.asarray(other < np.minimum(FLAT, energy / 8))

    def doubt(marked: Vectors, plain: Vectors) -> tuple[float, float]:
        return float(np.mean((marked < plain) & ~alone(plain, marked))), float(np.mean(marked < plain))

    moved = min(alone(whole, part).mean(), alone(part, whole).mean())
    side: Side = "whole" if doubt(whole, part) < doubt(part, whole) else "part"
    return max(float(moved), min(doubt(whole, part), doubt(part, whole))[0]) <= MOST_UNEXPLAINED, side
