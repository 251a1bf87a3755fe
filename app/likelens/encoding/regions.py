"""A picture's regions, which cost no further pass through the tower."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Vectors, unit
from likelens.encoding.runners import Runner
from likelens.encoding.tokens import TokenReader
from likelens.images.geometry import WHOLE
from likelens.images.parts.segments import REGIONS, Tree, boxes_of

PULL = 0.04  # just enough to keep most regions in one piece
CONTEXT = 0.5  # the weight of the whole picture in each region's vector


@dataclass(frozen=True)
class RegionRunner:
    """Gives each picture a row for the whole and one for each region. A row is a vector and then a box."""

    tower: Runner
    reader: TokenReader

    @property
    def batch_size(self) -> int:
        return self.tower.batch_size

    def run(self, batch: NDArray[Any], alone: bool) -> Vectors:
        return np.stack([self._rows(*self.reader.split(output), alone) for output in self.tower.run(batch, alone)])

    def _rows(self, whole: Vectors, tokens: Vectors, alone: bool) -> Vectors:
        tree = Tree.of(tokens, PULL)
        members = tree.cut(REGIONS)
        vectors = unit(self.reader.vectors(tokens, members, alone) + CONTEXT * whole)
        return np.block([[whole, np.array(WHOLE)], [vectors, boxes_of(members, tree.shape)]]).astype(np.float32)
