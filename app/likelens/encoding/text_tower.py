"""Loads a converted text tower, in the fastest precision that has proved itself on this machine."""

import logging
from contextlib import suppress
from functools import cache

import numpy as np

from likelens.common.progress import Watch
from likelens.encoding.compiled import CompiledModels, Graph
from likelens.encoding.int8 import INT8
from likelens.encoding.phrases import TRIAL_PHRASES, PhraseReader
from likelens.encoding.processor import HALF, cpu_float, has_half
from likelens.encoding.proofs import Proof, Proofs
from likelens.encoding.rule import LEAST_MEAN_COSINE, cosines_of
from likelens.encoding.runners import LoadedRunner, OpenVinoRunner, Runner
from likelens.encoding.timing import is_slower

log = logging.getLogger(__name__)
TEXT_BATCH = 8


def load_text(
    files: CompiledModels, proofs: Proofs, may_reduce: bool, watch: Watch
) -> tuple[PhraseReader, LoadedRunner]:
    """Nothing is compiled until it runs."""
    folder = files.text(watch)
    reader = PhraseReader(folder, padded=not files.model.family.causal_text)

    def load(build: str) -> LoadedRunner:
        source = files.quantised_text(folder, reader, watch) if build == INT8 else folder
        return OpenVinoRunner(Graph.open(source), TEXT_BATCH, build)

    best, on_trial = cpu_float(), cache(load)
    reduced = [HALF, INT8] if has_half() else [INT8]
    for build in reduced if may_reduce else []:
        subject = f"{folder.parent.name}/{folder.name} {build}"
        with suppress(OSError):  # a read-only models folder has no room for another build
            if (proof := proofs.find(subject)) is None:
                proofs.keep(subject, proof := _prove(reader, *map(on_trial, (build, cpu_float(), best))))
            if (lowest := min(proof.cosines)) < LEAST_MEAN_COSINE:  # no spot check follows, so the rule is stricter
                log.warning("The %s text tower falls short on this processor (lowest cosine %.4f)", build, lowest)
            elif not proof.is_slower:
                best = build
    return reader, load(best)


def _prove(reader: PhraseReader, candidate: Runner, in_float: Runner, best_so_far: Runner) -> Proof:
    trials = [reader.read(phrase)[0] for phrase in TRIAL_PHRASES]
    vectors = [
        np.concatenate([runner.run(each[None], alone=False) for each in trials]) for runner in (candidate, in_float)
    ]
    return Proof.of(cosines_of(*vectors), is_slower(candidate, best_so_far, trials[-1]))
