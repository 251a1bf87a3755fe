"""Files as phones and design tools really write them."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from PIL.ExifTags import IFD, Base

from likelens.encoding.pixels import Preprocessing, to_pixels
from likelens.errors import LikelensError
from likelens.images import decode, pixel_limit, working_copy
from likelens.images.jpeg_xl import stored_size
from tests.support import picture


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def pixels(data):
    return np.asarray(decode(data).image)


def code_of(data):
    with pytest.raises(LikelensError) as caught:
        decode(data)
    return caught.value.code


def drawn(colour, mode="RGBA"):
    image = Image.new("RGBA", (200, 120), (0, 0, 0, 0))
    ImageDraw.Draw(image).ellipse((40, 20, 160, 100), outline=colour, width=6)
    return saved(image.convert(mode), "PNG")


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_white_logo_stays_visible_and_other_cut_outs_stay_on_white(mode):
    logo = pixels(drawn("white", mode))
    assert logo[0, 0].max() < 100 < 240 < logo[60, 42].min()
    assert pixels(drawn("silver", mode))[0, 0].min() == 255


def test_a_white_page_with_round_corners_stays_on_white():
    page = Image.new("RGBA", (200, 200), (0, 0, 0, 0))
    (pen := ImageDraw.Draw(page)).rounded_rectangle((0, 0, 199, 199), 12, "white")
    pen.text((20, 20), "Paid in full", "black")
    assert pixels(saved(page, "PNG"))[0, 0].min() == 255


@given(seed=st.integers(0, 99), trailer=st.sampled_from([b"", b"SEFH secret" * 9, b"secret\xff\xda\x00\x01" * 9]))
def test_a_jpeg_needs_all_its_pixels_but_no_end_marker(seed, trailer):
    whole = picture(seed, (320, 240), "JPEG")
    found = decode(whole[:-2] + trailer)
    assert np.array_equal(found.image, pixels(whole))
    assert b"secret" not in working_copy(found)
    assert code_of(whole[:-100]) == "truncated_image"


def chunk(name, content, crc_error=0):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content) ^ crc_error)


@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"tEXt", b"Comment\0hello", crc_error=1),
        chunk(b"iCCP", b"p\0\0" + zlib.compress(b"junk"), crc_error=1),
        chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(3 * 2**20))),
        chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(3 * 2**20))),
    ],
    ids=["comment's checksum", "profile's checksum", "large profile", "large comment"],
)
def test_bad_metadata_does_not_fail_a_png(extra):
    clean = picture(1)
    odd = clean[:33] + extra + clean[33:]
    assert np.array_equal(pixels(odd), pixels(clean))
    assert code_of(odd[:-200]) in ("truncated_image", "corrupt_image")


@given(st.sampled_from([8, 9, 64, 96, 100, 600]), st.sampled_from([8, 48, 50, 64, 300]), st.booleans())
def test_the_size_of_a_jpeg_xl_is_read_without_decoding(width, height, in_boxes):
    data = imagecodecs.jpegxl_encode(np.zeros((height, width, 3), np.uint8), effort=1, usecontainer=in_boxes)
    assert stored_size(bytes(data)) == (width, height)


@pytest.mark.parametrize(
    "convert", [np.array, lambda rgb: rgb.astype(np.uint16) * 257, lambda rgb: rgb / np.float32(255)]
)
def test_jpeg_xl_is_read_at_any_depth(convert):
    expected = pixels(picture(3))
    data = bytes(imagecodecs.jpegxl_encode(convert(expected), lossless=True))
    assert np.abs(pixels(data).astype(int) - expected).max() <= 1
    assert code_of(data[: len(data) // 2]) in ("truncated_image", "corrupt_image")


def test_a_jpeg_xl_is_turned_upright_once():
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    jpeg = saved(Image.open(io.BytesIO(picture(3))), "JPEG", exif=exif)
    found = decode(bytes(imagecodecs.jpegxl_encode_jpeg(jpeg)))
    assert (found.width, found.height) == (64, 96)
    assert np.abs(np.asarray(found.image, int) - pixels(jpeg)).mean() < 3


@pytest.mark.parametrize(
    ("original", "xmp", "taken"),
    [
        ("2016:05:09 24:10:00", "", "2016-05-09T00:10:00"),
        (None, 'exif:DateTimeOriginal="2016-05-09T13:10:00"', "2016-05-09T13:10:00"),
        (None, "<photoshop:DateCreated>2016-05-09T13:10+02:00<", "2016-05-09T13:10:00"),
        ("0000:00:00 00:00:00", "photoshop:DateCreated='2016-05-09'", "2016-05-09T00:00:00"),
        (None, 'photoshop:DateCreated="2016"', "2020-01-02T03:04:05"),
    ],
)
def test_the_date_taken_comes_before_the_date_digitised(original, xmp, taken):
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif).update(
        {Base.DateTimeOriginal: original or "", Base.DateTimeDigitized: "2020:01:02 03:04:05"}
    )
    assert decode(saved(Image.new("RGB", (8, 8)), "JPEG", exif=exif, xmp=xmp.encode())).taken == taken


def test_the_pixel_limit_is_a_setting(serve):
    large = saved(Image.new("RGB", (1500, 1000)), "JPEG")
    try:
        [failure] = serve(max_megapixels=1).client.index([large, picture(1)]).failed
    finally:
        pixel_limit.set(None)
    assert (failure.position, "LIKELENS_MAX_MEGAPIXELS" in failure.error.message) == (0, True)


def test_only_a_new_space_sees_the_ends_of_a_long_picture():
    config = {"size": {"shortest_edge": 256}, "crop_size": 224, "image_mean": [0] * 3, "image_std": [1] * 3}
    new = Preprocessing.from_config(config)
    stored = Preprocessing.model_validate(new.model_dump(exclude={"keeps_ends"}))
    assert str(new) == str(stored)  # so both use one converted model
    for width, is_seen in ((450, False), (900, True)):
        image = Image.new("RGB", (width, 300))
        image.paste("red", (0, 0, 40, 300))
        assert (to_pixels(image, new).any(), to_pixels(image, stored).any()) == (is_seen, False)
