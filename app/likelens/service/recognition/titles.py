"""Embeds product titles as an additional signal for classification, for models with a text tower."""

from collections.abc import Sequence

import numpy as np

from likelens.common.arrays import Vectors, unit
from likelens.errors import Conflict
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.store.records import Collection, Item, Space

MAX_TITLE_LABELS = 2000  # more title vectors would not fit in the text cache
PROBE_COUNT = 32
MIN_TITLE_AUC = 0.75  # fraction of other titles that an image ranks below its own; 0.5 is chance


def build_title_prompt(item: Item) -> str:
    values = [item.metadata.get(field) for field in ("title", "name")]
    first_values = (value[0] if isinstance(value, list) and value else value for value in values)
    label = (item.label or "").replace("-", " ").replace("_", " ")
    return (
        f"a photo of {next((value for value in first_values if isinstance(value, str) and value.strip()), label)[:200]}"
    )


class TitleEmbedder:
    def __init__(self, text_embedder: PhraseEmbedder) -> None:
        self._text_embedder = text_embedder

    def embed_titles(self, space: Space, items: Sequence[Item]) -> Vectors:
        return self._text_embedder.embed(space, [*map(build_title_prompt, items)])[0]

    def are_discriminative(self, collection: Collection, space: Space, items: Sequence[Item], means: Vectors) -> bool:
        """Return False for uninformative titles such as "sku 1041". `items` and `means` have one entry per label."""
        if space != collection.text_space or not 2 < len(items) <= MAX_TITLE_LABELS:
            return False
        probe_rows = np.random.default_rng(0).permutation(len(items))[:PROBE_COUNT]
        try:
            cosines = (
                unit(means - means.mean(0))[probe_rows] @ self.embed_titles(space, [items[row] for row in probe_rows]).T
            )
        except Conflict:  # the model has no tokenizer
            return False
        return bool((cosines < cosines.diagonal()[:, None]).sum() / (cosines.size - len(probe_rows)) > MIN_TITLE_AUC)
