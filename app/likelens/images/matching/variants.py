"""Distinguishes product variants from copies. Variants share a layout, and differ in a colour or a printed area.

The other checks read only luminance, and accept a local difference as a watermark.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from likelens.common.arrays import Mask, Vectors
from likelens.images.matching.alignment import Overlap
from likelens.images.matching.morphology import (
    dilate_mask,
    erode_mask,
    fill_interior,
    reduce_windows,
    select_components,
)

MIN_GRID_SIDE, MAX_GRID_SIDE = 24, 96
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# Projects RGB on the plane normal to the grey axis, as a complex number: its angle is the hue.
CHROMA_WEIGHTS = np.exp(2j * np.pi / 3 * np.arange(3)).astype(np.complex64)
# In degrees. Stripping an Adobe RGB profile, as many resizers do, desaturates greens and shifts their hue.
MIN_HUE_CHANGE, MIN_FADED_GREEN_HUE_CHANGE = 22, 40
MIN_CHANGED_AREA, MIN_PRINTED_AREA = 0.005, 0.0004  # fractions of the grid, after erosion
MIN_EDGE_CORRELATION = 0.7
# The thresholds below are in 8-bit levels.
BACKGROUND_TOLERANCE = 10
MIN_CHROMA, MIN_CHROMA_CHANGE = 20, 30
MIN_LUMA_CHANGE = 24
MAX_EXPOSURE_SHIFT = 72  # of the median product pixel; brightening by 40% stays below it
MIN_GRADIENT = 6  # per pixel
INLIER_RESIDUAL = 8


class ColourGrid:
    """The overlap of one image, as luma and chroma."""

    def __init__(self, rgb: Vectors) -> None:
        self.luma: Vectors = rgb @ LUMA_WEIGHTS
        self.chroma: NDArray[np.complex64] = np.asarray(rgb @ CHROMA_WEIGHTS, np.complex64)
        border = np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]])
        self.background = np.median(border, axis=0)
        self.has_plain_background = np.median(np.abs(border - self.background).max(axis=1)) < BACKGROUND_TOLERANCE
        self.foreground: Mask = np.abs(rgb - self.background).max(axis=2) > BACKGROUND_TOLERANCE

    def build_tone_basis(self) -> list[Vectors]:
        """Return the terms of a quadratic tone curve."""
        return [np.power(self.luma / 128 - 1, exponent, dtype=np.float32) for exponent in range(3)]


def are_product_variants(overlap: Overlap, whole_rgb: Image.Image, part_rgb: Image.Image) -> bool:
    """`whole_rgb` and `part_rgb` are the colour versions of the images in `overlap.windows`."""
    side = int(min(MAX_GRID_SIDE, *(window.pixels.min() for window in overlap.windows)))
    if side < MIN_GRID_SIDE:
        return False
    grids = (
        ColourGrid(window._replace(image=image).grid((side, side)))
        for window, image in zip(overlap.windows, (whole_rgb, part_rgb), strict=True)
    )
    # Desaturation cannot be inverted, so the image with more varied colours predicts the other.
    target, source = sorted(grids, key=lambda grid: float(grid.chroma.std()))
    is_studio_pair = bool(source.has_plain_background and target.has_plain_background)
    # A colour filter would also tint the background. Without that tint, another hue means another product.
    is_unfiltered = is_studio_pair and (
        float(np.abs((source.background - target.background) @ CHROMA_WEIGHTS)) < BACKGROUND_TOLERANCE
    )
    hue_changes = _find_hue_changes(source, target, allow_filter=not is_unfiltered)
    if not is_studio_pair and target.chroma.std() > source.chroma.std() / 2:
        # A fitted filter can absorb a hue that only the recoloured object has, but not in both directions.
        hue_changes |= _find_hue_changes(target, source, allow_filter=True)
    if hue_changes.any() and erode_mask(hue_changes & ~_find_edge_changes(source, target), 1).mean() > MIN_CHANGED_AREA:
        return True
    return is_studio_pair and _has_different_product(source, target, hue_changes)


def _find_hue_changes(source: ColourGrid, target: ColourGrid, allow_filter: bool) -> Mask:
    """With `allow_filter`, ignore what one tint and one linear map of the chroma explain for the whole image."""
    expected, tolerance = source.chroma, float(MIN_CHROMA_CHANGE)
    if allow_filter:
        basis = [*source.build_tone_basis(), source.chroma, source.chroma.conj()]
        expected = _fit_robustly(basis, target.chroma, np.ones_like(source.foreground))
        tolerance += 3 * float(np.quantile(np.abs(expected - target.chroma), 0.75))
    is_green = np.angle(expected + target.chroma, deg=True) > 60
    is_faded = np.abs(target.chroma) < 0.85 * np.abs(expected)
    min_hue_change = np.where(is_green & is_faded, MIN_FADED_GREEN_HUE_CHANGE, MIN_HUE_CHANGE)
    return np.asarray(
        (np.abs(np.angle(expected * target.chroma.conj(), deg=True)) > min_hue_change)
        & (np.minimum(np.abs(expected), np.abs(target.chroma)) > MIN_CHROMA)
        & (np.abs(expected - target.chroma) > tolerance)
    )


def _find_edge_changes(source: ColourGrid, target: ColourGrid) -> Mask:
    """Return the pixels near edges that only one image has. A watermark adds edges, and a change of colour does not."""
    first, second = (np.asarray(np.gradient(grid.luma)) for grid in (source, target))
    covariance, first_energy, second_energy = (
        reduce_windows(np.add, products.sum(axis=0), 2) / 25 for products in (first * second, first**2, second**2)
    )
    is_uncorrelated = np.abs(covariance) < MIN_EDGE_CORRELATION * np.sqrt(first_energy * second_energy)
    return dilate_mask(is_uncorrelated & (np.maximum(first_energy, second_energy) > MIN_GRADIENT**2), 2)


def _has_different_product(source: ColourGrid, target: ColourGrid, hue_changes: Mask) -> bool:
    """Whether the object on a plain background has another shade, or a solid area with other print.

    Print ends at the object's outline. A watermark consists of thin strokes, or extends over the background.
    """
    product = fill_interior(source.foreground & target.foreground)
    if not product.any():
        return False
    if np.abs(source.background - target.background).max() < BACKGROUND_TOLERANCE:
        source_chroma, target_chroma = (np.quantile(np.abs(grid.chroma[product]), 0.9) for grid in (source, target))
        is_desaturated = source_chroma > MIN_CHROMA and target_chroma < source_chroma / 5
        # Conversion to greyscale preserves luma, so a black product is no greyscale copy of a red one.
        max_shift = MIN_LUMA_CHANGE if is_desaturated else MAX_EXPOSURE_SHIFT
        if np.median(np.abs(source.luma - target.luma)[product]) > max_shift:
            return True
    # Clipped highlights can be predicted in one direction only.
    luma_residual = np.minimum(
        np.abs(_fit_robustly(source.build_tone_basis(), target.luma, product) - target.luma),
        np.abs(_fit_robustly(target.build_tone_basis(), source.luma, product) - source.luma),
    )
    changes = hue_changes | (luma_residual > MIN_LUMA_CHANGE)
    background_changes = (source.foreground ^ target.foreground) & ~dilate_mask(product, 2)
    watermarks = select_components(changes | (source.foreground ^ target.foreground), background_changes)
    # Outlined text merges into a solid area on this grid, so a change of luma alone must be wider than one of hue.
    solid_areas = erode_mask(changes & ~watermarks, 3) | erode_mask(hue_changes & ~watermarks, 2)
    return bool((solid_areas & product).mean() > MIN_PRINTED_AREA)


def _fit_robustly(basis: Sequence[NDArray[Any]], target: NDArray[Any], mask: Mask) -> NDArray[Any]:
    """Return the combination of `basis` that best fits `target` within `mask`, by least squares with Cauchy weights."""
    terms = np.stack(basis, axis=-1)
    step = 1 + int(mask.sum()) // 2000
    design, observed = terms[mask][::step], target[mask][::step]
    weights = np.ones(len(observed), np.float32)
    for _ in range(6):
        weighted = design.conj().T * weights
        coefficients = np.linalg.solve(weighted @ design + 0.01 * np.eye(len(basis)), weighted @ observed)
        weights = 1 / (1 + (np.abs(design @ coefficients - observed) / INLIER_RESIDUAL) ** 2)
    return np.asarray(terms @ coefficients)
