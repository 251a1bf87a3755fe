"""Checks a sample of what a build of lower precision has stored.

Vectors that fall short are made again in float. The build is withdrawn only if it falls short on a machine that
proved it, since otherwise the fault may be the machine's.
"""

import logging
import random
import time
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Vectors
from likelens.encoding.rule import CLOSE_CALL, LEAST_COSINE, LEAST_MEAN_COSINE, cosines_of, passes
from likelens.service.background.jobs import Run
from likelens.service.embedding.stored import StoredImages
from likelens.store.records import Slot
from likelens.store.tables.catalog import FIRST_CALIBRATION_AT

log = logging.getLogger(__name__)
WINDOW, IMAGES = 1024, 16
MOST_WRITES = 8 * WINDOW  # a check is due after this many vectors have been written to any space
PAUSE_SECONDS = 0.25


class _Cosines(NamedTuple):
    slots: list[Slot]
    stored: Vectors
    repeated: Vectors  # of what the build gives here; it is run only if the stored vectors fall short


def check_next(images: StoredImages, run: Run, writes_go_on: bool) -> bool:
    """False if every vector has been checked."""
    space = images.space
    window = images.tables.vectors.unchecked(space, WINDOW)
    if not window:
        return False
    # Where the same few items are written over and over, the window never fills.
    is_due = len(window) == WINDOW or window[-1].seq - space.checked > MOST_WRITES
    if withdrawn := [slot for slot in window if slot.build != images.embedder.builds.adopted(space)]:
        images.embed_again(withdrawn, run.progress)
    elif writes_go_on and not is_due:
        time.sleep(PAUSE_SECONDS)
        run.watch()
    else:
        _check(images, window, run)
    return True


def _check(images: StoredImages, window: list[Slot], run: Run) -> None:
    space, shuffled = images.space, random.Random(window[0].seq).sample(window, len(window))
    slots, stored, repeated = _compare_with_float(images, shuffled[:IMAGES])
    short = []
    if len(window) <= IMAGES:
        # Too few to judge a build by, but all were checked, so each that falls short is mended.
        short = [slot for slot, cosine in zip(slots, stored, strict=True) if not cosine >= LEAST_MEAN_COSINE]
    elif slots:
        if any(abs(cosines.mean() - LEAST_MEAN_COSINE) < CLOSE_CALL for cosines in (stored, repeated)):
            more = _compare_with_float(images, shuffled[IMAGES : 4 * IMAGES])
            stored, repeated = np.concatenate([stored, more.stored]), np.concatenate([repeated, more.repeated])
        if not passes(repeated):
            _withdraw(images, repeated)
            return
        # The stored vectors came from the originals, so they lie a little further from float on the working copies.
        is_as_good = stored.mean() >= repeated.mean() - CLOSE_CALL and stored.min() >= LEAST_COSINE
        if not (passes(stored) or is_as_good):
            log.warning(
                "Vectors that %s stored in %s fall short (mean cosine %.3f, lowest %.3f); embedding %d again in float",
                *(space.build, images.collection.name, stored.mean(), stored.min(), len(window)),
            )
            short = window
    images.embed_again(short, run.progress, images.embedder.builds.float)
    images.tables.catalog.mark_checked(space, window[-1].seq)


def _compare_with_float(images: StoredImages, slots: list[Slot]) -> _Cosines:
    embedder, space = images.embedder, images.space
    vectors = images.tables.vectors.of(space, [slot.item for slot in slots])
    slots, pixels = images.pixels([slot for slot in slots if slot.item in vectors])
    if not slots:
        return _Cosines([], np.empty(0, np.float32), np.empty(0, np.float32))
    reference = embedder.encoders.submit_validation_batch(space, embedder.builds.float, pixels).result()
    expected = embedder.heads.apply(space, reference)
    stored = cosines_of(expected, np.stack([vectors[slot.item] for slot in slots]))
    if passes(stored):
        return _Cosines(slots, stored, stored)
    build = embedder.builds.proven(space)
    if not build:  # this machine has not proved the build, so it cannot blame it
        return _Cosines(slots, stored, np.ones_like(stored))
    outputs = embedder.encoders.submit_validation_batch(space, build, pixels).result()
    repeated = cosines_of(reference, outputs)
    # The rule is for the encoder's output, and the head of trained blocks magnifies every error in that.
    error, magnified = 1 - repeated.mean(), 1 - cosines_of(expected, embedder.heads.apply(space, outputs)).mean()
    return _Cosines(slots, 1 - (1 - stored) * (error / magnified if magnified > error > 0 else 1), repeated)


def _withdraw(images: StoredImages, cosines: Vectors) -> None:
    space = images.space
    log.warning(
        "%s failed a spot check in %s (mean cosine %.3f, lowest %.3f); returning to float",
        *(space.build, images.collection.name, cosines.mean(), cosines.min()),
    )
    # The first failure calibrates again at once; each further one waits for twice as many new images.
    wait = FIRST_CALIBRATION_AT * (2**space.setbacks - 1)
    images.tables.catalog.set_precision(space, None, space.count + wait, space.setbacks + 1)
