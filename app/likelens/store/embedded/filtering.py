"""Filters as masks over a mirror's positions.

Columns can be read only while commits are held back. Ids and words are looked up in the reader's snapshot instead,
which can wait until commits go on again.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import chain, compress

import numpy as np

from likelens.common.arrays import Integers, Mask
from likelens.common.field_paths import KeyPath
from likelens.filters import (
    AllOf,
    AnyOf,
    Condition,
    Filter,
    Not,
    SameElement,
    conditions,
    find_facet_path,
    find_list_paths,
    get_user_scope,
    is_bindable,
    list_bindable_conditions,
)
from likelens.store.embedded.cells import Values
from likelens.store.embedded.database import Connection
from likelens.store.embedded.elements import ElementTable, select_positions
from likelens.store.embedded.indexes import Allowed
from likelens.store.embedded.mirror import Mirror
from likelens.store.embedded.words import Words
from likelens.store.tables.sql import UNINDEXED_SPACE

FILTERING_SECONDS = 0.1
POSITIONS_FOR_ONE_LOOKUP = 1000  # as many can be passed over in the time that SQLite takes to find one
Begun = Mask | Callable[[], Mask]


def columns_for(where: Filter | None) -> set[str]:
    return {condition.field for condition in conditions(where) if not _is_lookup(condition)}


class Filtering:
    def __init__(self, sql: Connection, mirror: Mirror) -> None:
        self._sql, self._columns, self.view = sql, mirror.columns, mirror.view
        self._element_tables = mirror.element_tables
        self._uses: Counter[int] = Counter()
        self._shared: dict[int, Begun] = {}

    @cached_property
    def words(self) -> Words:
        return Words(self._sql, self._sql("SELECT collection FROM spaces WHERE key = ?", self.view.space)[0][0])

    def begin(self, where: Filter | None) -> Callable[[], Allowed]:
        """Read the columns now. The function that this returns does the rest."""
        alive = self.view.alive
        if where is None:
            return lambda: alive
        begun = self._begin(where)
        return lambda: Allowed.of(alive.mask & _finished(begun))

    def begin_some(self, filters: Sequence[Filter | None]) -> list[Callable[[], Allowed]]:
        """For the first few filters, at least one. Commits wait meanwhile, so this stops once it has taken long."""
        # The queries of a batch share one filter, to which each may have added a condition of its own.
        wholes = {id(where): where for where in filters if isinstance(where, AllOf)}.values()
        self._uses = Counter(map(id, [*filters, *(part for where in wholes for part in where.parts)]))
        begun, deadline = [], math.inf
        for where in filters:
            begun.append(self.begin(where))
            if time.monotonic() > (deadline := min(deadline, time.monotonic() + FILTERING_SECONDS)):
                break
        return begun

    def _begin(self, where: Filter) -> Begun:
        if self._uses[id(where)] < 2:
            return self._passing(where)
        if id(where) not in self._shared:
            begun = self._passing(where)
            self._shared[id(where)] = cache(begun) if callable(begun) else begun
        return self._shared[id(where)]

    def begin_facet(self, where: Filter | None, field: str) -> Callable[[], Values]:
        """The field's values, without those of the variants or list elements that fail the user's filter."""
        values, scope = self._columns[field].values(len(self.view.seqs)), get_user_scope(where)
        list_path = scope and find_facet_path(scope, field)
        table = self._element_tables.get_table(list_path) if list_path else None
        if not (scope and table and field in table.columns):
            return lambda: values
        owners = table.copy_owners()
        row_values = table.columns[field].copy_values(owners)
        passing_rows = self._test_rows(AllOf(scope.parts), table, owners)
        return lambda: row_values.override_values(values, _finished(passing_rows))

    def _passing(self, where: Filter) -> Begun:
        match where:
            case SameElement(parts):
                by_element = (self._test_elements(parts, list_path) for list_path in find_list_paths(parts))
                return _combine_masks(np.logical_and, chain(map(self._begin, parts), *by_element))
            case AllOf(parts) | AnyOf(parts):
                return _combine_masks(_get_operator(where), map(self._begin, parts))
            case Not(part):
                return _map_mask(np.logical_not, self._begin(part))
            case Condition() if _is_lookup(where):
                return partial(self._look_up, where)
        return self._columns[where.field].passing(where, len(self.view.seqs))

    def _test_elements(self, parts: Sequence[Filter], list_path: KeyPath) -> Iterator[Begun]:
        """The positions that have an element which passes all `parts`. No mask if the items' own values decide."""
        if not ((table := self._element_tables.get_table(list_path)) and table.columns):
            return
        counts = [sum(each.field in table.columns for each in list_bindable_conditions(part)) for part in parts]
        if sum(counts) > 1:
            tested = AllOf(tuple(compress(parts, counts)))
            owners = table.copy_owners()
            select = partial(select_positions, owners, len(self.view.seqs))
            yield _map_mask(select, self._test_rows(tested, table, owners))

    def _test_rows(self, where: Filter, table: ElementTable, owners: Integers) -> Begun:
        """A mask over the rows of `table`."""
        if is_bindable(where) and isinstance(where, AllOf | AnyOf):
            return _combine_masks(_get_operator(where), (self._test_rows(part, table, owners) for part in where.parts))
        inherited = _map_mask(lambda mask: mask.take(owners), self._begin(where))
        if is_bindable(where) and isinstance(where, Condition) and where.field in table.columns:
            return table.columns[where.field].test_rows(where, _finished(inherited))
        return inherited

    def _look_up(self, condition: Condition) -> Mask:
        if condition.operator == "$contains":
            return self._mask_of(self.words.keys(condition))
        ids = [value for value in condition.operands if isinstance(value, str)]
        rows = self._sql("SELECT key FROM items WHERE collection = ? AND id = ANY(?)", self.words.collection, ids)
        return self._mask_of(np.array(rows, np.int64).ravel())

    def _mask_of(self, keys: Integers) -> Mask:
        view = self.view
        if len(keys) * POSITIONS_FOR_ONE_LOOKUP > len(view.items):
            is_wanted = np.zeros(keys.max() + 2, bool)
            is_wanted[keys] = True
            return is_wanted.take(view.items, mode="clip")
        select = f"SELECT seq FROM vectors WHERE item = ANY(?) AND {UNINDEXED_SPACE} = ?"
        mask = np.zeros(len(view.seqs), bool)
        mask[view.positions([seq for (seq,) in self._sql(select, keys.tolist(), view.space)])] = True
        return mask


def _is_lookup(condition: Condition) -> bool:
    """SQLite's own indexes answer these, which spares a column of a million distinct texts."""
    is_id_list = condition.field == "id" and condition.operator == "$in" and not condition.also
    return condition.operator == "$contains" or is_id_list


def _get_operator(where: AllOf | AnyOf) -> np.ufunc:
    return np.logical_and if isinstance(where, AllOf) else np.logical_or


def _combine_masks(combine: np.ufunc, masks: Iterable[Begun]) -> Begun:
    """Masks that are ready are combined at once, so that only one of them stays in memory."""
    now: list[Begun] = []
    later: list[Begun] = []
    for begun in masks:
        if callable(begun):
            later.append(begun)
        else:
            now = [reduce(combine, map(_finished, now), begun)]
    return (lambda: reduce(combine, map(_finished, now + later))) if later else now[0]


def _map_mask(function: Callable[[Mask], Mask], begun: Begun) -> Begun:
    return (lambda: function(begun())) if callable(begun) else function(begun)


def _finished(begun: Begun) -> Mask:
    return begun() if callable(begun) else begun
