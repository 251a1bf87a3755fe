"""What the bytes of a file say about its format. Formats are allowed by name: Pillow would run Ghostscript for EPS."""

import re
from typing import Literal

from likelens.images import boxes, jpeg, png

SIGNATURE_BYTES = 64

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "AVIF": rb"....ftyp(?:m[is]f1(?:....)*?)?avi[fs]",
    "HEIF": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "JXL": rb"\xff\x0a|\x00\x00\x00\x0cJXL \r\n\x87\n",
}


def sniff_format(data: bytes) -> str | None:
    """Pillow's name for the format that the data starts like, if it is a supported one."""
    start = data[:SIGNATURE_BYTES]
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)


def is_web_page(data: bytes) -> bool:
    return bool(re.search(rb"(?i)<!doctype html|<html[\s>]|<head>|<body[\s>]", data[:512]))


def mended(data: bytes, format_name: str) -> bytes | None:
    """A file that failed to decode, without the faults that leave its pixels whole."""
    if format_name == "PNG":
        return png.without_bad_metadata(data)
    return jpeg.with_open_end(data) if format_name == "JPEG" and jpeg.is_single_scan(data) else None


def ends_early(data: bytes, format_name: str) -> bool:
    """Whether a file that failed to decode is shorter than its own structure says."""
    match format_name:
        case "JPEG":
            return jpeg.lacks_end(data)
        case "PNG":
            return b"IEND" not in data
        case "GIF":
            return not data.endswith(b"\x00;")
        case "WEBP":
            return int.from_bytes(data[4:8], "little") + 8 > len(data)
        case "BMP":
            return int.from_bytes(data[2:6], "little") > len(data)
        case "JXL":
            return boxes.lacks_end(data) and not data.startswith(b"\xff")
        case "TIFF":
            return _directory_ends_early(data)
        case _:
            return boxes.lacks_end(data)


def _directory_ends_early(data: bytes) -> bool:
    order: Literal["little", "big"] = "little" if data.startswith(b"II") else "big"
    start = int.from_bytes(data[4:8], order)
    return start + 2 + 12 * int.from_bytes(data[start : start + 2], order) > len(data)
