"""The working copy that the database keeps of each image, and thumbnails of it."""

import io

from PIL import Image

from likelens.images.decoding import Picture
from likelens.images.formats import sniff_format
from likelens.images.jpeg import strip_metadata

# The model enlarges an image this small, and JPEG artefacts with it.
_MAX_TINY_PIXELS = 128 * 128
# From here on, colour at half resolution is still as fine as the model's input.
_MIN_SUBSAMPLED_SIDE = 448


def working_copy(picture: Picture) -> bytes:
    """A JPEG or PNG without metadata, faithful enough to embed again."""
    image = picture.image
    if picture.source_jpeg:
        stripped = strip_metadata(picture.source_jpeg)
        if len(stripped) < 3 * image.width * image.height + 2048:  # anything longer is padding
            return stripped
    colours = image.getcolors(256)
    counts = sorted((count for count, _ in colours or ()), reverse=True)
    pixels = image.width * image.height
    # A grey photo has at most 256 colours too, but only in line art do a few of them cover most of the area.
    lossless = pixels <= _MAX_TINY_PIXELS or sum(counts[:16]) > pixels / 2
    if colours and image.convert("L").convert("RGB").tobytes() == image.tobytes():
        image = image.convert("L")
    if lossless:
        return _encode(image, "PNG", compress_level=3)
    return _encode(image, "JPEG", quality=93, subsampling=2 if min(image.size) >= _MIN_SUBSAMPLED_SIDE else 0)


def thumbnail(copy: bytes, size: int) -> bytes:
    """A working copy with its longest side at most `size`, in the same format."""
    image = Image.open(io.BytesIO(copy), formats=["JPEG", "PNG"])
    if max(image.size) <= size:
        return copy
    # Pillow's own `thumbnail` can round a thin picture's short side to nothing.
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    image.draft(None, (2 * width, 2 * height))
    small = image.resize((width, height), reducing_gap=2)
    return _encode(small, "PNG") if image.format == "PNG" else _encode(small, "JPEG", quality=85)


def media_type(copy: bytes) -> str:
    return "image/png" if sniff_format(copy) == "PNG" else "image/jpeg"


def _encode(image: Image.Image, format_name: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()
