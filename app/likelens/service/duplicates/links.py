"""Pairs of positions, in two arrays, since a large collection has millions."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from likelens.common.arrays import Integers


class Links:
    """Each link goes both ways."""

    def __init__(self, pairs: Integers, size: int) -> None:
        first, second = pairs.reshape(-1, 2).T
        codes = np.sort(np.concatenate([first * size + second, second * size + first]))
        codes = codes[np.diff(codes, prepend=-1) > 0]
        self._starts, self._others = np.searchsorted(codes, size * np.arange(size + 1)), codes % size

    @classmethod
    def to_neighbours(cls, neighbours: Integers, also: Sequence[tuple[int, int]] = ()) -> Self:
        """From a row of neighbours for each position, where -1 is none."""
        pairs = np.column_stack([np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]])
        return cls(np.concatenate([pairs, np.array(also, np.int64).reshape(-1, 2)]), len(neighbours))

    def of(self, position: int) -> list[int]:
        return list(self._others[self._starts[position] : self._starts[position + 1]].tolist())

    def linked(self) -> list[int]:
        return list(np.flatnonzero(np.diff(self._starts)).tolist())
