"""pgvector's indexes. Each covers one space, in half precision, and its state lies in that space's row."""

import bisect
import json
import math
from dataclasses import dataclass

from likelens.schemas.fields import IndexKind
from likelens.store.index_policy import FEWEST_TO_APPROXIMATE, IndexState, list_count, probe_counts
from likelens.store.postgres.connection import Connection
from likelens.store.records import Space, Stale

EXACT_UP_TO = 10_000
MOST_DIMENSIONS = 4000  # that pgvector can index
# Stored vectors meet the target with less, but a graph does worse on queries from elsewhere.
LEAST_EF_SEARCH = 96
MOST_EF_SEARCH = 1000
TRAINING_POINTS_PER_LIST = 50  # what pgvector samples
METHODS = {"hnsw": "hnsw", "ivf": "ivfflat"}
NAME_PATTERN = "^nearest_[0-9]+_[0-9]+$"
MOST_BUILD_KILOBYTES = 2**20  # unless the server's own maintenance_work_mem is higher


def choose(kind: IndexKind, count: int, space: Space) -> IndexKind:
    """The type that a collection of this size should have. pgvector has no product quantiser."""
    is_small = count < FEWEST_TO_APPROXIMATE or (kind == "auto" and count <= EXACT_UP_TO)
    if is_small or (space.dimension or 0) > MOST_DIMENSIONS:
        return "flat"
    if kind == "auto":
        return "ivf" if space.kind == "regions" else "hnsw"  # adding so many vectors to a graph would slow each write
    return "ivf" if kind == "ivfpq" else kind


@dataclass(frozen=True)
class Index(IndexState):
    kind: IndexKind
    space: int
    dimension: int
    generation: int

    @property
    def name(self) -> str:
        return f"nearest_{self.space}_{self.generation}"

    @property
    def lists(self) -> int:
        """pgvector's clustering keeps 50 points for each list, and the distance of each point from each list."""
        wanted = list_count(self.built_size, TRAINING_POINTS_PER_LIST)
        sizes = range(1, wanted + 1)
        return bisect.bisect(
            sizes, 1024 * MOST_BUILD_KILOBYTES, key=lambda lists: lists * (210 * lists + 120 * self.dimension)
        )

    @property
    def efforts(self) -> list[int]:
        """The settings that tuning may choose from, cheapest first."""
        if self.kind == "hnsw":
            return sorted({min(MOST_EF_SEARCH, math.ceil(LEAST_EF_SEARCH * 1.2**step)) for step in range(11)})
        return probe_counts(self.lists, steps=60)

    @property
    def definition(self) -> str:
        options = "m = 16, ef_construction = 100" if self.kind == "hnsw" else f"lists = {self.lists}"
        using = f"{METHODS[self.kind]} ((vector::halfvec({self.dimension})) halfvec_ip_ops) WITH ({options})"
        return f"CREATE INDEX CONCURRENTLY {self.name} ON vectors USING {using} WHERE {self._predicate}"

    def nearest(self, vector: str, depth: int) -> str:
        """SQL for the digests of the nearest distinct vectors."""
        distance = f"vector::halfvec({self.dimension}) <#> {vector}::halfvec({self.dimension})"
        return f"SELECT digest FROM vectors WHERE {self._predicate} ORDER BY {distance} LIMIT {depth}"

    def set_effort(self, sql: Connection, effort: int, iterative: bool = True) -> None:
        """Set the effort for this transaction. An `iterative` scan goes on when it has found too few rows."""
        method, setting = METHODS[self.kind], "ef_search" if self.kind == "hnsw" else "probes"
        sql(
            f"SELECT set_config('{method}.{setting}', ?, true), set_config('{method}.iterative_scan', ?, true)",
            *(str(min(effort, self.efforts[-1])), "relaxed_order" if iterative else "off"),
        )

    @property
    def _predicate(self) -> str:
        """The generation is added to both sides, so that only this index matches, not even the one that it replaces."""
        return f"leads AND space + {self.generation} = {self.space + self.generation}"


@dataclass(frozen=True)
class SpaceState:
    key: int
    collection: int
    count: int
    changes: int
    analysed: int
    index: Index | None
    best_per_item: bool  # in a regions space, each item ranks by the best of its vectors


def parsed(index_state: str) -> Index:
    return Index(**json.loads(index_state))


def state_of(sql: Connection, space: Space) -> SpaceState:
    """Read for each use, since another replica may have changed it."""
    select = "SELECT collection, count, changes, analysed, index_state FROM spaces WHERE key = ?"
    for collection, count, changes, analysed, index in sql(select, space.key):
        return SpaceState(
            space.key, collection, count, changes, analysed, index and parsed(index), space.kind == "regions"
        )
    raise Stale
