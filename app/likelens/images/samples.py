"""Any kind of samples, of any size, to a small opaque 8-bit image."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from likelens.images.geometry import Box, Size, box_size

_PLAIN_MODES = ("RGB", "L", "CMYK")
_STRIP_PIXELS = 2_000_000
# Averaging blocks down to no less than three times the target is as good as filtering all the way.
_REDUCING_GAP = 3
_WHITE, _NEAR_WHITE, _DARK = 255, 235, 64


def shrink(image: Image.Image, box: Box, size: Size) -> Image.Image:
    """The part `box` of an image at `size`, in RGB, L or CMYK, with transparency filled in."""
    width, height = box_size(box)
    across, down = (max(1, have // (want * _REDUCING_GAP)) for have, want in zip((width, height), size, strict=True))
    is_ready = (across, down) == (1, 1) and (width, height) == image.size and _is_plain(image)
    reduced = image if is_ready else _reduce(image, box, across, down)
    if reduced.size == size:
        return reduced
    # For shrinking, Hamming's filter is about as sharp as bicubic, in two thirds of the time.
    return reduced.resize(size, Image.Resampling.HAMMING, (0, 0, width / across, height / down))


def _is_plain(image: Image.Image) -> bool:
    return image.mode in _PLAIN_MODES and not image.has_transparency_data


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _strips(image: Image.Image, box: Box, multiple: int = 1) -> Iterator[tuple[int, Image.Image]]:
    """Work goes strip by strip so that a huge image is never in memory twice."""
    left, top, right, bottom = box
    rows = multiple * max(1, _STRIP_PIXELS // ((right - left) * multiple))
    for row in range(top, bottom, rows):
        yield row - top, image.crop((left, row, right, min(row + rows, bottom)))


def _reduce(image: Image.Image, box: Box, across: int, down: int) -> Image.Image:
    levels = _black_and_white_levels(image) if _is_deep(image) else None
    ground = _DARK if not levels and image.has_transparency_data and _vanishes_on_white(image) else _WHITE
    parts = [
        (row // down, _flatten(_to_8_bits(strip, *levels) if levels else strip, ground).reduce((across, down)))
        for row, strip in _strips(image, box, down)
    ]
    last_row, last = parts[-1]
    reduced = Image.new(last.mode, (last.width, last_row + last.height))
    for row, part in parts:
        reduced.paste(part, (0, row))
    return reduced


def _vanishes_on_white(image: Image.Image) -> bool:
    """As a white logo does. A cut-out product shows by its shading, and a page with round corners by its text."""
    sample = image.resize((min(image.width, 256), min(image.height, 256)), Image.Resampling.NEAREST).convert("RGBA")
    opacity = np.asarray(sample)[..., 3].mean() / 255
    visible = (np.asarray(_flatten(sample, _WHITE)).min(axis=2) < _NEAR_WHITE).mean()
    return bool(visible < 0.1 * min(opacity, 1 - opacity))


def _flatten(image: Image.Image, ground: int) -> Image.Image:
    if _is_plain(image):
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    layer = image.convert("RGBA")
    flat = Image.new("RGB", image.size, (ground,) * 3)
    flat.paste(layer, mask=layer)
    return flat.convert(mode)


def _black_and_white_levels(image: Image.Image) -> tuple[float, float]:
    """The usual range that the samples fill, or else their own: a 12-bit sensor in a 16-bit file is not black."""
    low, high = np.inf, -np.inf
    for _, strip in _strips(image, (0, 0, *image.size)):
        samples = np.asarray(strip)
        finite = samples[np.isfinite(samples)]
        if finite.size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    for white in (1, 255, 65535):
        if low >= 0 and high <= white and (high >= white / 8 or low == high):
            return 0, white
    return (low, high) if low < high else (0, 1)


def _to_8_bits(image: Image.Image, black: float, white: float) -> Image.Image:
    samples = np.asarray(image)
    scaled = (np.nan_to_num(samples.astype(np.float64), nan=black).clip(black, white) - black) * (255 / (white - black))
    if "transparency" in image.info:
        scaled[samples == image.info["transparency"]] = 255
    return Image.fromarray(scaled.round().astype(np.uint8))
