"""The models behind a collection's spaces. Each space stores its model's exact recipe as JSON."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from likelens.encoding.models import Model, is_folder, resolve
from likelens.errors import Conflict
from likelens.sources.entries import allowed_path
from likelens.store.records import Collection, Space
from likelens.store.tables.catalog import NewSpace

NO_MODEL = "none"


def untrained_space(model_name: str, within: Sequence[Path] | None = None) -> NewSpace:
    """`within` limits where a model folder may be, for a name that came over HTTP."""
    if model_name == NO_MODEL:
        return NewSpace("vectors", NO_MODEL, None, None)
    if within is not None and (model_name.startswith(("/", ".")) or is_folder(model_name)):
        allowed_path(Path(model_name), within)
    model = resolve(model_name)
    name = Path(model.source if model.local else model_name).name
    return NewSpace(name, model_name, model.model_dump_json(), model.dimension, bool(model.family.text_class))


@lru_cache(maxsize=256)
def parsed(recipe: str) -> Model:
    return Model.model_validate_json(recipe)


def model_of(space: Space) -> Model:
    if space.model is None:
        raise Conflict(
            "no_model",
            "This collection has no model, so it takes vectors only. Send a vector, or use another collection.",
        )
    return parsed(space.model)


def same_model(first: str | None, second: str | None) -> bool:
    """Compares two recipes. One that names no tokenizer files matches whichever the other names.

    How long pictures are fitted does not count, so that a space of format 1 is still found by its model's name.
    """
    if not (first and second):
        return first == second
    models = [_apart_from_fitting(parsed(recipe)) for recipe in (first, second)]
    if all(model.tokenizer for model in models):
        return models[0] == models[1]
    return len({model.model_copy(update={"tokenizer": None}) for model in models}) == 1


def _apart_from_fitting(model: Model) -> Model:
    return model.model_copy(update={"preprocessing": model.preprocessing.model_copy(update={"keeps_ends": False})})


def text_space(collection: Collection) -> Space:
    if collection.text_space is None:
        raise Conflict(
            "no_text_tower",
            f"The model of this collection ({collection.image_space.model_name}) does not read text. Add a text space "
            "with `likelens switch --model siglip2 --text-only`, or index into a collection that uses siglip2 or clip.",
        )
    return collection.text_space


def backbone_space(collection: Collection, model: str | None) -> Space | None:
    """The space with this model's own, untrained vectors."""
    found = [space for space in collection.spaces if same_model(space.model, model) and not space.is_trained]
    return min(found, key=lambda space: space.model != model, default=None)


def backbone_in_use(collection: Collection) -> Space:
    return get_backbone(collection, collection.image_space)


def get_backbone(collection: Collection, space: Space) -> Space:
    backbone = backbone_space(collection, space.model)
    assert backbone, "it cannot be dropped while a space that was trained on it exists"
    return backbone


def identity_of(backbone: Space) -> str:
    return model_of(backbone).identity if backbone.model else f"vectors of {backbone.dimension}"


def reads_text(space: Space) -> bool:
    """Only an untrained space can, since training on images moves the vectors away from the text tower's."""
    return bool(space.kind == "backbone" and model_of(space).family.text_class)
