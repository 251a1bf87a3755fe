"""How boxes overlap, and choosing among those that do."""

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Mask, Vectors
from likelens.images.geometry import Crop
from likelens.images.parts.segments import Boxes


def areas(boxes: Boxes) -> Vectors:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).prod(1))


def shared_areas(boxes: Boxes) -> Vectors:
    """For each pair."""
    spans = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    return np.asarray(spans.clip(0).prod(-1))


def over_union(boxes: Boxes) -> Vectors:
    shared = shared_areas(boxes)
    return np.asarray(shared / (areas(boxes)[:, None] + areas(boxes) - shared))


def over_smaller(boxes: Boxes) -> Vectors:
    return np.asarray(shared_areas(boxes) / np.minimum(areas(boxes)[:, None], areas(boxes)))


def best_apart(merits: NDArray[np.floating], clashes: Mask) -> Integers:
    """From the best down, those that clash with no better one that was kept."""
    kept: list[int] = []
    for place in np.argsort(-merits, kind="stable").tolist():
        if not clashes[place, kept].any():
            kept.append(place)
    return np.array(kept, np.int64)


def within(boxes: Boxes, crop: Crop) -> Boxes:
    """Boxes in a crop, as boxes in the whole picture."""
    left, top, right, bottom = crop
    return np.asarray(boxes * np.tile([right - left, bottom - top], 2) + np.tile([left, top], 2), np.float32).clip(0, 1)
