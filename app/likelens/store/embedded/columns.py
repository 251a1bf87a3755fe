"""Field values as arrays, so that a filter over a million items takes about a millisecond."""

import operator
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from likelens.common.arrays import Integers, Mask, with_room
from likelens.common.times import TimeOperands, get_date, list_nearby_dates
from likelens.filters import INCLUSIVE, Condition, Scalar
from likelens.store.embedded.cells import ABSENT, FIRST_CODE, UNCODED, Cells, Values

EXACT_IN_FLOAT = 2**53
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
    "$prefix": str.startswith,
}
REMEMBERED_TESTS = 32


def _fits_float(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < EXACT_IN_FLOAT


def _compare_values(condition: Condition, values: Sequence[Scalar]) -> Mask:
    if condition.operator == "$in":  # equal values are looked up by their codes instead
        return np.zeros(len(values), bool)
    [operand] = condition.operands
    compare, kinds = COMPARISONS[condition.operator], (str,) if isinstance(operand, str) else (int, float)
    return np.array([type(value) in kinds and compare(value, operand) for value in values], bool)


def _compare_times(condition: Condition, times: Sequence[str]) -> list[bool]:
    def compare(time: datetime, operands: Collection[datetime]) -> bool:
        if condition.operator == "$in":
            return time in operands
        return any(COMPARISONS[condition.operator](time, operand) for operand in operands)

    time_operands = TimeOperands.parse(condition.times)
    return [time_operands.test_time(time, compare) for time in times]


class _Arrays:
    """Numbers in one array; texts, booleans and huge numbers as codes in another."""

    def __init__(self) -> None:
        self.numbers, self.codes = np.empty(0), np.empty(0, np.int32)
        self.has_numbers = False

    def reserve(self, length: int) -> None:
        self.numbers = with_room(self.numbers, length, np.nan)
        self.codes = with_room(self.codes, length, ABSENT)

    def copy(self, length: int, coded: Sequence[Scalar]) -> Cells:
        missing = (0, max(0, length - len(self.codes)))
        numbers = np.pad(self.numbers[:length], missing, constant_values=np.nan) if self.has_numbers else None
        return Cells(np.pad(self.codes[:length], missing, constant_values=ABSENT), numbers, coded)


class Column:
    """One field's value at each position of a mirror. The elements of lists lie in a second set of cells."""

    def __init__(self) -> None:
        self._cells = _Arrays()  # it stays empty for a field that no item has
        self._elements = _Arrays()
        self._owners = np.empty(0, np.int64)  # each element's position
        self._spans: dict[int, slice] = {}  # each list's elements
        self._element_count = 0
        self._code_of: dict[Scalar, int] = {}
        self._coded: list[Scalar] = []
        self._times_on: dict[str, list[int]] = {}  # by date, the codes of its times
        self._tested: dict[Condition, Mask] = {}

    @property
    def is_empty(self) -> bool:
        return not len(self._cells.codes)

    def create_sibling(self) -> Column:
        """An empty column in which equal values have the same codes as in this one."""
        sibling = Column()
        sibling._code_of, sibling._coded = self._code_of, self._coded
        sibling._times_on, sibling._tested = self._times_on, self._tested
        return sibling

    def set(self, positions: Integers, values: Sequence[Any]) -> None:
        self._cells.reserve(int(positions.max(initial=-1)) + 1)
        self._fill(self._cells, positions, values)
        if self._spans or list in map(type, values):
            for position, value in zip(positions.tolist(), values, strict=True):
                self._set_elements(position, value if isinstance(value, list) else [])

    def cells(self, size: int) -> Cells:
        return self._cells.copy(size, self._coded)

    def values(self, size: int) -> Values:
        count = self._element_count
        return Values(self.cells(size), self._elements.copy(count, self._coded), self._owners[:count])

    def passing(self, condition: Condition, size: int) -> Mask:
        if size > (filled := len(self._cells.codes)):
            return np.concatenate([self.passing(condition, filled), np.zeros(size - filled, bool)])
        if condition.operator == "$exists":
            return np.not_equal(self._cells.codes[:size], ABSENT)
        mask = self._test(condition, self._cells, size)
        if self._spans:
            mask[self._owners[: self._element_count][self._test(condition, self._elements, self._element_count)]] = True
        return mask

    def _set_elements(self, position: int, elements: list[Any]) -> None:
        span = self._spans.pop(position, slice(0, 0))
        self._elements.numbers[span], self._elements.codes[span] = np.nan, ABSENT
        if not elements:
            return
        if span.stop - span.start < len(elements):
            span = slice(self._element_count, self._element_count + len(elements))
            self._element_count = span.stop
            self._elements.reserve(span.stop)
            self._owners = with_room(self._owners, span.stop)
            self._owners[span] = position
        self._spans[position] = span
        self._fill(self._elements, slice(span.start, span.start + len(elements)), elements)

    def _fill(self, cells: _Arrays, where: Integers | slice, values: Sequence[Any]) -> None:
        cells.numbers[where] = [value if _fits_float(value) else np.nan for value in values]
        cells.codes[where] = [self._code(value) for value in values]
        cells.has_numbers = cells.has_numbers or any(map(_fits_float, values))

    def _code(self, value: Any) -> int:
        if value is None:
            return ABSENT
        if isinstance(value, list | dict) or _fits_float(value):
            return UNCODED
        code = self._code_of.setdefault(value, FIRST_CODE + len(self._coded))
        if code == FIRST_CODE + len(self._coded):
            self._coded.append(value)
            if date := get_date(value):
                self._times_on.setdefault(date, []).append(code)
        return code

    def _test(self, condition: Condition, cells: _Arrays, size: int) -> Mask:
        mask = self._compare(condition, cells, size)
        for other in condition.also:
            mask &= self._compare(other, cells, size)
        return mask

    def _compare(self, condition: Condition, cells: _Arrays, size: int) -> Mask:
        numbers, codes = cells.numbers[:size], cells.codes[:size]
        mask = np.zeros(size, bool)
        if condition.operator == "$in":
            floats = [value for value in condition.operands if _fits_float(value)]
            coded = self._same_day(condition) + [
                self._code_of[value]
                for value in condition.operands
                if not _fits_float(value) and value in self._code_of
            ]
            for array, wanted in ((numbers, floats), (codes, coded)):
                if wanted:
                    mask |= array == wanted[0] if len(wanted) == 1 else np.isin(array, wanted)
            if condition.times:
                mask |= self._passing_codes(Condition(condition.field, "$in", times=condition.times)).take(codes)
            return mask
        [operand] = condition.operands
        if not isinstance(operand, str):
            mask |= COMPARISONS[condition.operator](numbers, max(-EXACT_IN_FLOAT, min(operand, EXACT_IN_FLOAT)))
        if (table := self._passing_codes(condition)).any():
            mask |= table.take(codes)
        return mask

    def _same_day(self, condition: Condition) -> list[int]:
        """The codes of the dates and times that equal an operand, although their text differs."""
        times = [code for date in set(condition.times_on) for code in self._times_on.get(date, ())]
        return times + [self._code_of[date] for date in condition.dates if date in self._code_of]

    def _passing_codes(self, condition: Condition) -> Mask:
        """Each distinct value is compared once; a repeated condition compares only those that are new."""
        table = self._tested.get(condition, np.zeros(FIRST_CODE, bool))
        first_new_code = len(table)
        if new := self._coded[first_new_code - FIRST_CODE :]:
            table = np.concatenate([table, _compare_values(condition, new)])
            table[self._same_day(condition)] = condition.operator in INCLUSIVE
            nearby = (code for date in list_nearby_dates(condition.times) for code in self._times_on.get(date, ()))
            codes = [code for code in nearby if code >= first_new_code]
            table[codes] = _compare_times(condition, [str(self._coded[code - FIRST_CODE]) for code in codes])
            if len(self._tested) >= REMEMBERED_TESTS:
                self._tested.clear()
            self._tested[condition] = table
        return table
