import contextlib
import io
import struct
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageOps
from PIL.ExifTags import IFD, Base

from likelens.errors import InvalidInput, LikelensError, TooLarge
from likelens.images import decode, media_type, thumbnail, working_copy
from likelens.images.memory import MemoryBudget

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.*")

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]


def photo(width=160, height=120):
    colours = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


def saved(image, format_name="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()


def exif_with(orientation=1, taken=None):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    exif[Base.Artist] = "secret"
    if taken:
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = taken
    return exif.tobytes()


def distance(first, second):
    """The mean difference, in levels of 255, between the model's inputs."""
    inputs = [image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR) for image in (first, second)]
    return np.abs(np.asarray(inputs[0], dtype=float) - np.asarray(inputs[1])).mean()


def failure(content):
    with pytest.raises(LikelensError) as caught:
        decode(content)
    return caught.value


def png_claiming(width, height):
    content = saved(photo())
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def jpeg_claiming(width, height, progressive=False):
    content = saved(photo(), "JPEG", progressive=progressive)
    at = content.index(b"\xff\xc2" if progressive else b"\xff\xc0") + 5
    return content[:at] + struct.pack(">HH", height, width) + content[at + 4 :]


@pytest.mark.parametrize("format_name", FORMATS)
def test_each_format_gives_the_same_picture(format_name):
    picture = decode(saved(photo(), format_name))
    assert (picture.image.mode, picture.width, picture.height) == ("RGB", 160, 120)
    assert distance(picture.image, photo()) < (10 if format_name == "GIF" else 6)


def test_every_sample_file_survives_its_working_copy(data):
    pytest.importorskip("pillow_heif")
    files = [file for file in sorted(data.glob("formats/*/*")) if "LICENSE" not in file.name]
    assert len(files) > 200
    for file in files:
        picture = decode(file.read_bytes())
        copy = decode(working_copy(picture))
        assert copy.image.size == picture.image.size, file
        assert distance(copy.image, picture.image) < 2, file


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        *[(f"exif-orientation/Portrait_{value}.jpg", "exif-orientation/Portrait_1.jpg") for value in range(9)],
        ("avif/kimono.rotate90.avif", "avif/kimono.avif"),
        ("avif/kimono.mirror-horizontal.avif", "avif/kimono.avif"),
        ("pillow/hopper.Lab.tif", "pillow/hopper.bmp"),
        ("pillow/pil_sample_cmyk.jpg", "pillow/pil_sample_rgb.jpg"),
        ("pngsuite/tbbn2c16.png", "pngsuite/tbwn3p08.png"),
        ("pngsuite/tbbn0g04.png", "pngsuite/tbwn0g16.png"),
    ],
)
def test_twins_look_alike(data, name, twin):
    first, second = (decode((data / "formats" / each).read_bytes()).image for each in (name, twin))
    assert first.size == second.size
    assert distance(first, second) < 5


def test_cropped_avif_shows_its_aperture(data):
    picture = decode((data / "formats/avif/kimono.crop.avif").read_bytes())
    assert (picture.width, picture.height) == picture.image.size == (385, 330)


def test_camera_photos_match_a_full_decode(data):
    for file in sorted(data.glob("camera/*.jpg")):
        with Image.open(file) as original:
            upright = ImageOps.exif_transpose(original)
        picture = decode(file.read_bytes())
        assert (picture.width, picture.height) == upright.size
        assert 448 <= min(picture.image.size) <= 512
        assert distance(picture.image, upright) < 0.7


@pytest.mark.parametrize("mode", ["1", "P", "RGB", "RGBA"])
def test_fine_stripes_shrink_to_even_grey(mode):
    stripes = Image.fromarray(np.tile(np.array([[0], [255]], dtype=np.uint8), (1600, 3100))).convert(mode)
    samples = np.asarray(decode(saved(stripes, "TIFF")).image)
    assert np.abs(samples[2:-2].astype(int) - 128).max() <= 2


@given(
    orientation=st.integers(1, 8),
    format_name=st.sampled_from(["PNG", "TIFF"]),
    left=st.integers(0, 3),
    top=st.integers(0, 3),
    right=st.integers(4, 8),
    bottom=st.integers(4, 8),
)
def test_crop_is_taken_from_the_upright_image(orientation, format_name, left, top, right, bottom):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(photo(), exif=exif_with(orientation)))))
    crop = (left / 8, top / 8, right / 8, bottom / 8)
    expected = upright.crop(tuple(fraction * side for fraction, side in zip(crop, upright.size * 2, strict=True)))
    picture = decode(saved(photo(), format_name, exif=exif_with(orientation)), crop)
    assert (picture.width, picture.height) == upright.size
    assert np.array_equal(picture.image, expected)


