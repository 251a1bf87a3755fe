"""When an index is rebuilt or tuned, and how many inverted lists it has. Both stores follow these rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from likelens.schemas.fields import IndexKind
from likelens.store.records import IndexGoal, QueryKind

FEWEST_TO_APPROXIMATE = 256


@dataclass(frozen=True, kw_only=True)
class IndexState:
    """What an index was built and tuned for. The stores save these fields by name."""

    built_size: int = 0
    recall: float = 0
    effort: dict[QueryKind, int] = field(default_factory=dict)  # probes, or HNSW's ef; untuned means the most
    seen: list[QueryKind] = field(default_factory=list)
    tuned_changes: int = 0


class Usage(NamedTuple):
    alive: int  # vectors that a search may find
    size: int  # with the deleted ones that the index still holds
    changes: int  # additions and removals so far
    is_shared: bool = False  # among replicas


def index_need(
    goal: IndexGoal, kind: IndexKind, state: IndexState, kind_for: Callable[[int], IndexKind], usage: Usage
) -> Literal["build", "tune"] | None:
    """`kind_for` gives the type of index that the store chooses for a number of vectors."""
    # An index is kept until the collection has halved, so that one near a threshold is not rebuilt back and forth.
    wanted = kind_for(usage.alive if kind == "flat" else 2 * usage.alive)
    if kind != wanted or (kind in ("ivf", "ivfpq") and usage.size > 2 * state.built_size):
        return "build"
    # A higher target stands in a shared index, so that replicas with different settings do not undo each other's work.
    off_target = state.recall < goal.recall if usage.is_shared else state.recall != goal.recall
    new_queries = (goal.serves_text and "text" not in state.effort) or not {*goal.seen} <= {*state.seen}
    drifted = usage.changes - state.tuned_changes > usage.alive // 4
    return "tune" if kind != "flat" and (off_target or new_queries or drifted) else None


def list_count(count: int, training_points_per_list: int) -> int:
    return max(1, min(round(2 * math.sqrt(count)), count // training_points_per_list))


def probe_counts(lists: int, steps: int) -> list[int]:
    """The efforts that tuning may choose from for inverted lists, cheapest first."""
    return sorted({min(lists, math.ceil(1.15**step)) for step in range(10, 10 + steps)})
