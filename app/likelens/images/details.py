"""What a photo's file says of it: camera, caption, keywords and place. Only its header is read."""

import html
import io
import re
from contextlib import suppress
from typing import Any

from PIL import Image, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from likelens.images.decoding import identify

LONGEST_TEXT, MOST_KEYWORDS = 2000, 100
IPTC_CAPTION, IPTC_KEYWORDS = (2, 120), (2, 25)
_XMP_VALUE = re.compile(r"<rdf:li(?: [^<>]*)?>([^<]*)")
# Cameras and apps fill the caption with their own names.
_NO_CAPTION = re.compile(r"(?:[A-Z ]* )?(?:DIGITAL CAMERA|DSC)|default|DCIM\S*|Exif_JPEG\S*|Created with .*|\W*")


def details(data: bytes, with_place: bool) -> dict[str, Any]:
    """None for each that the file lacks. Damaged metadata never fails a good image."""
    found: dict[str, Any] = dict.fromkeys(("camera", "caption", "keywords", "place"))
    with suppress(Exception), Image.open(io.BytesIO(data), formats=[identify(data)]) as image:  # many kinds on junk
        exif, iptc = Image.Exif(), {}
        with suppress(Exception):
            exif = Image.Image.getexif(image)  # PNG's own method would decode the picture
        with suppress(Exception):
            iptc = IptcImagePlugin.getiptcinfo(image) or {}
        xmp = _text(image.info.get("xmp"), None)
        make, model = _text(exif.get(Base.Make)), _text(exif.get(Base.Model))
        repeats_make = model.lower().startswith(make.lower().partition(" ")[0])
        found["camera"] = (model if repeats_make else f"{make} {model}".strip()) or None
        captions = [*_in_xmp(xmp, "description"), iptc.get(IPTC_CAPTION), exif.get(Base.ImageDescription)]
        found["caption"] = next((text for text in map(_text, captions) if not _NO_CAPTION.fullmatch(text)), None)
        in_iptc, of_windows = iptc.get(IPTC_KEYWORDS) or [], bytes(exif.get(Base.XPKeywords, b""))
        keywords: Any = _in_xmp(xmp, "subject") or (in_iptc if isinstance(in_iptc, list) else [in_iptc])
        keywords = keywords or of_windows.decode("utf-16-le", "ignore").split(";")
        found["keywords"] = (
            list(dict.fromkeys(filter(None, (_text(each, 100) for each in keywords[:MOST_KEYWORDS])))) or None
        )
        if with_place:
            found["place"] = _place(exif.get_ifd(IFD.GPSInfo))
    return found


def _text(value: Any, longest: int | None = LONGEST_TEXT) -> str:
    """Pillow reads EXIF's bytes as Latin-1, though programs write UTF-8 there."""
    data = value.encode("latin-1", "ignore") if isinstance(value, str) else value
    text = data.decode(errors="replace") if isinstance(data, bytes) else ""
    return text.partition("\0")[0].strip()[:longest]


def _in_xmp(xmp: str, name: str) -> list[bytes]:
    inside = xmp.partition(f"<dc:{name}>")[2].partition(f"</dc:{name}>")[0]
    return [html.unescape(value).encode() for value in _XMP_VALUE.findall(inside)]


def _place(gps: dict[int, Any]) -> dict[str, float] | None:
    def degrees(tag: int, side: int, negative: str) -> float:
        size = sum(float(part) / 60**place for place, part in enumerate(gps[tag]))
        return round(-size if _text(gps.get(side)).upper() == negative else size, 6)

    latitude = degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, "S")
    longitude = degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, "W")
    is_fixed = (latitude or longitude) and abs(latitude) <= 90 and abs(longitude) <= 180  # no fix gives zeros
    return {"latitude": latitude, "longitude": longitude} if is_fixed else None
