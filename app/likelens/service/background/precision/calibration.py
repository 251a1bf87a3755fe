"""Finds a build of lower precision that is faster than float, and true to it on the collection's own images."""

import logging
import random
from functools import partial

import numpy as np

from likelens.common.arrays import Pixels
from likelens.encoding.processor import HALF
from likelens.encoding.proofs import Proof
from likelens.encoding.rule import CLOSE_CALL, cosines_of, passes
from likelens.encoding.timing import is_slower
from likelens.service.background.jobs import Run
from likelens.service.embedding.stored import StoredImages, distinct
from likelens.store.records import Space
from likelens.store.tables.catalog import FIRST_CALIBRATION_AT

log = logging.getLogger(__name__)
CALIBRATION_IMAGES, CHECK_IMAGES = 16, 32  # of the newest images, and as many again of the whole collection
MOST_BORROWED = 3  # builds of other collections that are tried


def can_calibrate(images: StoredImages) -> bool:
    return (
        images.embedder.encoders.may_reduce
        and not images.embedder.builds.is_settled(images.space)  # a build that falls short here serves other machines
        and images.space.count >= images.space.calibrate_at
        and len(images.newest(FIRST_CALIBRATION_AT)) == FIRST_CALIBRATION_AT
    )


def calibrate(images: StoredImages, run: Run) -> None:
    space, build = images.space, None
    if groups := _samples(images):
        examination = _Examination(images, [group[CALIBRATION_IMAGES:] for group in groups])
        examples = np.concatenate([group[:CALIBRATION_IMAGES] for group in groups])
        build = _borrowed(images, examination) or _made(images, examination, examples, run)
    retry_at = space.calibrate_at if build else space.count * (4 if groups else 2)
    images.tables.catalog.set_precision(space, build, retry_at, space.setbacks)


class _Examination:
    def __init__(self, images: StoredImages, groups: list[Pixels]) -> None:
        self._encoders, self._builds = images.embedder.encoders, images.embedder.builds
        self._space, self._groups = images.space, groups
        self._references = [
            self._encoders.submit_validation_batch(self._space, self._builds.float, pixels) for pixels in groups
        ]

    def passes(self, build: str, owner: Space, margin: float = 0) -> bool:
        """`owner` is the space whose build it is."""
        cosines = [
            cosines_of(self._encoders.submit_validation_batch(owner, build, pixels).result(), reference.result())
            for pixels, reference in zip(self._groups, self._references, strict=True)
        ]
        passed = all(passes(group - margin) for group in cosines)
        log.info(
            "%s of %s: mean cosine %.4f, lowest %.4f; %s",
            *(build, self._space.name, np.mean(cosines), np.min(cosines), "passed" if passed else "turned down"),
        )
        if passed:
            self._builds.record(self._space, build, Proof.of(np.concatenate(cosines)), lasting=True)
        return passed


def _borrowed(images: StoredImages, examination: _Examination) -> tuple[str, bytes] | None:
    """Another collection's build saves its memory and the time to calibrate. It must pass with room to spare."""
    space, builds = images.space, images.embedder.builds
    if space.is_trained or space.setbacks:
        return None
    others = (other for collection in images.tables.catalog.all() for other in collection.spaces)
    lenders = {
        other.build: other
        for other in others
        if other.model == space.model and not other.is_trained and other.build != HALF
        if builds.is_settled(other) and builds.proven(other)
    }
    for build, lender in list(lenders.items())[-MOST_BORROWED:]:
        assert build
        if examination.passes(build, lender, margin=CLOSE_CALL):
            archive = images.tables.blobs.find(lender.key, build)
            return (build, archive) if archive else None
    return None


def _made(images: StoredImages, examination: _Examination, examples: Pixels, run: Run) -> tuple[str, bytes] | None:
    """The fastest build that passes."""
    space, encoders = images.space, images.embedder.encoders
    encoder, best, best_runner = encoders.of(space), None, encoders.runner(space, images.embedder.builds.float)
    for ladder in encoder.reductions(examples, run.watch):
        for reduce in ladder:
            # An ingest would otherwise hold this up, and stay in float the longer for it.
            with encoders.scheduler.reserve_stream():
                build, archive = reduce()
                runner = encoder.image_runner(build, partial(bytes, archive))
                if is_slower(runner, best_runner, examples[0]):
                    log.info("%s of %s gains no speed on this processor; turned down", build, space.name)
                    break
            if examination.passes(build, space):
                best, best_runner = (build, archive), runner
                break
    return best


def _samples(images: StoredImages) -> list[Pixels]:
    """One group of new images and one of random ones. Each must pass, so a new kind of image is not hidden."""
    size = CALIBRATION_IMAGES + CHECK_IMAGES
    newest = images.newest(FIRST_CALIBRATION_AT)
    older = images.sample(size)
    random.Random(images.space.count).shuffle(newest)
    first = distinct(newest)[:size]
    taken = {slot.content for slot in first}
    second = distinct(slot for slot in older + newest if slot.content not in taken)[:size]
    groups = [images.pixels(slots)[1] for slots in (first, second)]
    return groups if all(len(group) == size for group in groups) else []
