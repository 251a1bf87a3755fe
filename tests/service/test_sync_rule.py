"""Random histories of a folder and a manifest, against the rule of a sync written out plainly."""

import itertools
import os
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from likelens.errors import LikelensError
from likelens.sources.sync.syncing import Sync
from tests.support import picture
from tests.sync.support import write_file

pytestmark = pytest.mark.both_stores
NUMBERS = itertools.count(1)
PLACES = [f"{label}/{name}.png" for label in ("cats", "dogs") for name in "ab"]
IDS = ["1", "2", "3"]
place, row, value = st.sampled_from(PLACES), st.sampled_from(IDS), st.sampled_from([None, "x", "y"])
COLUMNS = ("label", "colour", "size")
column = st.sampled_from(COLUMNS)
sync = st.tuples(st.just("sync"), st.sampled_from(["client", "job"]), st.sampled_from([False] * 4 + [True]))


@dataclass
class Thing:
    """A file or a row, with what the source last said of it and what its item has."""

    seed: int
    cells: dict = field(default_factory=dict)
    said: dict = field(default_factory=dict)
    item: dict | None = None
    stored_seed: int | None = None
    stored_id: str | None = None
    deleted: bool = False
    is_pruned: bool = False

    def follow(self, item_id, undelete):
        """Returns how the reply counts it."""
        moved, self.stored_id = self.stored_id != item_id, item_id
        if self.deleted and not undelete:
            return "skipped"
        if self.item is None:
            self.item, self.said, self.stored_seed, self.deleted = {}, {}, None, False
        before, is_new = dict(self.item), moved or self.stored_seed != self.seed
        self.item |= {name: now for name, now in self.cells.items() if now != self.said.get(name)}
        self.item = {name: now for name, now in self.item.items() if now is not None}
        self.said, self.stored_seed = dict(self.cells), self.seed
        return "indexed" if is_new else "unchanged" if self.item == before else "updated"


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("rule") / "data", allowed_paths=[Path(tempfile.gettempdir())]) as live:
        yield live


