"""The boxes of an AVIF, HEIF or JPEG XL file (ISO/IEC 14496-12), for what Pillow does not read from them."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from likelens.images.geometry import Box, Size

_MAX_BOXES = 1000


def _spans(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Type, start of content and end of each box."""
    start = 0
    while start + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, start)
        header = 8
        if size == 1:
            size, header = int.from_bytes(data[start + 8 : start + 16]), 16
        size = size or len(data) - start  # the last box need not state its size
        if size < header:
            return
        yield name, start + header, start + size
        start += size


def child(data: bytes, wanted: bytes) -> bytes:
    return next((data[start:end] for name, start, end in islice(_spans(data), _MAX_BOXES) if name == wanted), b"")


def lacks_end(data: bytes) -> bool:
    return any(end > len(data) for _, _, end in islice(_spans(data), _MAX_BOXES))


def clean_aperture(data: bytes, size: Size) -> Box | None:
    """The part of the stored image that the file says to show."""
    with suppress(struct.error, ZeroDivisionError):
        terms = struct.unpack(">8i", _primary_property(data, b"clap"))
        width, height, across, down = (terms[at] / terms[at + 1] for at in range(0, 8, 2))
        left, top = round((size[0] - width) / 2 + across), round((size[1] - height) / 2 + down)
        right, bottom = left + round(width), top + round(height)
        if 0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]:
            return left, top, right, bottom
    return None


def _primary_property(data: bytes, wanted: bytes) -> bytes:
    meta = child(data, b"meta")[4:]
    primary = int.from_bytes(child(meta, b"pitm")[4:])
    properties = child(meta, b"iprp")
    container = child(properties, b"ipco")
    owned = _property_numbers(child(properties, b"ipma"), primary)
    for number, (name, start, end) in enumerate(islice(_spans(container), _MAX_BOXES), 1):
        if name == wanted and number in owned:
            return container[start:end]
    return b""


def _property_numbers(associations: bytes, item: int) -> set[int]:
    version, flags, entries = struct.unpack_from(">BxxBI", associations)
    head = struct.Struct(">IB" if version else ">HB")
    code, mask = ("H", 0x7FFF) if flags & 1 else ("B", 0x7F)  # the top bit marks a property as essential
    at = 8
    for _ in range(min(entries, _MAX_BOXES)):
        owner, count = head.unpack_from(associations, at)
        numbers = struct.Struct(f">{count}{code}")
        if owner == item:
            return {number & mask for number in numbers.unpack_from(associations, at + head.size)}
        at += head.size + numbers.size
    return set()
