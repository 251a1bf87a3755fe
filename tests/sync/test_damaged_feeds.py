"""A manifest that is truncated, rewritten or read by two syncs at once loses no data."""

import threading
import time

import pytest

from harness.shop import Product, shopify
from likelens.errors import Conflict
from likelens.schemas.sources import SyncOptions
from likelens.sources.local import LocalSource
from likelens.sources.sync.syncing import Sync
from tests.support import run, run_json
from tests.sync.support import expect_refusal, format_feed, get_values, write_file

pytestmark = pytest.mark.both_stores
FATAL_ERROR = "\nFatal error: Allowed memory size exhausted in /var/www/export.php on line 88\n"


def format_shopify(host, numbers):
    return shopify([Product(f"p{n}", f"Mug {n}", {f"S{n}": 120.99}, [f"{host.url}/{n}.png"]) for n in numbers]).decode()


def format_url_list(host, numbers):
    return "".join(f"{host.url}/{number}.png\n" for number in numbers)


@pytest.mark.parametrize(
    ("name", "format_rows"), [("a.csv", format_feed), ("a.csv", format_shopify), ("a.txt", format_url_list)]
)
def test_an_exporter_error_after_row_21_writes_nothing(client, host, tmp_path, name, format_rows):
    feed = write_file(tmp_path / name, format_rows(host, range(30)))
    client.index(feed)
    write_file(feed, format_rows(host, range(21)) + FATAL_ERROR)
    for prune in (True, False):
        with expect_refusal(client, "looks_cut"):
            client.index(feed, prune=prune)
    forced = client.index(feed, prune=True, force=True)
    assert (len(forced.failed), forced.pruned) == (1, 9)


@pytest.mark.parametrize("newline", ["\n", ""], ids=["final newline", "no final newline"])
@pytest.mark.parametrize(
    "columns", [("label", "price"), ("price", "label"), ("price", "stock")], ids=lambda names: names[-1]
)
def test_a_cut_at_any_byte_inside_a_row_stores_no_cut_value_and_prunes_nothing(
    client, host, tmp_path, columns, newline
):
    text = (
        format_feed(host, range(1, 7), columns).replace("150.99", "150.00").replace(",5\n", ",512\n").removesuffix("\n")
        + newline
    )
    client.index(feed := write_file(tmp_path / "feed.csv", text))
    client.update("5", label="edited", metadata={"price": 1})
    expected, accepted_count = get_values(client), 0
    for length in range(text.index("\n5,") + 2, len(text.rstrip())):
        if "\n" in text[length - 1 : length + 1]:  # between two rows
            continue
        write_file(feed, text[:length])
        try:
            accepted_count += bool(client.index(feed, prune=True).failed)
        except Conflict as error:
            assert error.code == "looks_cut"  # noqa: PT017
        assert get_values(client) == expected, text[:length]
    assert bool(accepted_count) == (not newline)  # only the last row is then held back


def test_a_source_whose_files_never_end_in_a_newline_still_syncs(client, sync, host, tmp_path):
    def sync_rows(numbers, old="", new=""):
        reply = sync(
            write_file(tmp_path / "feed.csv", format_feed(host, numbers).replace(old, new).rstrip()), prune=True
        )
        assert not reply.failed
        return reply.indexed, reply.updated, reply.pruned

    assert sync_rows(range(9)) == (9, 0, 0)
    assert sync_rows(range(9), "180.99", "7") == (0, 1, 0)
    assert sync_rows(range(8), "mug", "cup") == (0, 8, 1)
    assert sync_rows(range(7), "160.99", "55.50") == (0, 7, 1)
    assert sync_rows(range(1, 10), "mug", "cup") == (3, 6, 1)
    assert get_values(client)["9"] == ("cup-9", {"price": 190.99})


def test_a_footer_that_every_export_has_does_not_stop_the_sync(client, host, tmp_path):
    for count in (3, 4):
        reply = client.index(write_file(tmp_path / "feed.csv", format_feed(host, range(count)) + f"Total: {count}\n"))
        assert (len(reply.ids), len(reply.failed)) == (count, 1)


def test_force_accepts_a_file_that_no_longer_ends_in_a_newline(client, host, tmp_path):
    client.index(feed := write_file(tmp_path / "feed.csv", format_feed(host, range(3))))
    write_file(feed, format_feed(host, range(4)).rstrip())
    with expect_refusal(client, "looks_cut"):
        client.index(feed)
    assert client.index(feed, force=True).indexed == 1
    assert client.index(write_file(feed, format_feed(host, range(5)).rstrip())).indexed == 1


def test_a_truncated_table_of_values_stores_no_cut_price(client, host, tmp_path):
    client.index(write_file(tmp_path / "feed.csv", format_feed(host, range(3))))
    client.index(prices := write_file(tmp_path / "prices.csv", "id,price\n0,5\nmug-1,6\n"))
    with expect_refusal(client, "looks_cut"):
        client.index(write_file(prices, "id,price\n0,7\nmug-1,12"))


