import io
import pickle

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import likelens
from likelens.client import transport
from likelens.client.uploading import batches
from likelens.errors import InvalidInput, NotFound, Overloaded, Unavailable
from likelens.sources.entries import Entry
from tests.support import ids, picture


def test_the_package_exports_only_these():
    assert [getattr(likelens, name).__name__ for name in likelens.__all__] == ["AsyncClient", "Client", "LikelensError"]
    assert set(dir(likelens)) - set(likelens.__all__) == {"open"}


def test_every_form_of_an_image_finds_the_same_item(live, tmp_path):
    live.client.index({"id": f"{seed}", "image": picture(seed)} for seed in range(5))
    path = tmp_path / "query.png"
    path.write_bytes(picture(3))
    image = Image.open(path)
    sideways = image.transpose(Image.Transpose.ROTATE_90)
    sideways.getexif()[0x0112] = 6
    for form in (
        path,
        str(path),
        picture(3),
        io.BytesIO(picture(3)),
        image,
        image.convert("CMYK"),
        sideways,
        np.asarray(image),
    ):
        best = live.client.search(form, 1).results[0]
        assert (best.id, best.score) == ("3", pytest.approx(1, abs=2e-3))
    with pytest.raises(InvalidInput, match="uint8"):
        live.client.search(np.zeros((4, 4, 3)))


def test_a_mixed_stream_keeps_its_positions_and_shows_progress(live, tmp_path, capsys):
    def stream():
        yield from (picture(seed) for seed in range(70))
        yield tmp_path / "absent.jpg"
        yield {"id": "vector", "vector": np.ones(48, np.float32), "metadata": {"n": np.int64(3)}}
        yield {"id": "", "image": picture(80)}
        yield b"junk"

    reply = live.client.index(stream(), progress=True)
    assert (reply.indexed, reply.ids[-1]) == (71, "vector")
    assert [(each.position, each.error.code) for each in reply.failed] == [
        (70, "unreadable_file"),
        (72, "invalid_request"),
        (73, "not_an_image"),
    ]
    assert live.client.get("vector").metadata == {"n": 3}
    assert "items/s" in capsys.readouterr().err


@given(st.lists(st.tuples(st.sampled_from(["file", "vector", "unchanged"]), st.integers(1, 200)), max_size=8))
def test_batches_keep_order_and_hold_one_kind(runs):
    forms = {"file": Entry({}, b"x"), "vector": Entry({"vector": [1]}), "unchanged": Entry({"id": "a"}, settled=True)}
    entries = [forms[kind] for kind, count in runs for _ in range(count)]
    made = list(batches(entries))
    assert [entry for batch in made for entry in batch] == entries
    assert not any(forms["file"] in batch and forms["vector"] in batch for batch in made)
    assert all(batch.count(forms["file"]) <= 64 for batch in made)


def test_a_busy_server_is_tried_again_and_errors_keep_their_code(monkeypatch):
    statuses, pauses = [429, 503, 200, 404, 429, 429, 429], []

    def answer(_, request):
        status = statuses.pop(0)
        body = {"version": "1"} if status == 200 else {"error": {"code": f"code-{status}", "message": "why"}}
        return httpx.Response(status, json=body, headers={"Retry-After": "3"})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    monkeypatch.setattr(transport, "sleep", pauses.append)
    with likelens.Client(retries=2) as client:
        assert (client.health().version, pauses) == ("1", [3, 3])
        for kind, code in ((NotFound, "code-404"), (Overloaded, "code-429")):
            with pytest.raises(kind, match="why") as raised:
                client.health()
            assert raised.value.code == code
    assert statuses == []


def test_a_notebook_gets_pictures_and_users_text_stays_text(live):
    live.client.index(
        [{"id": "<b>id", "label": "<script>", "metadata": {'"': "<i>"}, "image": picture(1)}, np.ones(48)]
    )
    reply = live.client.search(picture(1))
    page = reply._repr_html_()
    assert (page.count("<img"), page.count("no image")) == (1, 1)
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script>", "<b>id", "<i>"))
    assert ids(pickle.loads(pickle.dumps(reply))) == ids(reply)


def test_a_spoilt_download_replaces_nothing(serve, tmp_path, monkeypatch):
    live, file = serve(model="none"), tmp_path / "earlier"
    live.client.index({"id": "a", "vector": [1, 0]})
    backup, export = live.http.get("/backup").content, live.http.get("/export").content
    file.write_text("good")
    for download, body in (
        (live.client.backup, backup[:-1]),
        (live.client.backup, backup[:-1000] + b"?" + backup[-999:]),
        (live.client.backup, b"<html>Please log in</html>"),
        (live.client.export, export[:-5]),
    ):
        monkeypatch.setattr(
            httpx.HTTPTransport, "handle_request", lambda *_, body=body: httpx.Response(200, content=body)
        )
        with pytest.raises(Unavailable, match="arrived damaged"):
            download(file)
    assert (sorted(path.name for path in tmp_path.iterdir()), file.read_text()) == (["data", "earlier"], "good")
