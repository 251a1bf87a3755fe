"""Orientation, crops and sizes."""

from PIL.Image import Transpose

from likelens.errors import InvalidInput

Crop = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright image."""

Box = tuple[int, int, int, int]
Size = tuple[int, int]

WHOLE: Crop = (0.0, 0.0, 1.0, 1.0)
MAX_SHORT_SIDE = 512
MAX_LONG_SIDE = 8192

# By EXIF orientation: what makes the stored image upright.
TRANSPOSES = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


def check_crop(crop: Crop) -> None:
    left, top, right, bottom = crop
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise InvalidInput(
            "invalid_crop",
            f"The crop {crop} is not a part of the image. Give left, top, right and bottom as fractions from 0 to 1, "
            "with left less than right and top less than bottom.",
        )


def upright_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size


def stored_box(crop: Crop, orientation: int, size: tuple[float, float]) -> Box:
    """The pixels of the stored image, at least one, that a crop of the upright image covers."""
    left, top, right, bottom = crop
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    if orientation >= 5:
        left, top, right, bottom = top, left, bottom, right
    x0, x1 = _span(left, right, size[0])
    y0, y1 = _span(top, bottom, size[1])
    return x0, y0, x1, y1


def _span(start: float, end: float, length: float) -> tuple[int, int]:
    last = max(1, round(end * length))
    return min(round(start * length), last - 1), last


def box_size(box: Box) -> Size:
    return box[2] - box[0], box[3] - box[1]


def working_size(size: Size, short_side: int = MAX_SHORT_SIDE) -> Size:
    scale = min(1, short_side / min(size), MAX_LONG_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
