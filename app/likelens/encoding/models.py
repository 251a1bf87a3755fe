"""Which models can be served, and how a name becomes one exact recipe."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from likelens.encoding.families import FAMILIES, Family
from likelens.encoding.pixels import Preprocessing
from likelens.errors import Conflict, InvalidInput, Unavailable

PRESETS: dict[str, tuple[str, str | None]] = {
    "siglip2": ("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
    "siglip": ("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
    "clip": ("laion/CLIP-ViT-B-32-laion2B-s34B-b79K", None),
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": ("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
}
CONFIGS = ["config.json", "preprocessor_config.json", "processor_config.json"]
WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]
TOKENIZER = ["tokenizer*", "spiece.model", "special_tokens_map.json", "vocab.json", "merges.txt"]
VOCABULARIES = [["tokenizer.json"], ["spiece.model"], ["tokenizer.model"], ["vocab.json", "merges.txt"]]  # any will do
LONGEST_WAIT_SECONDS = 86_400


class Model(BaseModel):
    """A backbone at one revision. A space stores this, so later changes upstream cannot alter its vectors."""

    model_config = ConfigDict(frozen=True)

    source: str
    revision: str
    local: bool
    model_type: str
    dimension: int
    preprocessing: Preprocessing
    # The fingerprint of a folder's tokenizer files. None takes whichever the folder has when phrases come.
    tokenizer: str | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def identity(self) -> str:
        """Names the weights. A trained head fits only the backbone with the same identity."""
        return f"{'folder' if self.local else self.source}@{self.revision}"

    def folder(self) -> Path:
        """Where the weights are, after a download if need be."""
        if not self.local:
            return _download(self.source, self.revision, CONFIGS + WEIGHTS + TOKENIZER)
        if not self.is_in_place():
            raise changed(self)
        return Path(self.source)

    def tokenizer_folder(self) -> Path:
        folder = self.folder()
        found = tokenizer_in(folder)
        if self.tokenizer not in (None, found):
            raise changed(self)
        if not found:
            raise no_tokenizer(self)
        return folder

    def is_in_place(self) -> bool:
        """Whether a model's folder still has its weights."""
        return _fingerprint(Path(self.source), CONFIGS + WEIGHTS) == self.revision


def changed(model: Model) -> Conflict:
    return Conflict(
        "model_changed",
        f"The model in {Path(model.source).name} is gone or has changed since this collection was made. "
        "Put it back, or re-embed with `likelens switch --model`.",
    )


def no_tokenizer(model: Model) -> Conflict:
    return Conflict(
        "no_tokenizer",
        f"The model in {Path(model.source).name} has no tokenizer with a vocabulary, so it cannot read phrases. Give "
        "it the tokenizer files that it was trained with: tokenizer.json or spiece.model, and tokenizer_config.json.",
    )


def tokenizer_in(folder: Path) -> str | None:
    """The fingerprint of the folder's tokenizer files. None if a vocabulary is not among them."""
    has_one = any(all((folder / name).is_file() for name in names) for names in VOCABULARIES)
    return _fingerprint(folder, [*TOKENIZER, "added_tokens.json"]) if has_one else None


def is_folder(name: str) -> bool:
    return name not in PRESETS and Path(name).is_dir()


def resolve(name: str) -> Model:
    """Read a preset's, a Hugging Face id's or a folder's configuration. Weights are fetched later."""
    local = is_folder(name)
    if local:
        folder = Path(name).resolve()
        source, revision = str(folder), _fingerprint(folder, CONFIGS + WEIGHTS)
    elif name in PRESETS or name.count("/") == 1:
        source, pinned = PRESETS.get(name, (name, None))
        folder = _download(source, pinned, CONFIGS)
        revision = folder.name
    else:
        raise InvalidInput(
            "unknown_model", f"{name!r} is not a preset ({', '.join(PRESETS)}), a Hugging Face id or a folder."
        )
    try:
        if not (folder / "config.json").is_file():
            raise ValueError("it has no config.json, so it is not in the format of transformers")
        config = json.loads((folder / "config.json").read_bytes())
        if config.get("model_type") not in FAMILIES:
            raise ValueError(f"its type is {config.get('model_type')!r}, not one of {', '.join(FAMILIES)}")
        if not (
            name in PRESETS
            or any(folder.glob("model*.safetensors"))
            or (not local and _has_safetensors(source, revision))
        ):
            raise ValueError("it has no weights in safetensors format")
        return Model(
            source=source,
            revision=revision,
            local=local,
            model_type=config["model_type"],
            dimension=FAMILIES[config["model_type"]].dimension(config),
            preprocessing=Preprocessing.from_config(_image_processor(folder)),
            tokenizer=tokenizer_in(folder) if local and FAMILIES[config["model_type"]].text_class else None,
        )
    except (OSError, ValueError, KeyError) as error:
        raise InvalidInput("unsupported_model", f"Cannot serve the model {name!r}: {error}") from error


def _has_safetensors(repository: str, revision: str) -> bool:
    """Asked before a collection is made, as the weights are fetched only later."""
    from huggingface_hub import list_repo_files

    with _hub_errors(repository):
        return any(fnmatch(name, "model*.safetensors") for name in list_repo_files(repository, revision=revision))


def _image_processor(folder: Path) -> Any:
    # transformers saves these steps alone for an image processor, and nested for a whole processor.
    alone = folder / "preprocessor_config.json"
    if alone.exists():
        return json.loads(alone.read_bytes())
    if not (folder / "processor_config.json").exists():
        raise ValueError("it has no preprocessor_config.json")
    return json.loads((folder / "processor_config.json").read_bytes())["image_processor"]


def _download(repository: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import constants, snapshot_download

    if revision:
        cached = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]), "snapshots", revision)
        if patterns == CONFIGS and all((cached / name).exists() for name in CONFIGS[:2]):
            return cached
    # Some mirrors advise a timeout of decades, which overflows in the hub's HTTP library.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT_SECONDS)
    with _hub_errors(repository):
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        advice = "Accept its terms on Hugging Face, and give the server that account's token as HF_TOKEN."
        raise InvalidInput("model_gated", f"The model {repository} is gated. {advice}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InvalidInput(
            "unknown_model", f"{repository!r} is neither a folder nor on Hugging Face. A private model needs HF_TOKEN."
        ) from error
    except Exception as error:  # the hub's two ways to download raise many kinds
        raise Unavailable(
            "model_unavailable",
            f"Could not download {repository} ({type(error).__name__}). "
            "Check the name and the network, or give the model as a folder.",
        ) from error


def _fingerprint(folder: Path, patterns: list[str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
