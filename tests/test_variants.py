"""The pixel comparison on product variants, and on real copies of studio images."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from harness import edits, packaging
from harness.documents import scene
from likelens.images import decode, working_copy
from likelens.images.matching.comparison import Specimen, compare
from likelens.images.matching.morphology import dilate_mask, erode_mask, fill_interior, select_components

CARTON = packaging.render_carton(packaging.Carton(200, "white", 0.08, 0.6, illustration_seed=1, flavour_index=0))


def is_copy(first, second):
    files = (each if isinstance(each, bytes) else edits.encoded(each, quality=90) for each in (first, second))
    one, other = (Specimen(str(index), working_copy(decode(data)), None) for index, data in enumerate(files))
    verdict = compare(one, other)
    assert compare(other, one) == verdict
    return verdict.is_copy


def render_garment(colour):
    """The same folds in any colour, on white."""
    shading = 0.6 + 0.4 * np.asarray(scene(3, (200, 220)).convert("L"))[..., None] / 255
    image = Image.new("RGB", (300, 300), "white")
    image.paste(Image.fromarray((shading * colour).astype(np.uint8)), (50, 40))
    return image


def add_watermark(image, colour):
    marked = image.copy()
    ImageDraw.Draw(marked).text((100, 120), "shop.example", colour, ImageFont.load_default(24), "mm")
    return marked


@pytest.mark.parametrize("variation", ["body colour", "cap colour", "illustration", "badge"])
@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_a_variant_is_not_a_copy(variation, seed):
    carton = packaging.generate_carton(random := Random(seed))
    variant = packaging.VARIATIONS[variation](carton, random)
    assert not is_copy(packaging.render_carton(carton), packaging.render_carton(variant))


@pytest.mark.parametrize("colour", [(40, 60, 200), (220, 130, 30), (30, 30, 30)], ids=["blue", "orange", "black"])
def test_a_garment_in_another_colour_is_not_a_copy(colour):
    red = render_garment((200, 40, 40))
    assert is_copy(red, red.convert("L"))
    assert not is_copy(red, render_garment(colour))


def test_a_photo_with_one_recoloured_object_is_not_a_copy_but_a_filtered_photo_is():
    photo, box = scene(2), (110, 70, 210, 170)
    retouched = photo.copy()
    retouched.paste(edits.rotate_hue(photo.crop(box), 120), box)
    assert not is_copy(photo, retouched)
    assert is_copy(photo, edits.filter_look(photo, Random(0)))


STUDIO_EDITS = {
    "resized": lambda image: image.resize((140, 140)),
    "recompressed": lambda image: edits.encoded(image, quality=25),
    "cropped": lambda image: image.crop((12, 12, 188, 188)),
    "rotated": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "greyscale": lambda image: image.convert("L"),
    "sepia": lambda image: edits.sepia(image, Random(0)),
    "red watermark": lambda image: add_watermark(image, "red"),
    "logo": lambda image: edits.corner_logo(image, Random(0)),
}


@pytest.mark.parametrize("edit", STUDIO_EDITS)
def test_an_edited_studio_image_is_a_copy(edit):
    assert is_copy(CARTON, STUDIO_EDITS[edit](CARTON))


@pytest.mark.parametrize("name", ["Bravo-Apple-Juice", "Garant-Ecological-Medium-Fat-Milk"])
def test_a_copy_without_its_adobe_rgb_profile_is_a_copy(data, name):
    path = data / f"packshots/images/{name}.jpg"
    with Image.open(path) as image:
        assert is_copy(path.read_bytes(), edits.encoded(image, quality=90, icc_profile=None))


@given(seed=st.integers(0, 999), radius=st.integers(0, 3))
def test_dilation_and_erosion_match_a_loop_over_windows(seed, radius):
    mask = np.random.default_rng(seed).random((7, 9)) < (0.1 if seed % 2 else 0.9)
    dilated, eroded = dilate_mask(mask, radius), erode_mask(mask, radius)
    for row, column in np.ndindex(mask.shape):
        window = mask[max(0, row - radius) : row + radius + 1, max(0, column - radius) : column + radius + 1]
        assert (dilated[row, column], eroded[row, column]) == (window.any(), window.all())


def test_an_outline_is_filled_and_selected_by_one_seed():
    square, interior, seed = np.zeros((3, 9, 9), bool)
    square[1:6, 1:6] = interior[2:5, 2:5] = seed[1, 1] = True
    outline = square & ~interior
    np.testing.assert_array_equal(fill_interior(outline), square)
    np.testing.assert_array_equal(select_components(outline | np.flip(seed), seed), outline)
