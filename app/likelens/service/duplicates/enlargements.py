"""Whether the larger of two copies was blown up from the smaller, and so has more pixels but no more detail."""

import numpy as np
from PIL import Image

from likelens.store.tables.duplicates import Original

# These were chosen on photos of 200 to 1,400 pixels, resized with the common filters. In doubt, the larger one wins.
FEWEST_PIXELS, MOST_PIXELS = 1.2, 20  # of the larger, as a multiple of the smaller's
CLEARLY_FINER = 1.4  # from this ratio of their sides on, working copies show the detail that a true original adds
LEAST_GAIN, LEAST_GAIN_UNSEEN = 1.15, 0.85
LEAST_SHARPNESS = 0.4
SHARPENING_POWER = 1.5
SMALLEST_SIDE = 32


def may_be_enlarged(large: Original, small: Original) -> bool:
    """A file that alone has kept its date is taken for the original."""
    is_larger = FEWEST_PIXELS * small.pixels <= large.pixels <= MOST_PIXELS * small.pixels
    return is_larger and not (large.taken and not small.taken)


def adds_no_detail(large: Image.Image, small: Image.Image) -> bool:
    """For grey working copies of the same frame. The larger is compared with a plain enlargement of the smaller."""
    if (large.width > large.height) != (small.width > small.height):
        small = small.transpose(Image.Transpose.ROTATE_90)
    if min(small.size) < SMALLEST_SIDE:
        return False
    half = small.width // 2, small.height // 2
    if _detail(small, small.size) < LEAST_SHARPNESS * _detail(small, half):
        return False  # a soft picture has no finer detail to show, however large its original was
    # Thumbnails are often sharpened. That raises their coarser detail too, by which it can be told and undone.
    sharpening: float = (_detail(small, half) / _detail(large, half)) ** SHARPENING_POWER
    gain = sharpening * _detail(large, large.size) / _detail(small, large.size)
    return gain < (LEAST_GAIN if large.width >= CLEARLY_FINER * small.width else LEAST_GAIN_UNSEEN)


def _detail(image: Image.Image, size: tuple[int, int]) -> float:
    """The root mean square of its Laplacian at that size, and never zero."""
    grey = np.asarray(image.resize(size, Image.Resampling.LANCZOS), np.float32)
    laplacian = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    return max(float(np.sqrt(np.mean(laplacian**2))), 1e-3)
