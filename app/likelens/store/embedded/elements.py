"""Columns with a row for each object of a list, such as each variant, on which `SameElement` is evaluated."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from likelens.common.arrays import Integers, Mask, with_room
from likelens.common.field_paths import VARIANTS, Element, KeyPath, Metadata, get_element_values, list_elements
from likelens.filters import NAMES, Condition, list_parent_paths
from likelens.store.embedded.cells import Cells, Values
from likelens.store.embedded.columns import Column

NO_OWNER = -1


class ElementColumn:
    """One field's value in each row. A row without a value of its own inherits its item's."""

    def __init__(self, item_column: Column) -> None:
        self._values = item_column.create_sibling()
        self._has_own_value = np.empty(0, bool)

    def set_values(self, rows: Integers, values: Sequence[Any], inheriting_rows: Integers) -> None:
        self._values.set(rows, values)
        self._has_own_value = with_room(self._has_own_value, int(rows.max(initial=-1)) + 1)
        self._has_own_value[inheriting_rows[inheriting_rows < len(self._has_own_value)]] = False
        self._has_own_value[rows] = True

    def test_rows(self, condition: Condition, inherited: Mask) -> Mask:
        """`inherited` is the result of `condition` for each row's item."""
        has_own_value = self._copy_flags(len(inherited))
        return (has_own_value & self._values.passing(condition, len(inherited))) | (~has_own_value & inherited)

    def copy_values(self, owners: Integers) -> ElementValues:
        return ElementValues(
            self._values.values(len(owners)), np.where(self._copy_flags(len(owners)), owners, NO_OWNER)
        )

    def _copy_flags(self, row_count: int) -> Mask:
        return np.pad(self._has_own_value[:row_count], (0, max(0, row_count - len(self._has_own_value))))


@dataclass(frozen=True)
class ElementValues:
    """A copy of an `ElementColumn` at one commit."""

    values: Values
    owners: Integers  # each row's position, or NO_OWNER if the row has no value of its own

    def override_values(self, item_values: Values, passing_rows: Mask) -> Values:
        """Replace the values of each position that has rows by those of its `passing_rows`."""
        is_replaced = _mark_positions(self.owners, len(item_values.cells.codes))
        is_counted = passing_rows & (self.owners != NO_OWNER)
        kept = np.flatnonzero(~is_replaced[item_values.owners])
        rows, row_elements = np.flatnonzero(is_counted), np.flatnonzero(is_counted[self.values.owners])
        elements = [(item_values.elements, kept), (self.values.cells, rows), (self.values.elements, row_elements)]
        owners = [item_values.owners[kept], self.owners[rows], self.owners[self.values.owners[row_elements]]]
        return Values(item_values.cells.clear_positions(is_replaced), Cells.gather(elements), np.concatenate(owners))


class ElementTable:
    """The objects at one key path. An item with fewer than two has no rows, as its own values give the same result."""

    def __init__(self, list_path: KeyPath) -> None:
        self.columns: dict[str, ElementColumn] = {}  # only of the fields for which some row has a value of its own
        self._list_path = list_path
        self._owners = np.empty(0, np.int64)
        self._spans: dict[int, range] = {}  # the rows that are reserved for each position
        self._row_count = 0

    def copy_owners(self) -> Integers:
        """Each row's position."""
        return self._owners[: self._row_count].copy()

    def fill_rows(self, item_columns: Mapping[str, Column], positions: Integers, documents: Sequence[Metadata]) -> None:
        """Filling a document again changes no row's owner, so searches may run while another column loads."""
        if not self._spans and not any(self._list_path[0] in document for document in documents):
            return
        entries: list[tuple[range, Metadata, list[Element]]] = []
        for position, document in zip(positions.tolist(), documents, strict=True):
            elements = list_elements(document, self._list_path) if self._list_path[0] in document else []
            if rows := self._allocate_rows(position, len(elements) if len(elements) > 1 else 0):
                entries.append((rows, document, elements))
        for field, item_column in item_columns.items() if entries else ():
            if field not in NAMES:
                self._fill_column(field, item_column, entries)

    def _fill_column(
        self, field: str, item_column: Column, entries: Iterable[tuple[range, Metadata, list[Element]]]
    ) -> None:
        own_rows: list[int] = []
        inheriting_rows: list[int] = []
        values: list[Any] = []
        for rows, document, elements in entries:
            element_values = get_element_values(field, document, self._list_path, elements)
            (own_rows if element_values else inheriting_rows).extend(rows)
            values += element_values or ()
        if values and field not in self.columns:
            self.columns[field] = ElementColumn(item_column)
        if column := self.columns.get(field):
            column.set_values(np.array(own_rows, np.int64), values, np.array(inheriting_rows, np.int64))

    def _allocate_rows(self, position: int, row_count: int) -> range:
        span = self._spans.get(position, range(0))
        if not (span or row_count):
            return span
        if len(span) < row_count:
            self._owners[span.start : span.stop] = NO_OWNER
            span = self._spans[position] = range(self._row_count, self._row_count + row_count)
            self._owners, self._row_count = with_room(self._owners, span.stop), span.stop
        self._owners[span.start : span.start + row_count] = position
        self._owners[span.start + row_count : span.stop] = NO_OWNER
        return span[:row_count]


class ElementTables:
    """A mirror's tables: one for `variants`, and one for each parent path of its columns' fields."""

    def __init__(self) -> None:
        self._tables: dict[KeyPath, ElementTable] = {}

    def get_table(self, list_path: KeyPath) -> ElementTable | None:
        return self._tables.get(list_path)

    def find_outdated_fields(self, loaded_fields: Iterable[str], new_fields: Iterable[str]) -> list[str]:
        """The loaded fields that may have values in a table which `new_fields` add, and so must be loaded again."""
        roots = {path[0] for field in new_fields for path in list_parent_paths(field) if path not in self._tables}
        return [field for field in loaded_fields if any(path[0] in roots for path in list_parent_paths(field))]

    def retain_fields(self, loaded_fields: Collection[str], new_fields: Iterable[str]) -> None:
        """Keep the columns of `loaded_fields` only, and add the tables of `new_fields`."""
        paths = {(VARIANTS,)}.union(*map(list_parent_paths, [*loaded_fields, *new_fields]))
        self._tables = {path: self._tables.get(path) or ElementTable(path) for path in paths}
        for table in self._tables.values():
            table.columns = {field: column for field, column in table.columns.items() if field in loaded_fields}

    def fill_rows(self, item_columns: Mapping[str, Column], positions: Integers, documents: Sequence[Metadata]) -> None:
        for table in self._tables.values():
            table.fill_rows(item_columns, positions, documents)


def select_positions(owners: Integers, size: int, passing_rows: Mask) -> Mask:
    """The positions that have a passing row, or no rows."""
    return _mark_positions(owners[passing_rows], size) | ~_mark_positions(owners, size)


def _mark_positions(owners: Integers, size: int) -> Mask:
    mask = np.zeros(size + 1, bool)  # NO_OWNER marks the extra element
    mask[owners] = True
    return mask[:size]
