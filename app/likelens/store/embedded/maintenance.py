"""Decides what an index needs as its collection grows and changes, and does it beside searches and writes."""

from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Literal

import faiss
import numpy as np
from pydantic_core import from_json

from likelens.common.arrays import Vectors
from likelens.common.cores import available_cores
from likelens.common.progress import Progress
from likelens.errors import StorageFull
from likelens.store.embedded import index_files
from likelens.store.embedded.index_tuning import tune
from likelens.store.embedded.index_types import choose, new_index
from likelens.store.embedded.mirror import Mirror
from likelens.store.embedded.mirrors import Mirrors
from likelens.store.index_policy import Usage, index_need
from likelens.store.protocol import SampleQueries
from likelens.store.records import IndexGoal, Space, Stale
from likelens.store.tables.vectors import VectorTable

Need = Literal["load", "build", "tune", "save", "load_columns"]
SLOW_TO_LOAD = 20_000  # below this, an index or a column is loaded by the first search that wants it
EAGER_COLUMNS = 12


def need(mirrors: Mirrors, space: Space, goal: IndexGoal) -> Need | None:
    if not space.dimension:
        return None
    mirror, kind_for = mirrors.peek(space.key), partial(choose, goal.kind, dimension=space.dimension)
    if mirror is None:
        return "load" if space.count >= SLOW_TO_LOAD or kind_for(space.count) != "flat" else None
    view, kind = mirror.view, mirror.index.kind
    size, alive = len(view.seqs), view.alive.count
    needed = index_need(goal, kind, mirror.index.tuning, kind_for, Usage(alive, size, view.changes))
    if needed == "build" or size - alive > max(1000, size // 4):  # only a rebuild frees deleted vectors
        return "build"
    if alive >= SLOW_TO_LOAD and size > 2 * mirror.columns_size:
        return "load_columns"
    return needed or ("save" if kind != "flat" and size - mirror.saved_size > max(1000, size // 10) else None)


def work(mirrors: Mirrors, space: Space, goal: IndexGoal, samples: SampleQueries, progress: Progress) -> None:
    faiss.omp_set_num_threads(available_cores())
    mirror = mirrors.get(space.key)
    match need(mirrors, space, goal):
        case "build":
            fresh = _build(mirrors, mirror, goal, samples, progress)
            _save(mirrors, fresh)
            mirrors.replace(fresh)
        case "tune":
            with mirrors.database.read() as sql:
                with mirrors.pinned(sql, space.key, ()) as mirror:
                    view = mirror.view
                tune(sql, view, goal, samples, progress)
            _save(mirrors, mirror)
        case "save":
            _save(mirrors, mirror)
        case "load_columns":
            mirrors.get(space.key, _common_fields(mirrors, mirror))
            mirror.columns_size = len(mirror.view.seqs)


def _build(mirrors: Mirrors, old: Mirror, goal: IndexGoal, samples: SampleQueries, progress: Progress) -> Mirror:
    """Build in many short reads, because the database's log cannot be emptied while a read lasts."""
    count, dimension = old.view.alive.count, old.index.dimension

    def sample(size: int) -> Vectors:
        with mirrors.database.read() as sql:
            with mirrors.pinned(sql, old.space, ()) as mirror:
                view = mirror.view
            if view.alive.count < count // 2:
                raise Stale
            alive = np.flatnonzero(view.alive.mask)
            chosen = np.random.default_rng(0).choice(alive, min(size, len(alive)), replace=False)
            return view.vectors(sql, np.sort(chosen))

    progress(0, count)
    fresh = Mirror(old.space, new_index(choose(goal.kind, count, dimension), dimension, count, sample))
    fresh.index.tuning, fresh.columns_size = replace(fresh.index.tuning, built_size=count), old.columns_size
    for rows, vectors in VectorTable(mirrors.database).in_short_reads(old.space):
        fresh.append(rows, vectors)
        progress(min(fresh.index.size, count), count)
    if fresh.index.kind != "flat":
        with mirrors.database.read() as sql:
            fresh.catch_up(sql)
            if fresh.view.alive.count < count // 2:
                raise Stale
            tune(sql, fresh.view, goal, samples, lambda *_: progress(count, count))
    return fresh


def _save(mirrors: Mirrors, mirror: Mirror) -> None:
    """A flat index gets no file, because it loads as quickly from the database."""
    path, token, size = mirrors.file_of(mirror.space), None, mirror.index.size
    if mirror.index.kind != "flat":
        is_in_use = mirrors.peek(mirror.space) is mirror  # nothing adds to one that has just been built
        try:
            token, size = index_files.save(path, mirror, mirrors.database.writer_turn if is_in_use else nullcontext())
        except OSError as error:
            raise StorageFull("disk_full", f"Could not save the index ({error.strerror}). No item is lost.") from error
    with mirrors.database.write() as sql:
        exists = sql("UPDATE spaces SET index_token = ? WHERE key = ? RETURNING key", token, mirror.space)
    if not (exists and token):
        path.unlink(missing_ok=True)
    mirror.saved_size = size


def _common_fields(mirrors: Mirrors, mirror: Mirror) -> list[str]:
    """Fields that many items have. Texts that never repeat, such as file names, are seldom filtered on."""
    view = mirror.view
    keys = np.random.default_rng(0).choice(view.items[view.alive.mask], 1000).tolist()
    with mirrors.database.read() as sql:
        rows = sql("SELECT metadata FROM items WHERE key = ANY(?)", keys)
    uses: Counter[str] = Counter()
    texts = defaultdict(set)
    for (metadata,) in rows:
        for field, value in from_json(metadata).items():
            uses[field] += 1
            if isinstance(value, str):
                texts[field].add(value)
    common = [field for field, count in uses.most_common() if count >= 50 and len(texts[field]) < 0.98 * count]
    return ["label", *common[:EAGER_COLUMNS]]
