"""Exports in each format, indexing them again, and the files that users write with pandas and NumPy."""

import json
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

from harness.processes import environment
from likelens.errors import InvalidInput, NotFound
from likelens.schemas.sources import SyncOptions
from likelens.schemas.vectors import VectorColumns, VectorPage, packed
from likelens.service import backups
from likelens.sources.local import LocalSource
from likelens.sources.vector_files import VectorFile, npz, parquet, writer_for
from tests.support import clustered, error_of, ids, picture, run_json

ENDINGS = [".jsonl", ".parquet", ".npz"]
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)


def stock(client, count=2500):
    vectors = clustered(count)[0]
    values = [
        {"id": f"{n:04}", "label": f"猫 {n % 7}" if n % 3 else None, "metadata": {"n": n, "tags": ["a\n", {"b": 1.5}]}}
        for n in range(count)
    ]
    client.index(each | {"vector": vector, "original": "/a.jpg"} for each, vector in zip(values, vectors, strict=True))


@pytest.mark.both_stores
def test_each_export_gives_the_same_collection_again(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(backups, "VECTOR_PAGE_BYTES", 1)
    client = serve(model="none").client
    stock(client)
    before = client.vectors()
    assert (before.vectors.shape, before.vectors.dtype, len({*before.ids})) == ((2500, 16), np.float32, 2500)
    assert before.vectors[1234].tolist() == client.get(before.ids[1234], vector=True).vector
    for ending in ENDINGS:
        assert client.export(file := tmp_path / f"all{ending}") == file.stat().st_size
        with client.using(ending[1:]) as copy:
            assert copy.index(file).indexed == 2500
            assert sorted(copy.items(), key=lambda item: item.id) == sorted(client.items(), key=lambda item: item.id)
            after = copy.vectors()
            assert np.allclose(after.vectors[np.argsort(after.ids)], before.vectors[np.argsort(before.ids)], atol=1e-6)
        assert client.index(file).unchanged == 2500


@given(st.lists(st.lists(st.tuples(TEXT, st.none() | TEXT, st.dictionaries(TEXT, TEXT)), max_size=4), min_size=1))
def test_any_pages_are_read_back_as_written(tmp_path_factory, pages):
    rows = [row for page in pages for row in page]
    matrix = np.random.default_rng(0).standard_normal((len(rows), 3), np.float32)

    def written():
        start = 0
        for page in pages:
            names, labels = [row[0] for row in page], [row[1] for row in page]
            metadata = [json.dumps(row[2]) for row in page]
            columns = VectorColumns(
                space="s",
                space_fingerprint="f",
                ids=names,
                labels=labels,
                metadata=metadata,
                originals=labels,
                next=None,
            )
            vectors = matrix[start : (start := start + len(page))]
            yield VectorPage(columns, vectors, vectors[:, :2])

    for ending in ENDINGS[1:]:
        writer_for(ending)(file := tmp_path_factory.getbasetemp() / f"any{ending}", written())
        read = [entry.fields for entry in VectorFile(LocalSource(file), SyncOptions())]
        assert [(each["id"], each["label"], each["metadata"]) for each in read] == rows
        assert [(each["original"], each["space"]) for each in read] == [(row[1], "s") for row in rows]
        assert [each["vector"].tolist() for each in read] == matrix.tolist()
        assert [each["backbone_vector"].tolist() for each in read] == matrix[:, :2].tolist()
        assert [each["space_fingerprint"] for each in read] == ["f"] * len(rows)


def test_an_export_that_pandas_edited_changes_values_and_keeps_the_images(live, tmp_path):
    live.client.index({"id": f"{n}", "label": "old", "metadata": {"n": n}, "image": picture(n)} for n in range(4))
    run_json("export", file := tmp_path / "all.parquet", url=live.url)
    table = pd.read_parquet(file)
    assert np.array_equal(np.stack(table.vector), live.client.vectors().vectors)
    assert json.loads(table.metadata[2]) == {"n": 2}
    table.assign(label="new", price=[1.5, None, 3, 4]).sample(frac=1, random_state=0).to_parquet(file)
    assert run_json("index", file, url=live.url)["failed"] == []
    assert [(item.label, item.metadata.get("price"), item.has_image) for item in live.client.items()] == [
        ("new", price, True) for price in (1.5, None, 3, 4)
    ]
    assert live.client.image("2")
    with live.client.using("plain") as plain:
        plain.create("none")
        assert plain.index(file).indexed == 4
        assert ids(plain.search(table.vector[2], 1)) == ["2"]


def test_an_export_of_either_space_keeps_the_images_of_a_fine_tuned_collection(live, tmp_path):
    client = live.client
    client.index({"id": f"{n}", "label": f"{n % 4}", "image": picture(n)} for n in range(24))
    client.wait(client.switch(client.wait(client.finetune()).result["space"]))
    for space in client.spaces():
        client.export(tmp_path / "all.npz", space.name)
        assert client.index(tmp_path / "all.npz").unchanged == 24
    assert (len(client.spaces()), {item.has_image for item in client.items()}) == (2, {True})


def test_a_vector_that_is_replaced_and_put_back_in_one_request_ends_as_sent_last(serve):
    client = serve(model="none").client
    first, second = np.eye(2)
    client.index({"id": "a", "vector": first})
    client.index({"id": "a", "vector": vector} for vector in (second, first))
    assert client.get("a", vector=True).vector == [1, 0]


def test_a_table_of_the_user_s_own_is_read_and_a_bad_row_fails_alone(serve, tmp_path):
    client = serve(model="none").client
    table = {
        "sku": [7, 8, 9, 10, 11],
        "emb": [[3, 4], [0, 0], [1, None], [1, 2, 3], None],
        "Label": [1, None, 2, 2, 2],
        "added": datetime(2024, 3, 25, 13, 5),
        "price": Decimal("1.50"),
        "picture": b"\xff\xd8",
    }
    pd.DataFrame(table).to_parquet(file := tmp_path / "own.parquet")
    with pytest.raises(InvalidInput, match="--column vector=NAME"):
        client.index(file)
    reply = client.index(file, columns={"id": "sku", "vector": "emb"})
    assert [(each.id, each.error.code) for each in reply.failed] == [
        ("8", "invalid_vector"),
        ("9", "invalid_vector"),
        ("10", "wrong_dimension"),
        ("11", "item_not_found"),
    ]
    item = client.get("7", vector=True)
    assert (item.label, item.metadata) == ("1", {"added": "2024-03-25T13:05:00", "price": 1.5})
    assert item.vector == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("kind", ["f2", "f8", ">f4", "i4"])
def test_arrays_of_the_user_s_own_are_read(serve, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(npz, "BYTES_A_READ", 30)
    client, matrix = serve(model="none").client, np.arange(1, 22).reshape(7, 3).astype(kind)
    for order in "CF":
        np.savez_compressed(tmp_path / "own.npz", embeddings=matrix.copy(order), ids=np.arange(7), side=order)
        assert client.index(tmp_path / "own.npz").ids == list("0123456")
        stored = client.vectors()
        assert stored.metadata == [{"side": order}] * 7
        assert np.allclose(stored.vectors, matrix / np.linalg.norm(matrix.astype(float), axis=1)[:, None], atol=1e-6)


def test_numpy_opens_an_export_without_pickle_and_an_empty_collection_exports(serve, tmp_path):
    client = serve(model="none").client
    client.create()
    for ending in ENDINGS:
        client.export(tmp_path / f"empty{ending}")
        assert client.index(tmp_path / f"empty{ending}").outcomes == []
    assert client.vectors().vectors.shape == (0, 0)
    stock(client, 3)
    client.export(tmp_path / "all.npz")
    with np.load(tmp_path / "all.npz") as arrays:
        assert (arrays["ids"].tolist(), arrays["labels"].tolist()) == (["0000", "0001", "0002"], ["", "猫 1", "猫 2"])
        assert np.array_equal(arrays["vectors"], client.vectors().vectors)
        assert json.loads(arrays["details"].tobytes().splitlines()[2])["metadata"]["n"] == 2


def test_a_file_that_is_damaged_or_does_not_fit_stores_nothing(live, tmp_path):
    with live.client.using("plain") as plain:
        plain.create("none")
        stock(plain, 300)
        number = plain.vectors().vectors[200].tobytes()
        for ending in ENDINGS:
            plain.export(tmp_path / f"all{ending}")
    for ending in ENDINGS:
        with pytest.raises(InvalidInput, match=r"space vectors, which .* lacks.*--model none"):
            live.client.index(tmp_path / f"all{ending}")
        with pytest.raises(InvalidInput, match="cannot prune"):
            live.client.index(tmp_path / f"all{ending}", prune=True)
    np.savez(tmp_path / "short.npz", vectors=np.eye(3))
    np.savez(tmp_path / "uneven.npz", vectors=np.eye(48), ids=["a"])
    np.savez(tmp_path / "pickled.npz", vectors=np.eye(48), ids=np.arange(48).astype(object))
    for name, words in {"short": "of 3 numbers", "uneven": "1 rows for 48", "pickled": "Python objects"}.items():
        with pytest.raises(InvalidInput, match=words):
            live.client.index(tmp_path / f"{name}.npz")
    live.client.create("none")
    for ending in ENDINGS[1:]:
        whole = (file := tmp_path / f"all{ending}").read_bytes()
        for content in (whole[:-100], whole.replace(number, number[::-1]), b""):
            file.write_bytes(content)
            with pytest.raises(InvalidInput, match="Write it again"):
                live.client.index(file)
    assert live.client.info().count == 0


def test_json_lines_that_were_edited_by_hand_are_read(serve, tmp_path):
    client = serve(model="none", allowed_paths=[tmp_path]).client
    lines = ['\ufeff{"id": 1, "vector": [1, 0], "size": "M"}', "", '{"id": "b", "vector": [0,', '{"vector": [0, 1]}']
    (file := tmp_path / "own.jsonl").write_text("\r\n".join(lines))
    job = client.wait(client.index_on_server(manifest=str(file)))
    assert (job.result["indexed"], job.failed[0].error.message[:7]) == (2, "Line 3:")
    assert client.get("1").metadata == {"size": "M"}
    client.export(tmp_path / "all.parquet")
    assert client.wait(client.index_on_server(manifest=str(tmp_path / "all.parquet"))).result["unchanged"] == 2
    file.write_text(lines[0], "utf-16-le")
    assert run_json("index", file, "--encoding", "utf-16", data=tmp_path / "data")["unchanged"] == 1


@pytest.mark.both_stores
def test_json_lines_take_the_column_names_of_the_other_formats(serve, tmp_path):
    client, file = serve(model="none").client, tmp_path / "own.jsonl"
    client.index({"id": name, "vector": [1, 0]} for name in "ab")
    cases = [("id", "embedding", {}), ("ID", "Vectors", {}), ("sku", "emb", {"id": "sku", "vector": "emb"})]
    for number, (id_key, vector_key, columns) in enumerate(cases, 1):
        rows = [{id_key: "b", "size": number}, {id_key: "a", vector_key: [1, number]}]
        file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        reply = client.index(file, columns=columns)
        assert [failure.error.code for failure in reply.failed] == (["bad_row"] if columns else [])
        item = client.get("a", vector=True)
        assert (reply.indexed, item.metadata, item.vector[1] / item.vector[0]) == (1, {}, pytest.approx(number))
    file.write_text('{"id": "b", "embedding": "siglip2"}\n')
    assert client.index(file).updated == 1
    assert client.get("b").metadata == {"size": 2, "embedding": "siglip2"}


def read_frame(tmp_path, index, columns=None, **values):
    pd.DataFrame({"vector": [[1.0, 0.0]] * len(index), **values}, index).to_parquet(file := tmp_path / "own.parquet")
    entries = VectorFile(LocalSource(file), SyncOptions(columns=columns or {}))
    return [(entry.fields.get("id"), entry.fields.get("metadata")) for entry in entries]


@pytest.mark.parametrize(
    ("index", "expected_ids"),
    [
        (pd.Index(["A", "007", "C"], name="sku"), ["A", "007", "C"]),
        (pd.Index(["A", "007", "C"]), ["A", "007", "C"]),
        (pd.CategoricalIndex(["A", "B", "C"]), ["A", "B", "C"]),
        (pd.Index([7, 0, 90], name="sku"), ["7", "0", "90"]),
        (pd.RangeIndex(100, 106, 2, name="sku"), ["100", "102", "104"]),
        (pd.RangeIndex(3, name="id"), ["0", "1", "2"]),
        (pd.RangeIndex(3), [None] * 3),
        (pd.Index([5, 0, 2]), [None] * 3),
        (pd.Index(["x", "x", "y"], name="label"), [None] * 3),
        (pd.MultiIndex.from_arrays([[*"xxy"], [*"ABC"]], names=["label", "sku"]), ["A", "B", "C"]),
    ],
)
def test_a_pandas_index_gives_the_ids_unless_it_numbers_rows(tmp_path, monkeypatch, index, expected_ids):
    monkeypatch.setattr(parquet, "ROWS_A_READ", 2)
    assert read_frame(tmp_path, index) == [(item_id, None) for item_id in expected_ids]


@pytest.mark.parametrize(
    ("index", "problem", "level", "first_id"),
    [
        (pd.Index([1001, 1007]), "ids or row numbers", "index", "1001"),
        (pd.RangeIndex(1001, 1003), "ids or row numbers", "index", "1001"),
        (pd.Index(["shoe", "shoe"], name="category"), "repeated or missing", "category", "shoe"),
        (pd.MultiIndex.from_arrays([["A", "B"], ["S", "M"]], names=["sku", "size"]), "several levels", "sku", "A"),
    ],
)
def test_an_ambiguous_pandas_index_is_refused_until_the_ids_are_chosen(tmp_path, index, problem, level, first_id):
    with pytest.raises(InvalidInput, match=f"{problem}.*--column id={level}"):
        read_frame(tmp_path, index)
    assert read_frame(tmp_path, index, {"id": level})[0][0] == first_id


def test_beside_an_id_column_a_pandas_index_is_metadata(tmp_path):
    assert read_frame(tmp_path, pd.RangeIndex(7, 8, name="sku"), id=["a"]) == [("a", {"sku": 7})]
    assert read_frame(tmp_path, pd.Index(["A"]), id=["a"]) == [("a", {"index": "A"})]
    assert read_frame(tmp_path, pd.Index([7]), id=["a"]) == [("a", None)]


def test_an_export_breaks_off_if_its_collection_is_replaced(serve, monkeypatch):
    monkeypatch.setattr(backups, "VECTOR_PAGE_BYTES", 1)
    client = serve(model="none").client
    stock(client, 3)
    pages = client._vector_pages(None)
    next(pages)
    client.drop()
    stock(client, 3)
    with pytest.raises(NotFound, match="deleted during"):
        next(pages)


def test_a_malformed_body_of_vectors_is_refused_whole(serve):
    http, one = serve(model="none").http, b'{"items": [{"id": "a"}]}'
    for body, code in (
        (b"junk", "invalid_request"),
        (save({"vectors": np.eye(2)}), "invalid_request"),
        (packed(one, np.ones(2)), "invalid_request"),
        (packed(one, np.ones((1, 2), int)), "invalid_request"),
        (packed(b"{", np.ones((1, 2))), "invalid_request"),
        (packed(one, np.eye(2)), "items_mismatch"),
        (packed(one, np.ones((1, 2)), np.ones(2)), "invalid_request"),
        (packed(one, np.ones((1, 2)), np.eye(2)), "items_mismatch"),
    ):
        assert error_of(http.post("/index/vectors", content=body)) == (422, code)


def test_without_pyarrow_the_error_says_how_to_get_it(tmp_path):
    start = "import sys; sys.modules['pyarrow'] = None; import likelens; likelens.Client().export('all.parquet')"
    done = subprocess.run([sys.executable, "-c", start], cwd=tmp_path, env=environment(), capture_output=True)
    assert b"pip install '.[parquet]'" in done.stderr
