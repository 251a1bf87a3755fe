"""How many pixels may be in memory, for one image and across threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from likelens.limits import MAX_PIXELS

# Each is about 1 GB at the decoder's peak. WebP and JPEG XL keep several copies of their canvas.
_HELD_PIXELS = 128_000_000
_HELD_BY_FORMAT = {"WEBP": 64_000_000, "JXL": 64_000_000}
_SHARES = 32

# glibc keeps freed blocks of up to 32 MiB for the thread that used them, so each thread would keep its largest image.
Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]


def max_held_pixels(format_name: str) -> int:
    return _HELD_BY_FORMAT.get(format_name, _HELD_PIXELS)


class PixelLimit:
    """There is one for the whole process, as Pillow's own is."""

    def __init__(self) -> None:
        self.set(None)

    def set(self, megapixels: int | None) -> None:
        """None gives each kind of image its own limit. Pillow's would refuse a 200-megapixel phone photo."""
        self._chosen = megapixels and megapixels * 10**6
        Image.MAX_IMAGE_PIXELS = self.highest = self._chosen or MAX_PIXELS

    def of(self, format_name: str, streams: bool) -> int:
        return self.highest if self._chosen or streams else max_held_pixels(format_name)


class MemoryBudget:
    """Lets large decodes run together only while they add up to one image at the limit."""

    def __init__(self) -> None:
        self._shares = threading.Semaphore(_SHARES)
        self._turn = threading.Lock()

    @contextmanager
    def reserve(self, fraction: float) -> Iterator[None]:
        # Rounding down lets everyday images pass without queueing behind a huge one.
        shares = min(_SHARES, int(fraction * _SHARES))
        if shares:
            with self._turn:  # two threads that each held half of what they need would wait for ever
                for _ in range(shares):
                    self._shares.acquire()
        try:
            yield
        finally:
            if shares:
                self._shares.release(shares)
