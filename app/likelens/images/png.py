"""The chunks of a PNG file, for one whose metadata Pillow refuses."""

import struct
import zlib
from contextlib import suppress

from PIL.PngImagePlugin import MAX_TEXT_CHUNK

_SIGNATURE_BYTES = 8
_MAX_CHUNKS = 200_000
_NEEDED = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")


def without_bad_metadata(data: bytes) -> bytes:
    """The pixels, with the orientation and the colour profile if those are sound."""
    kept, start = [data[:_SIGNATURE_BYTES]], _SIGNATURE_BYTES
    for _ in range(_MAX_CHUNKS):
        if start + 8 > len(data):
            break
        length, name = struct.unpack_from(">I4s", data, start)
        chunk = data[start : (start := start + 12 + length)]
        if name in _NEEDED or (name in (b"eXIf", b"iCCP") and _is_sound(name, chunk)):
            kept.append(chunk)
    return b"".join(kept)


def _is_sound(name: bytes, chunk: bytes) -> bool:
    if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    if name != b"iCCP":
        return True
    with suppress(zlib.error):
        (inflater := zlib.decompressobj()).decompress(chunk[8:-4].partition(b"\0\0")[2], MAX_TEXT_CHUNK)
        return inflater.eof
    return False
