"""Decides what a space's index needs, and does it beside searches and writes. One replica does so at a time."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from functools import partial
from typing import Literal

import psycopg

from likelens.common.progress import Progress
from likelens.store.index_policy import IndexState, Usage, index_need
from likelens.store.postgres import locks
from likelens.store.postgres.connection import Connection, translated_errors
from likelens.store.postgres.database import PostgresDatabase
from likelens.store.postgres.index_tuning import tuned
from likelens.store.postgres.indexes import MOST_BUILD_KILOBYTES, NAME_PATTERN, Index, choose, parsed, state_of
from likelens.store.postgres.migrations import pgvector_version
from likelens.store.protocol import SampleQueries
from likelens.store.records import IndexGoal, Space, Stale
from likelens.store.tables.sql import to_json

Need = Literal["analyse", "build", "tune"]
POLL_SECONDS = 0.2
FEWEST_CHANGES_TO_ANALYSE = 1000
SAFE_PARALLEL_BUILDS_SINCE = (0, 8, 2)


def need(database: PostgresDatabase, space: Space, goal: IndexGoal) -> Need | None:
    with database.read() as sql, contextlib.suppress(Stale):
        state = state_of(sql, space)
        index, count = state.index, state.count
        # Autovacuum does this too, but a minute late for a collection that fills in seconds.
        if state.changes - state.analysed > max(FEWEST_CHANGES_TO_ANALYSE, count // 2):
            return "analyse"
        kind_for = partial(choose, goal.kind, space=space)
        usage = Usage(count, size=count, changes=state.changes, is_shared=True)
        return index_need(goal, index.kind if index else "flat", index or IndexState(), kind_for, usage)
    return None


def work(database: PostgresDatabase, space: Space, goal: IndexGoal, samples: SampleQueries, progress: Progress) -> None:
    with _own_connection(database) as own:
        while not _try_lock(own):  # a statement that waited for the lock would hold up the build that has it
            time.sleep(POLL_SECONDS)
            progress(0, 0)
        needed, state = need(database, space, goal), state_of(own, space)
        index = state.index
        if needed == "analyse":
            own.script("ANALYZE (SKIP_LOCKED) collections, spaces, items, vectors, images")
            with database.write() as sql:
                sql("UPDATE spaces SET analysed = ? WHERE key = ?", state.changes, space.key)
        elif needed:
            if needed == "build":
                _drop_unused(own)
                kind, dimension = choose(goal.kind, state.count, space), space.dimension or 0
                generation = index.generation + 1 if index else 1
                index = (
                    None if kind == "flat" else Index(kind, space.key, dimension, generation, built_size=state.count)
                )
                if index:
                    _build(database, own, index, progress)
            if index:
                with database.read() as sql:
                    index = tuned(sql, state_of(sql, space), index, goal, samples, progress)
            with database.write() as sql:
                sql("UPDATE spaces SET index_state = ? WHERE key = ?", index and to_json(asdict(index)), space.key)
            _try_to_drop_unused(own)


def tidy(database: PostgresDatabase) -> None:
    with database.read() as sql:
        unused = _unused(sql)
    if unused:
        with _own_connection(database) as own:
            if _try_lock(own):
                _try_to_drop_unused(own)


@contextlib.contextmanager
def _own_connection(database: PostgresDatabase) -> Iterator[Connection]:
    """A connection outside any transaction, as concurrent builds need. Its lock and its settings end with it."""
    with translated_errors(), contextlib.closing(database.connect()) as own:
        own.script("SET statement_timeout = 0")
        yield own


def _try_lock(own: Connection) -> bool:
    return bool(own(f"SELECT pg_try_advisory_lock({locks.INDEXING})")[0][0])


def _build(database: PostgresDatabase, own: Connection, index: Index, progress: Progress) -> None:
    # A graph that does not fit in memory builds many times slower, and the default holds some 50,000 vectors.
    kilobytes = min(MOST_BUILD_KILOBYTES, index.built_size * (2 * index.dimension + 1200) // 1024 + index.lists**2 // 4)
    own(
        "SELECT set_config(name, greatest(setting::bigint, ?)::text, false) FROM pg_settings"
        " WHERE name = 'maintenance_work_mem'",
        kilobytes,
    )
    if pgvector_version(own) < SAFE_PARALLEL_BUILDS_SINCE:
        own.script("SET max_parallel_maintenance_workers = 0")
    with contextlib.suppress(psycopg.errors.InvalidParameterValue):  # not on every system
        own.script("SET client_connection_check_interval = '2s'")  # the build then ends if this process dies
    backend = own.raw.info.backend_pid
    with ThreadPoolExecutor(1, "job-building") as builder:
        building = builder.submit(own.script, index.definition)
        try:
            while wait([building], POLL_SECONDS).not_done:
                with database.read() as sql:
                    done = sql("SELECT tuples_done FROM pg_stat_progress_create_index WHERE pid = ?", backend)
                progress(min(done[0][0], index.built_size) if done else 0, index.built_size)
        except BaseException:
            with contextlib.suppress(psycopg.Error):
                own.raw.cancel_safe()
            raise
        building.result()


def _unused(sql: Connection) -> set[str]:
    """Indexes that were replaced, that lost their space, or whose build did not end."""
    rows = sql("SELECT indexname::text FROM pg_indexes WHERE schemaname = 'likelens' AND indexname ~ ?", NAME_PATTERN)
    states = sql("SELECT index_state FROM spaces WHERE index_state IS NOT NULL")
    return {name for (name,) in rows} - {parsed(state).name for (state,) in states}


def _drop_unused(own: Connection) -> None:
    for name in _unused(own):
        own.script(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


def _try_to_drop_unused(own: Connection) -> None:
    """Give up after a moment, because dropping waits for every older reader, and a backup can read for an hour."""
    own.script("SET lock_timeout = '2s'")
    with contextlib.suppress(psycopg.errors.LockNotAvailable):
        _drop_unused(own)
