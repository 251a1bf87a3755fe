"""Embedded colour profiles to sRGB."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

# Press profiles reach 4 MB. The bound keeps the cache small.
_MAX_PROFILE_BYTES = 8 * 2**20


def srgb_transform(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None when there is nothing to do: the profile is missing, junk, made for another mode, or sRGB already."""
    if isinstance(profile, bytes) and 0 < len(profile) <= _MAX_PROFILE_BYTES:
        return _build_transform(profile, mode)
    return None


@lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # threads share the transform
        )
    except ImageCms.PyCMSError:
        return None
    return None if mode != "CMYK" and _changes_nothing(transform, mode) else transform


def _changes_nothing(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """sRGB profiles go by many names, so judge one by what it does."""
    colours = np.array([list(product(range(0, 256, 51), repeat=3))], dtype=np.uint8)
    swatch = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(swatch), dtype=int) - np.asarray(swatch.convert("RGB"))
    return bool(np.abs(change).max() <= 2)
