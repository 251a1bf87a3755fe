"""Boxes that may each hold one thing, and the choice among them once the catalogue has had its say.

A likeness is a cosine on a scale that all models share: 0 is a plain match, and 1 is a copy.
"""

from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from likelens.common.arrays import Integers, Vectors
from likelens.images.geometry import WHOLE, Crop
from likelens.images.parts.outlines import Edges
from likelens.images.parts.overlaps import areas, best_apart, over_smaller, over_union, shared_areas
from likelens.images.parts.segments import Boxes, Tree, boxes_of

MOST_TILES = 5
PULL = 0.11
FEWEST_TOKENS = 3
SAME_BOX, SIMILAR_BOX, SAME_THING = 0.7, 0.5, 0.35  # overlaps
CHANCE_EDGE, CLEAR_EDGE = 0.44, 0.54  # the strengths that lines in a photo seldom pass, and that most outlines reach
PROPOSALS, CROPS = 48, 15
# Each weight is against a box's likeness to the catalogue: that of its tokens before its crop, and the crop's after.
FILL_WEIGHT, DISTINCT_WEIGHT = 0.6, 0.4
OUTLINE_BEFORE, OUTLINE_AFTER = 0.8, 0.2
SIZE_WEIGHT = 0.125  # for each factor of e in area, since a part of a thing matches nearly as well as all of it
# The likenesses from which crops show one thing.
ONE_THING = 0.5  # for two that touch
ONE_SUBJECT = 0.17  # for the whole picture and its best thing
TOUCH = 0.03


def tiles(size: tuple[int, int]) -> list[Crop]:
    """Nearly square parts of a long picture, in order."""
    count = min(MOST_TILES, int(max(size) / min(size) / 1.5 + 0.6))
    spans = [(each / count, (each + 1) / count) for each in range(count)]
    return [(start, 0, end, 1) if size[0] > size[1] else (0, start, 1, end) for start, end in spans]


class Proposals(NamedTuple):
    boxes: Boxes
    outlines: Vectors  # 1 if edges enclose the box, and less than 0 if one splits it
    promise: Vectors

    @classmethod
    def of(cls, image: Image.Image, tokens: Vectors) -> Self:
        """The first is the whole picture. A segment's box moves onto edges only if they make a clear outline."""
        tree, edges = Tree.of(tokens, PULL, smooth=True), Edges(image)
        large = np.flatnonzero(tree.members.sum(1) >= FEWEST_TOKENS)[:-1]
        rough = boxes_of(tree.members[large], tree.shape)
        fill = (tree.members[large].mean(1) / areas(rough)).clip(max=1)
        distinct = np.log((tree.ended[large] + 1e-6) / (tree.born[large] + 1e-6))
        snapped = edges.snapped(rough)
        is_outlined = edges.strengths(snapped)[0] > (CHANCE_EDGE + CLEAR_EDGE) / 2
        boxes = np.vstack([WHOLE, np.where(is_outlined[:, None], snapped, rough)]).astype(np.float32)
        around, through = ((each - CHANCE_EDGE).clip(0) / (CLEAR_EDGE - CHANCE_EDGE) for each in edges.strengths(boxes))
        outlines = around.clip(max=1) - 2 * through.clip(max=1)
        promise = np.append(np.inf, FILL_WEIGHT * fill + DISTINCT_WEIGHT * distinct) + OUTLINE_BEFORE * outlines
        return cls(boxes, outlines, promise)._only(best_apart(promise, over_union(boxes) > SAME_BOX)[:PROPOSALS])

    def worth_a_crop(self, likeness: Vectors) -> Self:
        """The whole picture stays first."""
        clashes = over_union(self.boxes) > SIMILAR_BOX
        clashes[:, 0] = False
        return self._only(best_apart(likeness + self.promise, clashes)[: 1 + CROPS])

    def things(self, likeness: Vectors, least: float, alike: Vectors) -> Integers:
        """One box for each thing, the best first. `alike` has the crops' likenesses to each other."""
        places = np.flatnonzero(likeness >= least)
        merits = likeness + OUTLINE_AFTER * self.outlines + SIZE_WEIGHT * np.log(areas(self.boxes))
        touch = shared_areas(self.boxes + TOUCH * np.array([-1, -1, 1, 1], np.float32)) > 0
        clashes = (over_smaller(self.boxes) > SAME_THING) | (touch & (alike > ONE_THING))
        kept = places[best_apart(merits[places], clashes[np.ix_(places, places)])]
        # A photo of one product often has others on the shelf behind it.
        is_of_one = likeness[0] >= least and self.outlines[0] >= 0 and alike[0, kept[0]] > ONE_SUBJECT
        return places[:1] if is_of_one else kept

    def _only(self, places: Integers) -> Self:
        return type(self)(*(each[places] for each in self))
