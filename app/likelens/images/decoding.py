"""Bytes to an upright sRGB picture, or an error that names the cause."""

import io
import math
import warnings
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache

from PIL import Image, UnidentifiedImageError

from likelens.common.extras import install_advice
from likelens.errors import InvalidInput, LikelensError, TooLarge
from likelens.images import geometry, jpeg, jpeg_xl  # noqa: F401  # the last registers its format
from likelens.images.boxes import clean_aperture
from likelens.images.colour import srgb_transform
from likelens.images.formats import ends_early, is_web_page, mended, sniff_format
from likelens.images.geometry import Crop
from likelens.images.memory import MemoryBudget, PixelLimit, max_held_pixels
from likelens.images.metadata import read_date_taken, read_orientation
from likelens.images.samples import shrink
from likelens.limits import MAX_IMAGE_BYTES

# Of a working copy, this is twice the model's input, so that the scaling in the JPEG decoder leaves no trace in it.
_DRAFT_SHARE = 448 / geometry.MAX_SHORT_SIDE
# A row costs memory however narrow it is.
_MAX_SIDE = 1_000_000

# Pillow warns of junk metadata that is ignored anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")

_budget, pixel_limit = MemoryBudget(), PixelLimit()


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    """RGB, upright, sRGB, cropped if that was asked for, and by default with a short side of at most 512."""
    width: int
    height: int
    """The size of the whole upright original."""
    taken: str | None = None
    format: str = "JPEG"
    source_jpeg: bytes | None = field(default=None, repr=False)
    """The original file, if it is a JPEG that decodes to exactly `image`."""


def decode(data: bytes, crop: Crop | None = None, short_side: int = geometry.MAX_SHORT_SIDE) -> Picture:
    crop = crop or geometry.WHOLE
    geometry.check_crop(crop)
    format_name = identify(data)
    try:
        return _decode(data, format_name, crop, short_side)
    except LikelensError, MemoryError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise _too_many_pixels(f"The image has more than {pixel_limit.highest // 10**6} megapixels") from error
    except Exception as error:  # decoders raise many kinds
        with suppress(Exception):
            if whole := mended(data, format_name):
                return _decode(whole, format_name, crop, short_side)
        raise _unreadable(data, format_name, error) from error


def identify(data: bytes) -> str:
    if not data:
        raise InvalidInput("empty_image", "The file is empty (0 bytes). Copy or upload it again.")
    if len(data) > MAX_IMAGE_BYTES:
        raise _too_large(f"The file has {len(data):,} bytes, and the limit is {MAX_IMAGE_BYTES // 2**20} MiB")
    format_name = sniff_format(data)
    if format_name is None and is_web_page(data):
        raise InvalidInput(
            "not_an_image", "The content is a web page, not an image. Give the address of the picture itself."
        )
    if format_name is None:
        raise InvalidInput(
            "not_an_image",
            "The content is not an image in a supported format. "
            "Use JPEG, PNG, WebP, AVIF, HEIC, JPEG XL, GIF, BMP or TIFF.",
        )
    if format_name == "HEIF":
        _register_heif()
    return format_name


@cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ImportError as error:
        raise InvalidInput(
            "heif_not_installed",
            "This is a HEIC or HEIF image, and its decoder is not installed. "
            f"{install_advice('heif')} where the server runs, or convert the image to JPEG.",
        ) from error
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _decode(data: bytes, format_name: str, crop: Crop, short_side: int) -> Picture:
    is_jpeg = format_name == "JPEG"
    streams = is_jpeg and jpeg.is_single_scan(data)
    if is_jpeg:
        jpeg.check_effort(data)
    source = Image.open(io.BytesIO(data), formats=[format_name])
    size, limit = source.size, max_held_pixels(format_name)
    _check_size(source, pixel_limit.of(format_name, streams))
    aperture = clean_aperture(data, size) if format_name == "AVIF" else None
    shown_size = geometry.box_size(aperture) if aperture else size
    extent = _draft(source, crop, limit, short_side) if is_jpeg else shown_size

    with _budget.reserve(math.prod(source.size if streams else size) / limit), closing(source):
        source.load()
        if format_name == "JXL":  # its decoder turns it upright
            extent = shown_size = source.size
        orientation = read_orientation(source)  # after loading, which turns a TIFF upright and drops its tag
        box = geometry.stored_box(crop, orientation, extent)
        target = geometry.working_size(geometry.box_size(box), short_side)
        image = shrink(source.crop(aperture) if aperture else source, box, target)
        transform = srgb_transform(source.info.get("icc_profile"), image.mode)
        image = transform.apply(image) if transform else image.convert("RGB")
        taken = read_date_taken(source)

    image.info.clear()
    untouched = is_jpeg and source.mode != "CMYK" and image.size == size and orientation == 1 and not transform
    untouched = untouched and not jpeg.lacks_end(data)  # what follows its pixels could not be stripped
    if orientation in geometry.TRANSPOSES:
        image = image.transpose(geometry.TRANSPOSES[orientation])
    return Picture(
        image, *geometry.upright_size(shown_size, orientation), taken, format_name, data if untouched else None
    )


def _check_size(source: Image.Image, limit: int) -> None:
    described = f"The image is {source.width:,} × {source.height:,} pixels"
    if source.width * source.height > limit:
        raise _too_many_pixels(
            f"{described}, and the limit for this kind of {source.format} is {limit // 10**6} megapixels"
        )
    if max(source.size) > _MAX_SIDE:
        raise _too_large(f"{described}, and the limit for a side is {_MAX_SIDE:,}")


def _draft(source: Image.Image, crop: Crop, limit: int, wanted: int) -> tuple[float, float]:
    """Have the JPEG decoder shrink by 2, 4 or 8. Returns the image's exact extent at that scale."""
    width, height = source.size
    short_side = min(geometry.box_size(geometry.stored_box(crop, read_orientation(source), source.size)))
    least = 2 if width * height > limit else 1
    scale = min(8, max(least, int(short_side / (_DRAFT_SHARE * wanted))))
    drafted = source.draft(None, (width // scale, height // scale))
    return drafted[1][2:] if drafted else source.size


def _too_large(cause: str) -> TooLarge:
    return TooLarge("image_too_large", f"{cause}. Scale the image down.")


def _too_many_pixels(cause: str) -> TooLarge:
    return TooLarge("image_too_large", f"{cause}. Scale the image down, or raise LIKELENS_MAX_MEGAPIXELS.")


def _unreadable(data: bytes, format_name: str, error: Exception) -> InvalidInput:
    if "truncated" in str(error).lower() or ends_early(data, format_name):
        return InvalidInput(
            "truncated_image",
            f"The {format_name} file is truncated: it ends early, after {len(data):,} bytes. Copy or upload it again.",
        )
    reason = "its header cannot be read" if isinstance(error, UnidentifiedImageError) else str(error).strip()
    return InvalidInput(
        "corrupt_image",
        f"The {format_name} file is damaged or of an unsupported kind ({reason}). Save it again as JPEG or PNG.",
    )
