"""Crowded photos, composed from photos of single products."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

SHAPES = ((1280, 960), (1024, 1024), (1600, 700), (700, 1600), (960, 1280))
SMALLEST, LARGEST = 0.03, 0.2  # of a background's area
TRIES = 200


class Scene(NamedTuple):
    image: Image.Image
    boxes: np.ndarray  # one for each photo, in fractions


def on_background(photos: Sequence[Path], background: Path, random: np.random.Generator) -> Scene:
    """At varied sizes and places, without overlap."""
    size = np.array(SHAPES[random.integers(len(SHAPES))])
    image, boxes = ImageOps.fit(Image.open(background).convert("RGB"), tuple(size)), []
    for photo in map(Image.open, photos):
        for attempt in range(100 * TRIES):
            share = SMALLEST * (LARGEST / SMALLEST) ** (random.random() * max(0, 1 - attempt / TRIES))
            sides = (np.array(photo.size) * np.sqrt(share * size.prod() / np.prod(photo.size))).astype(int)
            corner = random.integers(0, np.maximum(1, size - sides))
            box = np.concatenate([corner, corner + sides])
            if (sides < size).all() and not any(overlap(box, other) for other in boxes):
                break
        image.paste(photo.resize(tuple(sides)), tuple(corner))
        boxes.append(box)
    return Scene(image, np.array(boxes) / np.tile(size, 2))


def as_shelf(photos: Sequence[Path], random: np.random.Generator) -> Scene:
    """Side by side with no gap: in one row, in one column, or in two rows."""
    count = len(photos)
    rows = random.choice([1, count, 2] if count in (4, 6) else [1, 1, count])
    across, side = count // rows, 348
    widths = random.uniform(0.7, 1.3, (rows, across))
    edges = np.pad(widths.cumsum(1) / widths.sum(1, keepdims=True), ((0, 0), (1, 0)))
    image, boxes = Image.new("RGB", (across * side, rows * side)), []
    for place, photo in enumerate(map(Image.open, photos)):
        row, column = divmod(place, across)
        boxes.append([edges[row, column], row / rows, edges[row, column + 1], (row + 1) / rows])
        left, top, right, bottom = np.rint(np.array(boxes[-1]) * np.tile(image.size, 2)).astype(int)
        image.paste(ImageOps.fit(photo, (right - left, bottom - top)), (left, top))
    return Scene(image, np.array(boxes))


def overlap(first: Sequence[float], second: Sequence[float]) -> float:
    """Intersection over union."""
    first, second = np.asarray(first), np.asarray(second)
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return float(shared / ((first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod() - shared))
