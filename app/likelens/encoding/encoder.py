"""One backbone in all its builds. Collections that use the same backbone share one Encoder."""

import threading
from pathlib import Path

from likelens.common.arrays import Pixels
from likelens.common.progress import Watch
from likelens.encoding.compiled import CompiledModels
from likelens.encoding.models import Model
from likelens.encoding.phrases import PhraseReader
from likelens.encoding.proofs import Proofs
from likelens.encoding.runners import LoadedRunner, Runner, return_free_memory
from likelens.encoding.runtimes import Archive, Ladder, Runtime
from likelens.encoding.text_tower import load_text
from likelens.encoding.tokens import TokenReader

TEXT = "text"  # names the text tower in a set of builds


class Encoder:
    def __init__(self, model: Model, weights: bytes | None, folder: Path, runtime: Runtime, watch: Watch) -> None:
        self.model, self._runtime = model, runtime
        self._files = CompiledModels(folder, model, weights)
        self._proofs = Proofs(folder)
        self._watch = watch
        self._runners: dict[tuple[str, bool], LoadedRunner] = {}
        self._text: tuple[PhraseReader, LoadedRunner] | None = None
        self._tokens: TokenReader | None = None
        self._loading_images, self._loading_text, self._loading_tokens = (threading.Lock() for _ in range(3))

    def image_runner(self, build: str, archive: Archive = bytes, with_tokens: bool = False) -> Runner:
        if runner := self._runners.get(key := (build, with_tokens)):
            return runner
        with self._loading_images:
            if key not in self._runners:
                norm = self.model.family.token_norm if with_tokens else None
                self._runners[key] = self._runtime.runner(self._files, build, archive, self._watch, norm)
            return self._runners[key]

    def token_reader(self) -> TokenReader:
        """Always on the CPU, as it is small."""
        with self._loading_tokens:
            self._tokens = self._tokens or TokenReader(self._files.token_head(self._watch), self.model.dimension)
            return self._tokens

    def text_tower(self, may_reduce: bool) -> tuple[PhraseReader, Runner]:
        """Always on the CPU: a phrase takes too little time to be worth a trip to a GPU."""
        with self._loading_text:
            if self._text is None:
                self._text = load_text(self._files, self._proofs, may_reduce, self._watch)
                return_free_memory()  # the proof loaded the tower twice
            return self._text

    @property
    def has_text_ready(self) -> bool:
        return self._files.has_text

    def reductions(self, examples: Pixels, watch: Watch) -> list[Ladder]:
        return self._runtime.reductions(self._files, examples, watch)

    def free_idle(self, serving: set[str]) -> None:
        """Free idle builds, other than those that searches use."""
        for (build, with_tokens), runner in list(self._runners.items()):
            if runner.rest() and build not in serving:
                del self._runners[build, with_tokens]
        if self._text and self._text[1].rest() and TEXT not in serving:
            with self._loading_text:
                self._text = None
        if not self._runners:
            self._runtime.release(self._files)

    def close(self) -> None:
        self._runtime.release(self._files)
        self._runners, self._text, self._tokens = {}, None, None
