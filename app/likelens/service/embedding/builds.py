"""Which build embeds for a space. The store says what was adopted, and each machine proves that before using it."""

import logging
import threading

import numpy as np

from likelens.common.arrays import Pixels
from likelens.encoding.proofs import Proof, Proofs
from likelens.encoding.rule import cosines_of, passes
from likelens.encoding.timing import is_slower
from likelens.service.embedding.encoders import Encoders, encoder_key
from likelens.store.records import Space

log = logging.getLogger(__name__)
PROOF_IMAGES = 32


class Builds:
    def __init__(self, encoders: Encoders) -> None:
        self._encoders, self._proofs = encoders, Proofs(encoders.models_folder, encoders.runtime.device)
        self.float = encoders.runtime.float_build
        self._verdicts: dict[str, bool] = {}
        self._proving = threading.Lock()

    def in_use(self, space: Space) -> str:
        """Float, until the adopted build has proved itself on this machine."""
        return self.proven(space) or self.float

    def adopted(self, space: Space) -> str | None:
        """The space's build of lower precision, if it is one for this runtime. It may be good only elsewhere."""
        usable = space.build and self._encoders.may_reduce and self._encoders.runtime.can_run(space.build)
        return space.build if usable else None

    def is_settled(self, space: Space) -> bool:
        """Whether the space has adopted a build that needs no successor."""
        build = self.adopted(space)
        return build is not None and not self._encoders.runtime.is_outdated(build)

    def proven(self, space: Space) -> str | None:
        build = self.adopted(space)
        return build if build and self._verdict(space, build) else None

    def needs_proof(self, space: Space) -> bool:
        build = self.adopted(space)
        return build is not None and self._verdict(space, build) is None

    def prove(self, space: Space, pixels: Pixels, lasting: bool) -> None:
        """Compare the adopted build with float on these pictures, unless another thread just has."""
        with self._proving:
            if space.build and self.needs_proof(space):
                vectors = []
                for build in (self.float, space.build):
                    self._encoders.watch()
                    vectors.append(self._encoders.submit_validation_batch(space, build, pixels).result())
                candidate, in_float = (self._encoders.runner(space, build) for build in (space.build, self.float))
                proof = Proof.of(cosines_of(*vectors), is_slower(candidate, in_float, pixels[0]))
                self.record(space, space.build, proof, lasting)

    def record(self, space: Space, build: str, proof: Proof, lasting: bool) -> None:
        """A `lasting` proof also serves later processes on this machine."""
        if lasting:
            self._proofs.keep(_subject(space, build), proof)
        self._judge(space, build, proof)

    def _verdict(self, space: Space, build: str) -> bool | None:
        subject = _subject(space, build)
        if subject not in self._verdicts and (proof := self._proofs.find(subject)):
            self._judge(space, build, proof)
        return self._verdicts.get(subject)

    def _judge(self, space: Space, build: str, proof: Proof) -> None:
        cosines = np.array(proof.cosines, np.float32)
        self._verdicts[_subject(space, build)] = passes(cosines) and not proof.is_slower
        if not passes(cosines):
            log.warning(
                "%s of %s falls short on this processor (mean cosine %.4f, lowest %.4f); using float here",
                *(build, space.name, cosines.mean(), cosines.min()),
            )
        elif proof.is_slower:
            log.info("%s of %s is slower than float on this processor; using float here", build, space.name)


def _subject(space: Space, build: str) -> str:
    return f"{encoder_key(space)} {build}"
