"""A copy of a column's values at one commit, by which results are grouped and counted."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Mask
from likelens.filters import Scalar
from likelens.store.records import Count

ABSENT, UNCODED, FIRST_CODE = 0, 1, 2
# A number's identity is its bits. No number has the bits of a NaN, which leaves room for codes and for positions.
CODED, ALONE = 0x7FF1 << 48, 0x7FF2 << 48


@dataclass(frozen=True)
class Cells:
    codes: NDArray[np.int32]
    numbers: NDArray[np.float64] | None  # None if no cell has ever held one
    coded: Sequence[Scalar]  # the value of each code from FIRST_CODE on
    items: Integers | None = None  # by position, where an item has several

    @classmethod
    def by_item(cls, groups: Cells | None, items: Integers) -> Cells:
        """Groups in which the positions of one item also belong together."""
        return replace(groups or cls(np.broadcast_to(np.int32(ABSENT), len(items)), None, ()), items=items)

    @classmethod
    def gather(cls, sources: Sequence[tuple[Cells, Integers]]) -> Cells:
        """The cells at the given indices of each source, in order. The sources must share their codes."""
        codes = np.concatenate([cells.codes[indices] for cells, indices in sources])
        if all(cells.numbers is None for cells, _ in sources):
            return cls(codes, None, sources[0][0].coded)
        numbers = [
            np.full(len(indices), np.nan) if cells.numbers is None else cells.numbers[indices]
            for cells, indices in sources
        ]
        return cls(codes, np.concatenate(numbers), sources[0][0].coded)

    def clear_positions(self, mask: Mask) -> Cells:
        numbers = None if self.numbers is None else np.where(mask, np.nan, self.numbers)
        return replace(self, codes=np.where(mask, np.int32(ABSENT), self.codes), numbers=numbers)

    def identities(self, positions: Integers) -> Integers:
        """Equal for equal values. A position that holds no single value is like its own item's alone."""
        codes = self.codes[positions].astype(np.int64)
        owners = positions if self.items is None else self.items[positions]
        found = np.where(codes >= FIRST_CODE, CODED + codes, ALONE + owners)
        if self.numbers is None:
            return found
        numbers = self.numbers[positions] + 0.0  # which makes -0.0 equal 0.0
        return np.where(np.isnan(numbers), found, numbers.view(np.int64))

    def numbered(self, positions: Integers) -> Integers:
        """Like `identities`, but below 2**32, and comparable only within one call."""
        if self.numbers is not None:
            return np.unique(self.identities(positions), return_inverse=True)[1]
        codes = self.codes.take(positions).astype(np.int64)
        alone = np.flatnonzero(codes < FIRST_CODE)
        codes[alone] = FIRST_CODE + len(self.coded) + positions[alone]
        return codes

    def count_distinct(self, positions: Integers) -> int:
        return int(np.count_nonzero(np.bincount(self.numbered(positions))))

    def like(self, positions: Integers) -> Mask:
        """The positions that share a value with one of these."""
        seen = np.unique(self.codes[positions])
        mask = np.isin(self.codes, seen[seen >= FIRST_CODE])
        if self.items is not None:
            mask |= np.isin(self.items, self.items[positions])
        return mask if self.numbers is None else mask | np.isin(self.numbers, self.numbers[positions])


@dataclass(frozen=True)
class Values:
    """Single values, and the elements of lists with the position that each belongs to."""

    cells: Cells
    elements: Cells
    owners: Integers

    def most_common(self, allowed: Mask, positions: Integers, groups: Cells | None, limit: int) -> list[Count]:
        """Count each value among the allowed positions, once for each position or for each group."""
        elements = np.flatnonzero(allowed[self.owners])
        distinct, values = self._numbered(positions, elements)
        if groups or len(elements):
            owners = np.concatenate([positions, self.owners[elements]]) if len(elements) else positions
            pairs = np.sort(values << 32 | (groups.numbered(owners) if groups else owners))
            values = pairs[np.append(True, pairs[1:] != pairs[:-1])[: len(pairs)]] >> 32
        counts = np.bincount(values)
        used = np.flatnonzero(counts)
        values = CODED + used if distinct is None else distinct[used]
        is_value = (values < CODED) | (values >= CODED + FIRST_CODE)
        values, counts = values[is_value], counts[used][is_value]
        if len(counts) > limit:
            reaches = counts >= np.partition(counts, -limit)[-limit]
            values, counts = values[reaches], counts[reaches]
        decoded = map(self._value, values.tolist(), values.view(np.float64).tolist(), strict=True)
        return heapq.nsmallest(limit, map(Count, decoded, counts.tolist(), strict=True), key=Count.order)

    def _numbered(self, positions: Integers, elements: Integers) -> tuple[Integers | None, Integers]:
        """The distinct identities, and each value's place among them. Codes need neither a list nor sorting."""
        if self.cells.numbers is None and self.elements.numbers is None:
            return None, np.concatenate(
                [self.cells.codes.take(positions), self.elements.codes[elements]], dtype=np.int64
            )
        identities = np.concatenate([self.cells.identities(positions), self.elements.identities(elements)])
        return np.unique(np.where(identities < ALONE, identities, CODED + ABSENT), return_inverse=True)

    def _value(self, identity: int, number: float) -> Scalar:
        if identity >= CODED:
            return self.cells.coded[identity - CODED - FIRST_CODE]
        return int(number) if number.is_integer() else number
