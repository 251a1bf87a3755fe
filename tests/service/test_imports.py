"""Importing vectors into a collection that has images or trained spaces."""

import json

import numpy as np
import pandas as pd
import pytest

from likelens.encoding.models import Model, resolve
from likelens.errors import Conflict, InvalidInput
from likelens.recognition.head import Head
from likelens.service.embedding.fingerprints import compute_fingerprint
from likelens.store.records import Space
from likelens.store.tables.catalog import NewSpace
from tests.support import ids, picture

SUFFIXES = [".jsonl", ".parquet", ".npz"]
ITEM_COUNT = 8
NEW_FIELDS = ("space_fingerprint", "backbone_vector", "backbone_vectors")


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("data"), allowed_paths=[tmp_path_factory.getbasetemp()]) as live:
        yield live


@pytest.fixture
def client(server):
    server.client.index({"id": f"{seed}", "label": f"{seed % 4}", "image": picture(seed)} for seed in range(ITEM_COUNT))
    yield server.client
    server.client.drop()


@pytest.fixture
def target(server):
    """A client for a second collection, which is empty."""
    with server.client.using("target") as client:
        client.create()
        yield client
        client.drop()


@pytest.fixture
def add_head(tiny_clip):
    def add(client, seed, activate=True):
        weight = np.random.default_rng(seed).normal(size=(8, 48)).astype(np.float32)
        weights = Head(weight, np.zeros(8, np.float32)).to_weights(resolve(tiny_clip).identity)
        name = client.wait(client.add_space(weights)).result["space"]
        if activate:
            client.wait(client.switch(name))

    return add


def export_all_formats(client, directory):
    files = [directory / f"export{suffix}" for suffix in SUFFIXES]
    for file in files:
        client.export(file)
    return files


def convert_to_format_2(file):
    if file.suffix == ".parquet":
        pd.read_parquet(file).drop(columns=[*NEW_FIELDS], errors="ignore").to_parquet(file)
    elif file.suffix == ".npz":
        with np.load(file) as archive:
            arrays = {name: archive[name] for name in archive if name not in NEW_FIELDS}
        np.savez(file, **arrays)
    else:
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        file.write_text("".join(json.dumps({key: row[key] for key in row.keys() - NEW_FIELDS}) + "\n" for row in rows))


def get_error_codes(reply):
    return [failure.error.code for failure in reply.failed]


def count_images(client):
    return sum(item.has_image for item in client.items())


def test_a_fingerprint_never_changes_and_ignores_what_keeps_vectors_comparable():
    steps = {"width": 4, "height": 4, "short_side": None, "resample": 2, "mean": [0.5] * 3, "std": [0.5] * 3}
    recipe = {"source": "/a", "revision": "1", "local": True, "model_type": "clip", "dimension": 8}

    def get_fingerprint(**changes):
        model = Model(**recipe | {"preprocessing": steps} | changes)
        return compute_fingerprint(None, Space(1, "name", "name", model.model_dump_json(), 8))

    assert get_fingerprint() == "d9c28b0646343617"
    assert get_fingerprint(source="/b", tokenizer="t", preprocessing=steps | {"keeps_ends": True}) == get_fingerprint()
    assert get_fingerprint() not in (get_fingerprint(revision="2"), get_fingerprint(preprocessing=steps | {"width": 5}))


@pytest.mark.both_stores
def test_an_export_of_other_weights_with_the_same_name_stores_nothing(server, client, add_head, tmp_path):
    add_head(client, seed=1)
    files = export_all_formats(client, tmp_path)
    client.rollback()
    client.drop_space("tuned-1")
    add_head(client, seed=2)
    client.delete("0")
    before = client.vectors()
    assert before.space == "tuned-1"

    for file in files:
        with pytest.raises(InvalidInput, match=r"tuned-1.*fingerprint"):
            client.index(file, overwrite=True)
    rows = [json.loads(line) for line in files[0].read_text().splitlines()]
    for items in (rows, [row | {"vector": np.array(row["vector"])} for row in rows]):
        assert get_error_codes(client.index(items)) == ["space_not_found"] * ITEM_COUNT
    for file in files:
        convert_to_format_2(file)
        assert get_error_codes(client.index(file)) == ["backbone_vector_needed"] * ITEM_COUNT
    assert np.array_equal(client.vectors().vectors, before.vectors)
    assert count_images(client) == ITEM_COUNT - 1