def test_a_rewrite_after_the_snapshot_does_not_reach_the_sync(client, host, tmp_path, monkeypatch):
    client.index(feed := write_file(tmp_path / "feed.csv", format_feed(host, range(30))))
    write_file(feed, format_feed(host, range(30)).replace(".99", ".50"))
    snapshot_file = LocalSource.snapshot_file

    def snapshot_then_rewrite(source):
        path = snapshot_file(source)
        feed.write_text(format_feed(host, range(25)))
        return path

    monkeypatch.setattr(LocalSource, "snapshot_file", snapshot_then_rewrite)
    reply = client.index(feed, prune=True)
    assert (reply.updated, reply.pruned) == (30, 0)


def test_a_snapshot_of_a_file_that_is_still_being_written_prunes_nothing(client, host, tmp_path, monkeypatch):
    client.index(feed := write_file(tmp_path / "feed.csv", format_feed(host, range(30))))
    feed.write_text(format_feed(host, range(25)))
    sleep, sync_thread = time.sleep, threading.current_thread()

    def finish_export(seconds):
        feed.write_text(format_feed(host, range(30))) if threading.current_thread() is sync_thread else sleep(seconds)

    monkeypatch.setattr("likelens.sources.sync.manifest_guards.WRITER_PAUSE_SECONDS", 600)
    monkeypatch.setattr(time, "sleep", finish_export)
    with expect_refusal(client, "looks_cut") as caught:
        client.index(feed, prune=True)
    assert "being written" in caught.value.message


@pytest.mark.parametrize("second_name", ["feed-01.csv", "feed-02.csv"])
def test_a_renamed_id_column_adds_nothing_and_the_corrected_feed_needs_no_force(
    client, sync, host, tmp_path, second_name
):
    sync(write_file(tmp_path / "feed-01.csv", format_feed(host, range(12))))
    feed = write_file(tmp_path / second_name, format_feed(host, range(12), id_header="sku"))
    for prune in (True, False):
        with expect_refusal(client, "ids_changed"):
            sync(feed, prune=prune)
    assert sync(write_file(feed, format_feed(host, range(11))), prune=True).pruned == 1


def plan_sync(client, feed, text):
    sync = Sync(client, LocalSource(write_file(feed, text)), SyncOptions(prune=True))
    sync.create_plan()
    return sync


def test_the_older_of_two_overlapping_syncs_is_refused(client, host, tmp_path):
    text = format_feed(host, range(6))
    client.index(feed := write_file(tmp_path / "feed.csv", text))
    older = plan_sync(client, feed, text.replace(".99", ".11"))
    client.index(write_file(feed, text))
    with expect_refusal(client, "stale_plan"):
        older.begin()

    older = plan_sync(client, feed, format_feed(host, range(1, 6)).replace(".99", ".22"))
    entries = list(older.begin())
    client.index(write_file(feed, text))
    with expect_refusal(client, "stale_plan"):
        client._upload(entries)
    with expect_refusal(client, "stale_plan"):
        older.prune()


def test_a_newer_sync_undoes_what_an_older_one_wrote_during_its_planning(client, host, tmp_path):
    text = format_feed(host, range(6))
    client.index(feed := write_file(tmp_path / "feed.csv", text))
    expected, older = get_values(client), plan_sync(client, feed, text.replace(".99", ".11"))
    newer = plan_sync(client, feed, text)
    assert client._upload(list(older.begin())).updated == 6
    assert client._upload(list(newer.begin())).updated == 6
    assert get_values(client) == expected


def test_a_dry_run_prints_the_ids_and_writes_nothing(server, client, host, tmp_path):
    feed, settings = (
        write_file(tmp_path / "feed.csv", format_feed(host, range(6))),
        {"url": server.url, "collection": client.collection},
    )
    assert client.index(feed, dry_run=True).plans[0].add == list("012345")
    assert client.collection not in [collection.name for collection in client.collections()]
    client.index(feed)
    client.delete("4")
    write_file(feed, format_feed(host, range(1, 7)).replace("120.99", "5").replace("/3.png", "/33.png"))
    before = get_values(client), client.sources()
    lines = run("index", feed, "--prune", "--dry-run", **settings).stdout.splitlines()
    assert [line.split() for line in lines[:-1]] == [["add", "6"], ["update", "2"], ["update", "3"], ["prune", "0"]]
    plan = client.wait(client.index_on_server(manifest=str(feed), prune=True, dry_run=True)).result["plan"]
    assert plan["counts"] == {"add": 1, "update": 2, "prune": 1, "fail": 0, "unchanged": 2, "skip": 1}
    assert (get_values(client), client.sources()) == before
    assert run_json("index", feed, "--prune", **settings)["pruned"] == 1