def test_crop_of_a_large_jpeg_keeps_its_detail():
    large = photo(4000, 2000)
    picture = decode(saved(large, "JPEG", quality=95, exif=exif_with(6)), (0, 0, 0.25, 0.25))
    assert picture.image.size == (500, 1000)
    assert distance(picture.image, large.rotate(-90, expand=True).crop((0, 0, 500, 1000))) < 1


def test_tiny_crop_is_one_pixel():
    assert decode(saved(photo()), (0.9999, 0, 1, 0.0001)).image.size == (1, 1)


@pytest.mark.parametrize("crop", [(0.5, 0, 0.5, 1), (0, 0, 2, 1), (0, float("nan"), 1, 1)])
def test_invalid_crop(crop):
    with pytest.raises(InvalidInput, match="fractions from 0 to 1"):
        decode(saved(photo()), crop)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((1, 1), (1, 1)), ((20_000, 1), (8192, 1)), ((2, 100_000), (1, 8192)), ((1024, 2048), (512, 1024))],
)
def test_sizes(size, expected):
    picture = decode(saved(Image.new("RGB", size, "red")))
    assert picture.image.size == decode(working_copy(picture)).image.size == expected
    assert picture.image.getcolors() == [(expected[0] * expected[1], (255, 0, 0))]


def test_200_megapixel_jpeg():
    picture = decode(saved(Image.new("L", (16320, 12240), 90), "JPEG"))
    assert (picture.width, picture.height, picture.image.size) == (16320, 12240, (683, 512))
    assert picture.image.getpixel((300, 300)) == (90, 90, 90)


@pytest.mark.parametrize(("alpha", "expected"), [(0, (255, 255, 255)), (51, (204, 204, 255)), (255, (0, 0, 255))])
def test_transparency_is_on_white(alpha, expected):
    assert decode(saved(Image.new("RGBA", (4, 4), (0, 0, 255, alpha)))).image.getpixel((0, 0)) == expected


@pytest.mark.parametrize(("dtype", "scale"), [("uint16", 257), ("int32", 257), ("float32", 1 / 255), ("float32", 1)])
def test_deep_samples_match_their_8_bit_twin(dtype, scale):
    grey = np.asarray(photo().convert("L")) // 2 + 20
    picture = decode(saved(Image.fromarray((grey.astype(float) * scale).astype(dtype)), "TIFF"))
    assert np.array_equal(picture.image.convert("L"), grey)


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.array([[300, 400, 800]], dtype=np.uint16), [0, 51, 255]),
        (np.array([[-1, np.nan, np.inf, 0, 4]], dtype=np.float32), [0, 0, 255, 51, 255]),
    ],
)
def test_other_ranges_are_stretched(samples, expected):
    assert list(decode(saved(Image.fromarray(samples), "TIFF")).image.convert("L").tobytes()) == expected


def test_profile_is_applied_unless_it_is_srgb():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = srgb.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")
    red = Image.new("RGB", (200, 200), "red")
    swapped = decode(saved(red, "JPEG", icc_profile=red_and_blue_swapped))
    assert distance(decode(working_copy(swapped)).image, Image.new("RGB", (1, 1), "blue")) < 2
    assert working_copy(decode(saved(red, "JPEG", icc_profile=srgb))) == saved(red, "JPEG")


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
def test_junk_metadata_is_ignored(format_name):
    picture = decode(saved(photo(), format_name, exif=b"Exif\0\0junk junk junk", icc_profile=b"junk" * 50))
    assert np.array_equal(picture.image, decode(saved(photo(), format_name)).image)


@pytest.mark.parametrize("format_name", ["GIF", "PNG", "WEBP", "TIFF"])
def test_first_frame(format_name):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert distance(decode(saved(first, format_name, save_all=True, append_images=[second])).image, first) < 2


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("written", "expected"), [("2024:03:09 07:05:01", "2024-03-09T07:05:01"), ("0000:00:00 00:00:00", None)]
)
def test_date_taken(format_name, written, expected):
    assert decode(saved(photo(), format_name, exif=exif_with(taken=written))).taken == expected


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}, {"restart_marker_rows": 1}])
def test_small_jpeg_is_stripped_and_not_encoded_again(options):
    private = saved(photo(), "JPEG", exif=exif_with(), comment="secret", xmp=b"secret", **options)
    private = private[:-2] + b"\xff\xfe\x00\x08secret" + private[-2:] + b"secret"
    assert working_copy(decode(private)) == saved(photo(), "JPEG", **options)


