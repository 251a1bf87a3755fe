"""Decides from the pixels whether one picture is a copy of another."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from PIL import Image

from likelens.common.arrays import Pixels
from likelens.images.matching.alignment import Overlap, align
from likelens.images.matching.close_up import CloseUp
from likelens.images.matching.lettering import is_document
from likelens.images.matching.residual import read_residual
from likelens.images.matching.sketches import LEAST_FIT, opened, placement, sketch
from likelens.images.matching.variants import are_product_variants

SHRUNK = 0.8  # of the pixels


@dataclass
class Specimen:
    content: str
    copy: bytes
    taken: str | None

    @cached_property
    def sketch(self) -> Pixels:
        return sketch(self.copy)

    @cached_property
    def grey(self) -> Image.Image:
        return opened(self.copy, "L")

    @cached_property
    def rgb(self) -> Image.Image:
        return opened(self.copy, "RGB")

    @cached_property
    def is_document(self) -> bool:
        return is_document(self.grey)


class Verdict(NamedTuple):
    same_scene: bool = False
    is_copy: bool = False
    interchangeable: bool = False  # the same frame and no mark, so a copy of one is a copy of the other
    marked: str | None = None  # the content that has a watermark


def compare(first: Specimen, second: Specimen) -> Verdict:
    """The order does not matter."""
    if first.copy == second.copy:
        return Verdict(same_scene=True, is_copy=True, interchangeable=True)
    guess, whole, part = max(
        ((placement(whole.sketch, part.sketch), whole, part) for whole, part in ((first, second), (second, first))),
        key=lambda choice: (choice[0].fit, choice[1].content),
    )
    overlap = align(whole.grey, part.grey, guess) if guess.fit >= LEAST_FIT else None
    if overlap is None:
        return Verdict()
    if first.taken and second.taken and first.taken != second.taken:
        return Verdict(same_scene=True)  # on a tripod, the clock may be all that tells two shots apart
    residual = read_residual(overlap)
    if residual.is_copy and not _says_the_same(overlap, _are_documents(first, second)):
        return Verdict(same_scene=True)
    if residual.is_copy:
        whole_rgb = whole.rgb if guess.turn is None else whole.rgb.transpose(guess.turn)
        if are_product_variants(overlap, whole_rgb, part.rgb):
            return Verdict(same_scene=True)
    return Verdict(
        same_scene=True,
        is_copy=residual.is_copy,
        interchangeable=residual.is_clean and overlap.is_same_frame,
        marked=residual.marked and {"whole": whole, "part": part}[residual.marked].content,
    )


def _are_documents(first: Specimen, second: Specimen) -> bool:
    """Both must look like documents, since a caption can make a photo do so. A shrunk, blurred copy is excused."""
    small, large = sorted((first, second), key=lambda each: (math.prod(each.grey.size), each.content))
    return large.is_document and (small.is_document or math.prod(small.grey.size) < SHRUNK * math.prod(large.grey.size))


def _says_the_same(overlap: Overlap, are_documents: bool) -> bool:
    """On a document, what looks like a mark may be an entry, and what a crop took may be all that sets it apart."""
    if not are_documents:
        return not CloseUp.of(overlap).has_other_characters()
    # Most pairs on one template already differ on the alignment's grid, which is far quicker to read.
    at_a_glance = CloseUp(overlap.whole, overlap.part)
    return overlap.is_same_frame and at_a_glance.reads_the_same() and CloseUp.of(overlap).reads_the_same()
