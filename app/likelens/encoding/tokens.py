"""A tower's tokens, which tell of the parts of a picture. They come from the same pass as its vector."""

import json
import math
from pathlib import Path

import numpy as np

from likelens.common.arrays import Vectors
from likelens.encoding.compiled import Graph
from likelens.encoding.processor import cpu_float
from likelens.encoding.runners import OpenVinoRunner
from likelens.images.parts.segments import pooled


class TokenReader:
    def __init__(self, folder: Path, dimension: int) -> None:
        self._shape, self._dimension = json.loads((folder / "grid.json").read_text()), dimension
        self.head = OpenVinoRunner(Graph.open(folder), 1, cpu_float())

    def split(self, output: Vectors) -> tuple[Vectors, Vectors]:
        """What a runner with tokens gave for one picture: its vector, and its tokens as down x across x width."""
        output = output / np.linalg.norm(output[: self._dimension])  # a runner scales them all together
        return output[: self._dimension].copy(), output[-math.prod(self._shape) :].reshape(self._shape)

    def vectors(self, tokens: Vectors, members: Vectors, alone: bool) -> Vectors:
        """One for each segment, in the space of whole pictures."""
        return self.head.run(pooled(tokens, members), alone)
