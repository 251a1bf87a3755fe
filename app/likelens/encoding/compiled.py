"""Converted models on disk. Each is made once, in a child process, and appears whole or not at all."""

import hashlib
import io
import logging
import mmap
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from likelens.common.arrays import Pixels
from likelens.common.children import Child
from likelens.common.progress import Watch
from likelens.encoding.int8 import INT8
from likelens.encoding.int8.examples import example_phrases
from likelens.encoding.models import Model, changed, no_tokenizer, tokenizer_in
from likelens.encoding.phrases import PhraseReader
from likelens.errors import Unavailable

log = logging.getLogger(__name__)
EXPORT_VERSION = 2  # raise it when export.py writes something else
QUANTISE = "likelens.encoding.int8.quantise:quantise"


class Graph(NamedTuple):
    """An OpenVINO model. It stays usable after its files are deleted."""

    folder: Path
    xml: str
    weights: mmap.mmap

    @classmethod
    def open(cls, folder: Path) -> Graph:
        try:
            with (folder / "model.bin").open("rb") as file:
                return cls(
                    folder, (folder / "model.xml").read_text(), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
                )
        except (OSError, ValueError) as error:
            raise damaged(folder) from error


def damaged(folder: Path) -> Unavailable:
    return Unavailable("model_damaged", f"Cannot load {folder}. Delete that folder and restart, and it is made again.")


class CompiledModels:
    def __init__(self, models_folder: Path, model: Model, weights: bytes | None) -> None:
        recipe = f"{EXPORT_VERSION} {model.identity} {model.preprocessing}".encode() + (weights or b"")
        self._folder = models_folder / "compiled" / f"{model.family.name}-{hashlib.sha256(recipe).hexdigest()[:16]}"
        self.model = model
        self._text_name: str | None = None
        self.weights = None
        if weights:
            name = "weights.safetensors"
            self.weights = self._made("trained", lambda target: (target / name).write_bytes(weights)) / name

    @property
    def has_text(self) -> bool:
        if self._text_name is None:
            self._text_name = self._find_text_directory_name()
        return bool(self._text_name) and (self._folder / self._text_name).exists()

    def image(self, watch: Watch) -> Path:
        return self._exported("image", "image", watch, self.model, self.weights)

    def token_head(self, watch: Watch) -> Path:
        return self._exported("token_head", "token-head", watch, self.model)

    def text(self, watch: Watch) -> Path:
        self._text_name = (
            self._find_text_directory_name()
        )  # the tokenizer files may have been put right since a refusal
        if not self._text_name:
            raise no_tokenizer(self.model) if Path(self.model.source).is_dir() else changed(self.model)
        return self._exported("text", self._text_name, watch, self.model)

    def quantised(self, is_cautious: bool, examples: Pixels, watch: Watch) -> bytes:
        """An int8 build as one value. It is kept in the store, so a backup or a replica gives the very same vectors."""
        source, archive = self.image(watch), io.BytesIO()
        with self._scratch() as folder, Child() as child, zipfile.ZipFile(archive, "w") as packed:
            child.call(f"{QUANTISE}_image", source, is_cautious, examples, Path(folder), watch=watch)
            for path in Path(folder).iterdir():
                packed.write(path, path.name)
        return archive.getvalue()

    def quantised_text(self, source: Path, reader: PhraseReader, watch: Watch) -> Path:
        def quantise(target: Path) -> None:
            examples = [reader.read(phrase)[0] for phrase in example_phrases()]
            with Child() as child:
                child.call(f"{QUANTISE}_text", source, examples, target, watch=watch)

        return self._made(f"{source.name}.{INT8}", quantise)

    def unpacked(self, archive: bytes) -> Graph:
        with self._scratch() as folder:
            zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
            return Graph.open(Path(folder))

    def _find_text_directory_name(self) -> str:
        """The name of the text tower's conversion, which depends on the tokenizer. Empty if there is no tokenizer."""
        model = self.model
        if not model.local:
            return "text"
        if model.tokenizer:
            return f"text-{model.tokenizer[:16]}"
        prefix = f"text-of-{hashlib.sha256(os.fsencode(model.source)).hexdigest()[:8]}"
        name = f"{prefix}-{tokenizer[:16]}" if (tokenizer := tokenizer_in(Path(model.source))) else ""
        # If the model's directory is missing or has changed, use the most recent conversion from it.
        conversions = [path for path in self._folder.glob(f"{prefix}-*") if not path.suffix]
        if not conversions or self._folder / name in conversions or model.is_in_place():
            return name
        return max(conversions, key=os.path.getmtime).name

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        self._folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="scratch-", dir=self._folder)

    def _exported(self, tower: str, name: str, watch: Watch, *arguments: object) -> Path:
        def export(target: Path) -> None:
            log.info("Converting %s (%s); this happens once", self.model.source, tower.replace("_", " "))
            with Child() as child:
                child.call(f"likelens.encoding.export:export_{tower}", *arguments, target, watch=watch)

        return self._made(name, export)

    def _made(self, name: str, make: Callable[[Path], object]) -> Path:
        target, partial = self._folder / name, self._folder / f"{name}.partial"
        if not target.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / f"{name}.lock"):
                if not target.exists():
                    shutil.rmtree(partial, ignore_errors=True)
                    partial.mkdir()
                    make(partial)
                    partial.rename(target)
        return target
