"""Checks that a working copy from another machine is a small JPEG or PNG without metadata."""

import io

from PIL import Image

from likelens.errors import InvalidInput
from likelens.images import jpeg
from likelens.images.formats import sniff_format
from likelens.images.geometry import MAX_LONG_SIDE, MAX_SHORT_SIDE, working_size

# Noise takes three bytes a pixel in a PNG, and one more for each row.
_MAX_BYTES_A_PIXEL, _MAX_HEADER_BYTES = 4, 4096


def check_working_copy(copy: bytes) -> None:
    try:
        _check(copy)
    except Exception as error:  # decoders raise many kinds
        raise InvalidInput("bad_working_copy", f"The working copy cannot be stored: {error}.") from error


def _check(copy: bytes) -> None:
    format_name = sniff_format(copy)
    if format_name not in ("JPEG", "PNG"):
        raise ValueError("it is neither a JPEG nor a PNG")
    if format_name == "JPEG":
        jpeg.check_effort(copy)
    with Image.open(io.BytesIO(copy), formats=[format_name]) as image:
        if working_size(image.size) != image.size:
            raise ValueError(f"it is larger than {MAX_SHORT_SIDE} × {MAX_LONG_SIDE} pixels")
        if len(copy) > _MAX_BYTES_A_PIXEL * image.width * image.height + _MAX_HEADER_BYTES:
            raise ValueError("it has more bytes than its pixels need")
        if image.mode not in ("RGB", "L"):
            raise ValueError("it is neither RGB nor grey")
        image.load()
        if jpeg.strip_metadata(copy) != copy if format_name == "JPEG" else image.info:
            raise ValueError("it holds metadata")
