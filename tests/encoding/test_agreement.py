import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.reference import Reference
from likelens.encoding.models import resolve
from likelens.encoding.pixels import to_pixels
from likelens.errors import InvalidInput
from tests.support import picture, torch_children

PHRASES = [
    "a dog",
    "A RED Double-Decker Bus, in London!",
    "crème brûlée  und 猫 🙂",
    "Two men; one <hat> & 3/4 of a pie.",
    "A long tale. " * 200,
]


@pytest.mark.parametrize("name", ["siglip2", "siglip", "dinov2-small", "clip with random weights"])
def test_embed_agrees_with_transformers(serve, data, tiny_clip, name):
    model = tiny_clip if name.startswith("clip") else name
    client, reference = serve(model=model, precision="auto").client, Reference(model)
    paths = [
        *sorted(data.glob("captions/images/*"))[:5],
        *sorted(data.glob("grocery/gallery/*/*"))[::900],
        data / "camera/photo3.jpg",
    ]
    if reference.recipe.preprocessing.keeps_ends:  # transformers would cut a long picture to its centre
        paths = [path for path in paths if max(size := Image.open(path).size) <= 1.5 * min(size)]
    cosines = np.sum(client.embed(paths).vectors * reference.images(paths), axis=1)
    assert cosines.mean() >= 0.99
    assert cosines.min() >= 0.95
    if reference.recipe.family.text_class:
        reply = client.embed(texts=PHRASES)
        assert np.sum(reply.vectors * reference.phrases(PHRASES), axis=1).min() >= 0.99
        assert reply.truncated
        assert not client.embed(texts=PHRASES[0]).truncated


def test_the_torch_runtime_agrees_and_outlives_its_child(serve, tmp_path):
    pictures = [picture(seed) for seed in range(8)]
    expected = np.array(serve(tmp_path / "a").client.embed(pictures).vectors)
    client = serve(tmp_path / "b", runtime="torch").client
    for _ in range(2):
        assert np.sum(client.embed(pictures).vectors * expected, axis=1).min() > 0.999
        [child] = torch_children()
        child.kill()


@given(width=st.integers(1, 700), height=st.integers(30, 700))
def test_resizing_only_the_crop_equals_resizing_and_then_cropping(width, height):
    steps = resolve("dinov2-small").preprocessing.model_copy(update={"keeps_ends": False})
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)).resize((width, height))
    wide, high = (256 * side // min(image.size) for side in image.size)
    left, top = (wide - 224) // 2, (high - 224) // 2
    expected = np.asarray(image.resize((wide, high), Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224)))
    assert np.abs(to_pixels(image, steps).astype(int) - expected).mean() < 0.5


def test_a_model_that_cannot_be_served_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "preprocessor_config.json").write_text("{}")
    for name, cause in (("siglip3", "not a preset"), (str(tmp_path), "its type is 'bert'")):
        with pytest.raises(InvalidInput, match=cause):
            resolve(name)
