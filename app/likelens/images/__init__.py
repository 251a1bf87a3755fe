"""The one way from a user's bytes to pixels, for ingest, queries and training."""

from likelens.images.decoding import Picture, decode, pixel_limit
from likelens.images.formats import SIGNATURE_BYTES, sniff_format
from likelens.images.geometry import Crop
from likelens.images.working_copies import media_type, thumbnail, working_copy

__all__ = [
    "SIGNATURE_BYTES",
    "Crop",
    "Picture",
    "decode",
    "media_type",
    "pixel_limit",
    "sniff_format",
    "thumbnail",
    "working_copy",
]
