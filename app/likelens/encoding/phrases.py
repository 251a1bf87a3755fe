"""From a phrase to the text tower's input, without the token table in memory."""

import json
import math
import string
from collections.abc import Callable
from pathlib import Path

import numpy as np

from likelens.common.arrays import Vectors
from likelens.common.text import composed

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
TRIAL_PHRASES = (
    *("cat", "x", "SKU 12-99 B", "a red trail shoe with white laces", "zwei Hunde am Strand", "红色的鞋子"),
    *("a black and white photo of an old street at night, with two people under one umbrella", "on and " * 60),
)


class PhraseReader:
    def __init__(self, folder: Path, padded: bool) -> None:
        self._rules = json.loads((folder / "rules.json").read_bytes())
        self._padded = padded
        self._split = _tokenizer(folder)
        self._table = np.load(folder / "tokens.npy", mmap_mode="r")

    def read(self, phrase: str) -> tuple[Vectors, bool]:
        """The phrase's rows of the table, and whether it had to be cut."""
        rules, words = self._rules, self._words(phrase)
        tokens = [*words[: rules["length"] - 1], rules["end"]]
        if self._padded:
            tokens += [rules["padding"]] * (rules["length"] - len(tokens))
        return self._rows(tokens), len(words) >= rules["length"]

    def token_count(self, phrase: str) -> int:
        """How many tokens the model reads of it, without padding."""
        return int(min(len(self._words(phrase)) + 1, self._rules["length"]))

    def probability(self, cosine: float) -> float | None:
        """SigLIP's own belief that a phrase and an image belong together. CLIP has only a ranking."""
        if "logit_bias" not in self._rules:
            return None
        logit = math.exp(self._rules["logit_scale"]) * cosine + self._rules["logit_bias"]
        return 1 / (1 + math.exp(min(-logit, 700)))

    def _words(self, phrase: str) -> list[int]:
        phrase = composed(phrase.lower())  # every family was trained on this form, but not every tokenizer applies it
        if self._rules["drops_punctuation"]:
            phrase = " ".join(phrase.translate(NO_PUNCTUATION).split())
        return [*self._rules["start"], *self._split(phrase)]

    def _rows(self, tokens: list[int]) -> Vectors:
        # The rows are read from the file, since a memory map would also keep their neighbours' pages in memory.
        table, rows = self._table, {}
        with Path(table.filename).open("rb", buffering=0) as file:
            for token in set(tokens):
                file.seek(table.offset + token * table.strides[0])
                rows[token] = np.frombuffer(file.read(table.strides[0]), table.dtype).astype(np.float32)
        return np.stack([rows[token] for token in tokens])


def has_vocabulary(folder: Path) -> bool:
    """Without its files, transformers makes up a tokenizer to which every word is unknown."""
    split = _tokenizer(folder)
    return split("cat") != split("dog")


def _tokenizer(folder: Path) -> Callable[[str], list[int]]:
    if (folder / "pieces.model").exists():
        from sentencepiece import SentencePieceProcessor

        pieces = SentencePieceProcessor(model_file=str(folder / "pieces.model"))
        return lambda phrase: list(pieces.encode(phrase))
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda phrase: list(tokenizer.encode(phrase, add_special_tokens=False).ids)
