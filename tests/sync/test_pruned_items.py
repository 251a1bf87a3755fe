"""Pruning is reversible for 30 days, and a user's deletion is not."""

import pytest

from likelens.store.tables import pruned_items
from tests.support import picture
from tests.sync.support import format_feed, get_values, write_file, write_images

pytestmark = pytest.mark.both_stores


def sync_rows(client, host, tmp_path, numbers, old="", new="", **options):
    text = format_feed(host, numbers, ("label", "price", "stock")).replace(old, new)
    return client.index(write_file(tmp_path / "feed.csv", text), prune=True, **options)


def test_a_returning_row_has_its_edits_where_the_source_s_value_is_unchanged(client, host, tmp_path):
    sync_rows(client, host, tmp_path, range(6))
    client.update("0", label="mine", metadata={"price": 1, "stock": None, "note": "kept"})
    client.index({"id": "1", "image": picture(99)})
    image = client.image("1")
    assert sync_rows(client, host, tmp_path, range(2, 6)).pruned == 2
    assert sync_rows(client, host, tmp_path, range(6), "100.99", "7").indexed == 2
    for _ in range(2):
        assert get_values(client)["0"] == ("mine", {"price": 7, "note": "kept"})
        assert (client.image("1"), client.search(picture(99), 1).results[0].id) == (image, "1")
        assert sync_rows(client, host, tmp_path, range(6), "100.99", "7").unchanged == 6


def test_a_returning_file_has_its_edits_but_another_image_under_its_name_does_not(client, tmp_path):
    client.index(photos := write_images(tmp_path / "photos", {f"{n}.png": n for n in range(3)}))
    for name in ("0.png", "1.png"):
        client.update(f"photos/{name}", label="mine")
        (photos / name).unlink()
    assert client.prune(photos) == 2
    client.index(write_images(photos, {"0.png": 0, "1.png": 11}))
    assert [get_values(client)[f"photos/{n}.png"][0] for n in range(2)] == ["mine", None]


@pytest.mark.parametrize("cause", ["deletion", "expiry"])
def test_saved_edits_are_erased(server, client, host, tmp_path, monkeypatch, cause):
    sync_rows(client, host, tmp_path, range(4))
    client.update("0", label="mine")
    sync_rows(client, host, tmp_path, range(1, 4))
    with monkeypatch.context() as patch:
        if cause == "deletion":
            client.delete(["0"])
        else:
            patch.setattr(pruned_items, "RETENTION_SECONDS", 0)
            server.service.store.tables.pruned_items.delete_expired()
    sync_rows(client, host, tmp_path, range(4))
    assert get_values(client)["0"][0] == "mug-0"