def draw(path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(picture(seed := next(NUMBERS), (8, 8), "BMP"))  # all have one size, which hides no rename
    os.utime(path, (seed, seed))
    return seed


def change_by_hand(client, things, step):
    kind, number, *edit = step
    if stored := [thing for thing in things if thing.item is not None]:
        thing = stored[number % len(stored)]
        if kind == "delete":
            assert client.delete(thing.stored_id) == 1
            thing.item, thing.deleted = None, True
        else:
            name, new = edit
            client.update(thing.stored_id, **{"label": new} if name == "label" else {"metadata": {name: new}})
            thing.item = {key: each for key, each in (thing.item | {name: new}).items() if each is not None}


def check_sync(client, path, things, step, **options):
    _, way, undelete = step
    expected = [thing.follow(item_id, undelete) for item_id, thing in things.items()]
    if way == "job":
        location = {"folder": str(path), "force": True} if path.is_dir() else {"manifest": str(path)}
        counts = client.wait(client.index_on_server(undelete=undelete, prune=True, **location, **options)).result
    else:
        counts = dict(client.index(path, undelete=undelete, prune=not path.is_dir(), **options))
        if path.is_dir():
            client.prune(path, force=True)
    assert not counts["failed"]
    for outcome in ("indexed", "updated", "unchanged", "skipped"):
        assert counts[outcome] == expected.count(outcome), outcome
    kept = {item_id: thing for item_id, thing in things.items() if thing.item is not None}
    found = {item.id: item.metadata | ({"label": item.label} if item.label else {}) for item in client.items()}
    assert found == {item_id: thing.item for item_id, thing in kept.items()}
    for item_id, thing in kept.items():
        assert client.search(picture(thing.seed, (8, 8)), filter={"id": item_id}).results[0].score > 0.9999


by_hand = st.tuples(st.just("edit"), st.integers(0, 3), column, value) | st.tuples(st.just("delete"), st.integers(0, 3))
file_steps = st.tuples(st.sampled_from(["write", "touch", "remove"]), place) | st.tuples(st.just("swap"), place, place)
row_steps = st.tuples(st.just("cell"), row, column, value) | st.tuples(st.just("image"), row)
feed_steps = st.one_of(
    st.tuples(st.just("damage"), st.integers(0, 99), st.sampled_from(["", "\nFatal error: out of memory\n"])),
    st.tuples(st.just("unlist"), row),
    st.tuples(st.just("rename"), st.integers(1, 2)),
    st.tuples(st.just("host"), st.sampled_from(["pod-1", "pod-2"])),
    st.just(("rewrite",)),
)


@settings(max_examples=30, phases=[Phase.generate])  # shrinking through a server takes minutes
@given(
    st.lists(
        st.lists(by_hand | file_steps, max_size=5).flatmap(lambda steps: sync.map(lambda last: [*steps, last])),
        min_size=2,
        max_size=5,
    )
)
def test_a_folder_follows_the_rule(server, rounds):
    with tempfile.TemporaryDirectory() as parent, server.client.using(f"c{next(NUMBERS)}") as client:
        (folder := Path(parent, "shop")).mkdir()
        files = {name: Thing(draw(folder / name)) for name in PLACES[:3]}
        for steps in [[("sync", "client", False)], *rounds]:
            # A file that is both changed and renamed between two syncs cannot be known again, so each gets one.
            spent = set()
            note(steps)
            for step in steps:
                kind, *names = step
                if kind in ("edit", "delete"):
                    change_by_hand(client, files.values(), step)
                elif kind == "sync":
                    for name, thing in files.items():
                        thing.cells = {"label": name.partition("/")[0]}
                        thing.deleted &= thing.seed == thing.stored_seed  # another picture is not the deleted one
                    things = {f"shop/{name}": thing for name, thing in files.items()}
                    check_sync(client, folder, things, step, label_from_folder=True)
                elif kind == "swap":
                    if not spent & {*names} and names[0] != names[1]:
                        swap(folder, files, *names)
                elif (name := names[0]) not in spent and (name not in files or files[name].stored_id == f"shop/{name}"):
                    spent.add(name)
                    change_file(folder, files, kind, name)
        client.drop()


def swap(folder, files, first, second):
    """A rename, if only one of the two exists."""
    for old, new in ((first, "aside"), (second, first), ("aside", second)):
        if old in files:
            (folder / new).parent.mkdir(exist_ok=True)
            (folder / old).rename(folder / new)
            files[new] = files.pop(old)


def change_file(folder, files, kind, name):
    if kind == "write":
        files.setdefault(name, Thing(0)).seed = draw(folder / name)
    elif kind == "touch" and name in files:
        os.utime(folder / name, (age := next(NUMBERS), age))
    elif name in files:
        (folder / name).unlink()
        del files[name]


class Feed:
    """A manifest whose exporter renames, damages and rewrites it."""

    def __init__(self, directory, client):
        self.path, self.client = directory / "feed.csv", client
        self.rows = {row_id: Thing(draw(directory / f"{row_id}.png"), dict.fromkeys(COLUMNS, "xx")) for row_id in IDS}
        self.unlisted_ids = set()

    def format_rows(self):
        rows = (
            [row_id, f"{row_id}.png", *(row.cells[name] or "" for name in COLUMNS)]
            for row_id, row in self.rows.items()
            if row_id not in self.unlisted_ids
        )
        return "".join(",".join(cells) + "\n" for cells in [("id", "path", *COLUMNS), *rows])

    def check_damaged_sync(self, position, trailer):
        """Cut the file inside a row, and append `trailer`. A sync must change nothing."""
        text = self.format_rows()
        start = text.index("\n") + 2
        length = start + position % (len(text) - 1 - start)
        if "\n" in text[length - 1 : length + 1]:
            return
        before = list(self.client.items())
        write_file(self.path, text[:length] + trailer)
        with suppress(LikelensError):
            assert not self.client.index(self.path, prune=True).pruned
        assert list(self.client.items()) == before

    def check_sync(self, step, is_rewritten):
        write_file(self.path, self.format_rows())
        listed = {row_id: row for row_id, row in self.rows.items() if row_id not in self.unlisted_ids}
        begin = Sync.begin

        def rewrite_and_begin(sync):
            if is_rewritten:
                write_file(self.path, self.format_rows()[:30])
            return begin(sync)

        for row_id, row in self.rows.items():
            if row_id in listed and row.is_pruned:
                row.is_pruned, row.stored_id = False, None  # it counts as indexed, and has its edits
            elif row_id not in listed and row.item is not None:
                row.is_pruned = True
        with patch.object(Sync, "begin", rewrite_and_begin):
            check_sync(self.client, self.path, listed, step)


@settings(max_examples=30, phases=[Phase.generate])  # shrinking through a server takes minutes
@given(st.lists(by_hand | row_steps | feed_steps | sync, min_size=8, max_size=24), sync)
def test_a_manifest_follows_the_rule(server, steps, last):
    with ExitStack() as stack:
        client = stack.enter_context(server.client.using(f"c{next(NUMBERS)}"))
        feed, is_rewritten = Feed(Path(stack.enter_context(tempfile.TemporaryDirectory())), client), False
        for step in [("sync", "client", False), *steps, last]:
            note(step)
            match step:
                case "cell", item_id, name, new:
                    feed.rows[item_id].cells[name] = new and new * 2
                case "image", item_id:
                    feed.rows[item_id].seed = draw(feed.path.with_name(f"{item_id}.png"))
                case "unlist", item_id:
                    feed.unlisted_ids = feed.unlisted_ids ^ {item_id} if feed.unlisted_ids <= {item_id} else set()
                case "rename", number:
                    feed.path = feed.path.with_name(f"feed ({number}).csv")
                case "host", name:
                    stack.enter_context(patch("socket.gethostname", return_value=name))
                case "damage", position, trailer:
                    feed.check_damaged_sync(position, trailer)
                case ("rewrite",):
                    is_rewritten = True
                case "sync", *_:
                    feed.check_sync(step, is_rewritten)
                    is_rewritten = False
                case _:
                    change_by_hand(client, [row for row in feed.rows.values() if not row.is_pruned], step)
        client.drop()