@pytest.mark.parametrize("size", [(64, 64), (900, 700)])
def test_encoded_copy_has_no_metadata(size):
    copy = working_copy(decode(saved(photo(*size), "JPEG", exif=exif_with(6), comment="secret", xmp=b"secret")))
    assert b"secret" not in copy
    assert not Image.open(io.BytesIO(copy)).getexif()


def test_line_art_is_lossless_and_a_grey_photo_is_not():
    scan = Image.new("1", (1500, 1000), 1)
    ImageDraw.Draw(scan).ellipse((100, 100, 1400, 900), outline=0, width=5)
    picture = decode(saved(scan, "TIFF"))
    assert media_type(working_copy(picture)) == "image/png"
    assert np.array_equal(decode(working_copy(picture)).image, picture.image)
    assert media_type(working_copy(decode(saved(photo(400, 300).convert("L"))))) == "image/jpeg"


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
@pytest.mark.parametrize(("size", "expected"), [(40, (40, 30)), (1, (1, 1)), (1000, (160, 120))])
def test_thumbnail(format_name, size, expected):
    small = Image.open(io.BytesIO(thumbnail(saved(photo(), format_name), size)))
    assert (small.format, small.size) == (format_name, expected)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("kept", [0.05, 0.5, 0.9])
def test_truncated(format_name, kept):
    content = saved(photo(), format_name)
    assert failure(content[: int(len(content) * kept)]).code == "truncated_image"


def test_truncated_compressed_tiff():
    assert failure(saved(photo(), "TIFF", compression="tiff_lzw")[:5000]).code == "truncated_image"


@pytest.mark.parametrize("content", [b"hello", b"BMW price list, spring 2024", b"%!PS-Adobe-3.0 EPSF-3.0\n", b"<svg/>"])
def test_not_an_image(content):
    assert failure(content).code == "not_an_image"


def test_empty():
    assert failure(b"").code == "empty_image"


def test_corrupt():
    content = saved(photo())
    assert failure(content[:60] + bytes(200) + content[260:]).code == "corrupt_image"


def test_jpeg_of_stray_bytes_is_refused():
    content = saved(photo(), "JPEG")
    assert decode(content[:20] + bytes(100) + content[20:]).width == 160
    assert "stray bytes" in failure(content[:20] + bytes(2_000_000) + content[20:]).message


def test_jpeg_of_endless_scans_is_refused():
    content = saved(photo(), "JPEG", progressive=True)
    last_scan = content[content.rindex(b"\xff\xda") : -2]
    assert "too many" in failure(content[:-2] + last_scan * 300 + content[-2:]).message


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (png_claiming(12_000, 12_000), "128 megapixels"),
        (png_claiming(100_000, 100_000), "256 megapixels"),
        (png_claiming(1, 2_000_000), "1,000,000"),
        (jpeg_claiming(17_000, 17_000), "256 megapixels"),
        (jpeg_claiming(12_000, 12_000, progressive=True), "128 megapixels"),
    ],
    ids=["png", "bomb", "thin", "jpeg", "progressive"],
)
def test_oversized(content, limit):
    error = failure(content)
    assert (type(error), error.code) == (TooLarge, "image_too_large")
    assert limit in error.message


def test_heif_without_its_decoder_says_how_to_get_it():
    script = (
        "import sys; sys.modules['pillow_heif'] = None\n"
        "from likelens.images import decode; decode(b'\\0\\0\\0\\x18ftypheic' + bytes(12))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "pip install '.[heif]'" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("format_name", FORMATS)
@given(changes=st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4))
def test_damage_gives_a_picture_or_a_named_error(format_name, changes):
    content = bytearray(saved(photo(16, 12), format_name))
    for at, value in changes:
        content[at % len(content)] = value
    copy = None
    with contextlib.suppress(InvalidInput, TooLarge):
        copy = working_copy(decode(bytes(content)))
    assert copy is None or decode(copy).image.mode == "RGB"


def test_huge_decodes_take_turns_while_small_ones_pass():
    budget = MemoryBudget()
    entered = threading.Event()

    def hold(fraction):
        with budget.reserve(fraction):
            entered.set()

    with ThreadPoolExecutor(1) as pool:
        with budget.reserve(0.6):
            pool.submit(hold, 0.6)
            assert not entered.wait(0.1)
            hold(0.01)
            entered.clear()
        assert entered.wait(10)