@pytest.mark.both_stores
def test_a_vector_replaces_an_image_only_with_overwrite(client, tmp_path):
    vector, file = np.ones(48), tmp_path / "own.npz"
    np.savez(file, vectors=[vector], ids=["2"], labels=["new"])
    items = [{"id": "0", "label": "new", "vector": vector}, {"id": "1", "vector": [*vector]}, file]
    assert get_error_codes(client.index(items)) == ["would_replace_image"] * 3
    assert get_error_codes(client.wait(client.index_on_server(manifest=str(file)))) == ["would_replace_image"]
    assert (count_images(client), client.get("0").label) == (ITEM_COUNT, "0")

    assert client.wait(client.index_on_server(manifest=str(file), overwrite=True)).result["indexed"] == 1
    assert client.index(items, overwrite=True).outcomes == ["indexed", "indexed", "unchanged"]
    assert count_images(client) == ITEM_COUNT - 3
    assert client.index({"id": "0", "vector": -vector}).indexed == 1


@pytest.mark.both_stores
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_items_imported_into_a_trained_space_are_whole(client, target, add_head, tmp_path, suffix):
    add_head(client, seed=1)
    client.export(file := tmp_path / f"export{suffix}")
    assert client.index(file).unchanged == count_images(client) == ITEM_COUNT
    add_head(target, seed=2, activate=False)
    add_head(target, seed=1)  # the same weights, named tuned-2

    assert target.index(file).indexed == target.index(file).unchanged == ITEM_COUNT
    assert target.identify(picture(5)).match.id == "5"
    for space, original_space in (("tuned-2", "tuned-1"), ("tiny-clip", "tiny-clip")):
        assert np.allclose(target.vectors(space).vectors, client.vectors(original_space).vectors, atol=1e-5)
    target.rollback()
    assert ids(target.search(picture(5), 1)) == ["5"]


@pytest.mark.both_stores
def test_a_vector_of_trained_blocks_is_stored_beside_the_backbone_s(server, target, tmp_path):
    catalog = server.service.store.tables.catalog
    model, blobs = catalog.get("target").image_space.model, {"weights": b"never run, so nothing is converted"}
    catalog.add_space("target", NewSpace("tuned-1", "clip", model, 8, weights="weights", blobs=blobs))
    target.wait(target.switch("tuned-1"))
    item = {"id": "a", "space": "tuned-1", "backbone_vector": np.eye(48)[3]}
    assert get_error_codes(target.index({"space": "tuned-1", "vector": np.ones(8)})) == ["backbone_vector_needed"]
    for vector in np.eye(8)[:3]:
        assert target.index(item | {"vector": vector}).indexed == 1
        assert target.get("a", vector=True).vector == vector.tolist()
    for file in export_all_formats(target, tmp_path):
        target.delete("a")
        assert target.index(file).indexed == target.index(file).unchanged == 1
    target.rollback()
    assert target.get("a", vector=True).vector == item["backbone_vector"].tolist()


@pytest.mark.both_stores
def test_a_backbone_vector_must_fit_its_vector(client, add_head):
    add_head(client, seed=1)
    tuned, backbone = client.vectors().vectors, client.vectors("tiny-clip").vectors
    cases = [
        ("tuned-1", -tuned[0], backbone[0], "invalid_vector"),
        ("tuned-1", tuned[0], backbone[0] * np.nan, "invalid_vector"),
        ("tuned-1", tuned[0], [1, 2], "wrong_dimension"),
        ("tuned-1", tuned[0], 5, "invalid_request"),
        ("tuned-1", tuned[0], None, "backbone_vector_needed"),
        ("tiny-clip", backbone[0], backbone[0], "invalid_request"),
    ]
    reply = client.index({"space": case[0], "vector": case[1], "backbone_vector": case[2]} for case in cases)
    assert get_error_codes(reply) == [case[3] for case in cases]


@pytest.mark.both_stores
def test_exports_of_format_2_open_and_no_export_leaves_items_out(client, target, add_head, tmp_path):
    for file in export_all_formats(client, tmp_path):
        convert_to_format_2(file)
        assert client.index(file).unchanged == len(target.index(file).ids) == ITEM_COUNT
    target.delete(filter={"label": {"$exists": True}})
    for collection in (client, target):
        add_head(collection, seed=1)
    for file in export_all_formats(client, tmp_path):
        convert_to_format_2(file)
        assert client.index(file).unchanged == len(target.index(file, overwrite=True).ids) == ITEM_COUNT
    assert count_images(client) == ITEM_COUNT

    for suffix in SUFFIXES:
        with pytest.raises(Conflict, match="items have no vector in the space tiny-clip, such as '0'"):
            target.export(tmp_path / f"backbone{suffix}", "tiny-clip")
    for file in export_all_formats(target, tmp_path):
        assert target.index(file).unchanged == ITEM_COUNT
    client.export(file)
    assert target.index(file).indexed == len(target.vectors("tiny-clip").ids) == ITEM_COUNT
