"""The tokenizer files of a model's folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from likelens.encoding.compiled import CompiledModels
from likelens.encoding.models import resolve
from likelens.errors import Conflict
from likelens.service.embedding.recipes import same_model
from likelens.store.tables.catalog import NewSpace
from tests.support import error_of, picture


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture
def folder(tiny_clip, tmp_path):
    return Path(shutil.copytree(tiny_clip, tmp_path / "clip"))


def edit_vocabulary(folder, edit):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokenizer["model"]["vocab"] = edit(tokenizer["model"]["vocab"])
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def swap_b_and_c(vocabulary):
    return vocabulary | {"b": vocabulary["c"], "c": vocabulary["b"]}


def test_without_a_tokenizer_phrases_are_refused_until_it_is_there(serve, models, folder, tiny_clip):
    (folder / "tokenizer.json").unlink()
    live = serve(model=str(folder), models=models)
    live.client.index({"id": "a", "image": picture(1)})
    live.client.wait_until_idle()
    assert {job.state for job in live.client.jobs()} <= {"done"}
    assert live.client.search(picture(1)).results[0].id == "a"
    assert error_of(live.http.post("/search/text", json={"text": "red"})) == (409, "no_tokenizer")
    assert error_of(live.http.post("/embed", json={"texts": ["red"]})) == (409, "no_tokenizer")

    shutil.copy(Path(tiny_clip) / "tokenizer.json", folder)
    assert np.dot(*live.client.embed(texts=["cat", "dog"]).vectors) < 0.99


def test_a_tokenizer_without_words_is_refused(models, folder):
    edit_vocabulary(folder, lambda _: {"<|startoftext|>": 0, "<|endoftext|>": 1})
    files = CompiledModels(models, resolve(str(folder)), None)
    with pytest.raises(Conflict, match="no tokenizer with a vocabulary"):
        files.text(lambda: None)
    assert not files.has_text


def test_a_changed_tokenizer_is_noticed_and_shares_no_conversion(serve, folder, tiny_clip):
    before = resolve(str(folder))
    edit_vocabulary(folder, swap_b_and_c)
    after = resolve(str(folder))
    assert not same_model(before.model_dump_json(), after.model_dump_json())
    assert before.identity == after.identity  # a head that was trained on the images still fits
    with pytest.raises(Conflict, match="has changed"):
        before.tokenizer_folder()

    client = serve(allowed_paths=[folder]).client
    with client.using("swapped") as swapped:
        swapped.create(model=str(folder))
        assert np.dot(swapped.embed(texts="bat").vectors[0], client.embed(texts="cat").vectors[0]) > 0.9999


def test_a_recipe_from_before_tokenizers_were_covered_works_on(live_server, models, folder, tmp_path):
    model = resolve(str(folder))
    recipe = model.model_dump_json(exclude={"tokenizer"})
    assert same_model(recipe, model.model_dump_json())
    with live_server(tmp_path / "data", models=models, allowed_paths=[folder]) as live:
        live.service.store.tables.catalog.create(
            "default", "auto", NewSpace("clip", str(folder), recipe, 48, has_text=True)
        )
        live.client.index({"id": "a", "image": picture(1)})
        before = live.client.search_text("red").results
        live.client.wait(live.client.switch(model=str(folder)))
        assert len(live.client.create(model=f"{folder}/").spaces) == 1

    shutil.rmtree(folder)
    with live_server(tmp_path / "data", models=models) as live:
        assert live.client.search_text("red").results == before
