"""Reads the orientation and the date from EXIF and XMP. Damaged metadata never fails a good image."""

import re
from contextlib import suppress
from datetime import datetime

from PIL import Image
from PIL.ExifTags import IFD, Base

from likelens.images.geometry import TRANSPOSES

_XMP_DATE = r"{}(?:\s*=\s*[\"']|>)([^\"'<]{{1,40}})"


def read_orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Pillow raises many kinds on junk
        if (orientation := image.getexif().get(Base.Orientation)) in TRANSPOSES:
            return int(orientation)
    return 1


def read_date_taken(image: Image.Image) -> str | None:
    """A scan's or an export's own date comes last, as it is seldom when the picture was taken."""
    for place in (Base.DateTimeOriginal, "exif:DateTimeOriginal", "photoshop:DateCreated", Base.DateTimeDigitized):
        with suppress(Exception):  # an unset clock writes zeros or blanks
            written = _in_xmp(image, place) if isinstance(place, str) else _in_exif(image, place)
            date_and_time = re.sub(r"(?<=:\d\d)[-+Z].*", "", written)
            year, month, day, hour, minute, second = [*map(int, re.findall(r"\d+", date_and_time)), 0, 0, 0][:6]
            return datetime(
                year, month, day, 0 if hour == 24 else hour, minute, second
            ).isoformat()  # some count 1 to 24
    return None


def _in_exif(image: Image.Image, tag: int) -> str:
    exif = image.getexif()
    return str(exif.get_ifd(IFD.Exif).get(tag) or exif.get(tag, ""))


def _in_xmp(image: Image.Image, name: str) -> str:
    found = re.search(_XMP_DATE.format(name).encode(), image.info.get("xmp", b""))
    return found[1].decode() if found else ""
