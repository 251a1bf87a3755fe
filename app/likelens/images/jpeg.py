"""The segments of a JPEG file (ITU-T T.81, annex B), read without decoding any pixels."""

import re
from collections.abc import Iterator

_START_OF_SCAN = 0xDA
_END_OF_IMAGE = 0xD9
_JFIF = 0xE0
_ADOBE = 0xEE
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_SEQUENTIAL_FRAMES = {0xC0, 0xC1, 0xC9}
_PLAIN_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
# Within a scan, 0xFF is followed only by a stuffed zero, a restart number or padding.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")

# Real files have about ten scans. Each costs a pass over the whole image, however few bytes it takes.
_MAX_SCANS = 256
_MAX_SEGMENTS = 10_000
# Pillow steps over stray bytes between segments one at a time.
_MAX_STRAY_BYTES = 2**20
_READ_AHEAD = 8


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Marker, start and end of each segment of the first image. A scan's coded data follows its end."""
    end = 2
    for _ in range(_MAX_SEGMENTS):
        if not (found := _MARKER.search(data, end)):
            return
        start, marker = found.start(), found[0][1]
        if marker == _END_OF_IMAGE:
            yield marker, start, start + 2
            return
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield marker, start, end


def lacks_end(data: bytes) -> bool:
    markers = [marker for marker, _, _ in _segments(data)]
    return _END_OF_IMAGE not in markers and len(markers) < _MAX_SEGMENTS


def with_open_end(data: bytes) -> bytes:
    """For a single scan that no end marker follows. The decoder reads a few bytes past the last pixel.

    An end marker would not do, as the decoder then makes up whatever pixels are missing.
    """
    scan = next(end for marker, _, end in _segments(data) if marker == _START_OF_SCAN)
    following = _MARKER.search(data, scan)
    return data[: following.start() if following else None] + bytes(_READ_AHEAD)


def is_single_scan(data: bytes) -> bool:
    """Whether the file decodes row by row. Any other keeps all its coefficients in memory, at whatever scale."""
    components = b""
    for marker, start, _ in _segments(data):
        if marker in _SEQUENTIAL_FRAMES:
            components = data[start + 9 : start + 10]
        elif marker == _START_OF_SCAN:
            return data[start + 4 : start + 5] == components
    return False


def check_effort(data: bytes) -> None:
    """Refuse a file that would keep the decoder busy for minutes."""
    in_segments = 0
    for marker, start, end in _segments(data):
        if start - in_segments > _MAX_STRAY_BYTES:
            raise ValueError("its header is mostly stray bytes")
        if marker == _START_OF_SCAN:
            break
        in_segments += end - start
    else:
        raise ValueError("it holds no picture")
    if is_single_scan(data):
        return
    markers = [marker for marker, _, _ in _segments(data)]
    if len(markers) == _MAX_SEGMENTS or markers.count(_START_OF_SCAN) > _MAX_SCANS:
        raise ValueError("too many segments or scans")


def strip_metadata(data: bytes) -> bytes:
    """The same compressed pixels, with nothing else before, between or after them."""
    parts = [data[:2]]
    scan_data: int | None = None
    for marker, start, end in _segments(data):
        if scan_data is not None:
            parts.append(data[scan_data:start])
        scan_data = end if marker == _START_OF_SCAN else None
        # The JFIF and Adobe headers tell the decoder whether the samples are YCbCr or RGB.
        if marker == _JFIF and data.startswith(b"JFIF\x00", start + 4):
            parts.append(_PLAIN_JFIF)
        elif marker == _ADOBE and data.startswith(b"Adobe", start + 4) and end - start >= 16:
            parts.append(b"\xff\xee\x00\x0e" + data[start + 4 : start + 16])
        elif marker not in _METADATA:
            parts.append(data[start:end])
    if scan_data is not None:
        parts += [data[scan_data:], b"\xff\xd9"]
    return b"".join(parts)
