"""JPEG XL for Pillow, which has no decoder of its own. The size is read first, so that a huge image can be refused."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from likelens.images.boxes import child
from likelens.images.formats import sniff_format
from likelens.images.geometry import Size

_CODESTREAM = b"\xff\x0a"
_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def stored_size(data: bytes) -> Size:
    """From the SizeHeader (ISO/IEC 18181-1)."""
    stream = data if data.startswith(_CODESTREAM) else child(data, b"jxlc") or child(data, b"jxlp")[4:]
    if not stream.startswith(_CODESTREAM):
        raise ValueError("it holds no picture")
    bits = int.from_bytes(stream[2:12], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (1 + take(5)) if is_small else 1 + take((9, 13, 18, 30)[take(2)])

    is_small = take(1)
    height = side()
    ratio = _RATIOS[take(3)]
    return height * ratio[0] // ratio[1] if ratio else side(), height


class JpegXlFile(ImageFile.ImageFile):
    format = "JXL"

    def _open(self) -> None:
        assert self.fp
        self._data: bytes | None = self.fp.read()
        self._size, self._mode = stored_size(self._data), "RGB"

    def load(self) -> Any:
        if data := self._data:
            from imagecodecs import jpegxl_decode

            picture, self._data = Image.fromarray(_in_8_bits(jpegxl_decode(data, index=0, numthreads=1))), None
            self.im, self._size, self._mode = picture.im, picture.size, picture.mode
            if exif := child(data, b"Exif")[4:]:
                self.info["exif"] = exif
                self.getexif().pop(ExifTags.Base.Orientation, None)  # the decoder has turned it upright
        return Image.Image.load(self)


def _in_8_bits(samples: Any) -> Any:
    if samples.dtype.kind == "f":
        return (255 * np.nan_to_num(samples).clip(0, 1) + 0.5).astype(np.uint8)
    # Samples of 9 to 15 bits come as they were stored, and would look black.
    return (
        samples
        if samples.dtype == np.uint8
        else (samples >> max(2, int(samples.max()).bit_length() - 8)).astype(np.uint8)
    )


Image.register_open("JXL", JpegXlFile, lambda start: sniff_format(start) == "JXL")
