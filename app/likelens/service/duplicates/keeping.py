"""Which of a group to keep, and why."""

from collections.abc import Sequence
from typing import NamedTuple

from likelens.store.tables.duplicates import Original

MORE_PIXELS = "It has more pixels than the next: {keep.width} × {keep.height} against {next.width} × {next.height}."
# In the order of `Member.merits`.
REASONS = (
    "It has an image, and the next was sent as a vector.",
    "It has no watermark, and the next seems to have one.",
    "It is in colour, and the next is grey.",
    MORE_PIXELS,
    "It still has its date taken, and the next has none.",
    "It is in the format {keep.format}, from which the next, in {next.format}, is likely to have been made.",
    "It is as large as the next and less compressed: {keep.file_bytes:,} bytes against {next.file_bytes:,}.",
)
# Phones shoot HEIF, and little is converted to it. The lossless formats follow, and then those made for the web.
ORIGINALS_FIRST = ("HEIF", "TIFF", "PNG", "BMP", "JPEG", "JXL", "AVIF", "WEBP")
NO_DIFFERENCE = "Nothing sets it apart from the next, and it was indexed first."
ENLARGED = "The {next.width} × {next.height} file has no more detail, so it seems to be an enlargement."
PLAIN_NAME = "The files are the same, and its name is not that of a copy."
SAME_BYTES = "The files are the same, and it was indexed first."


class Member(NamedTuple):
    original: Original
    marked: bool = False
    grey: bool = False
    enlarged_from: int = 0  # the pixels of the copy that holds all its detail

    @property
    def merits(self) -> tuple[int, ...]:
        file = self.original
        return (
            file.has_image,
            not self.marked,
            not self.grey,
            self.enlarged_from - 1 if self.enlarged_from else file.pixels,
            bool(file.taken),
            -(*ORIGINALS_FIRST, file.format).index(file.format),
            file.file_bytes,
        )


def reason_to_keep(members: Sequence[Member], by_name: bool) -> str:
    """`members` has the best first."""
    if len(members) == 1:
        return NO_DIFFERENCE if not members[0].original.has_image else PLAIN_NAME if by_name else SAME_BYTES
    keep, runner_up = members[:2]
    for reason, ours, theirs in zip(REASONS, keep.merits, runner_up.merits, strict=True):
        if ours > theirs:
            is_blown_up = reason is MORE_PIXELS and runner_up.enlarged_from
            return (ENLARGED if is_blown_up else reason).format(keep=keep.original, next=runner_up.original)
    return NO_DIFFERENCE
