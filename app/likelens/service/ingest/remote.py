"""Embedding on other machines: what they are told, and the checks on what they send back."""

from collections.abc import Container

import numpy as np

from likelens.common.arrays import Vectors
from likelens.encoding.processor import HALF
from likelens.errors import Conflict, InvalidInput
from likelens.images.checks import check_working_copy
from likelens.schemas.prepared import OUTDATED, PlannedEncoder, PreparedImage, PreparedRequest
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import from_base64, unit_vector
from likelens.service.embedding.recipes import model_of
from likelens.service.ingest.preparing import EmbeddedImage, get_encoder_spaces
from likelens.store.records import FLOAT_BUILDS, Collection, Space, StoredImage, StoredVector


def planned(embedder: ImageEmbedder, collection: Collection) -> list[PlannedEncoder]:
    model_of(collection.image_space)  # raises if the collection takes vectors only
    return [_planned(embedder, space) for space in get_encoder_spaces(collection)]


def check_current(
    embedder: ImageEmbedder, collection: Collection, request: PreparedRequest, known: Container[str]
) -> None:
    """Float is always accepted. A lower precision is accepted only while it is adopted, and so spot-checked."""
    model_of(collection.image_space)
    if any(content not in known for content in request.without_image()):
        raise _outdated("An item came without its image, which the collection does not have")
    for image in request.images.values():
        outputs = {output.key: output for output in image.outputs}
        for space in get_encoder_spaces(collection):
            output = outputs.get(space.key)
            if not output or output.build not in (*FLOAT_BUILDS, embedder.builds.adopted(space)):
                raise _outdated(f"An image has no vector from a build that the space {space.name} uses")
            if space.regions and not output.regions:
                raise _outdated("An image has no regions, which the collection keeps")


def accepted(collection: Collection, sent: PreparedImage) -> EmbeddedImage:
    """Outputs for spaces that have been dropped meanwhile are left out."""
    copy = from_base64(sent.copy_base64)
    check_working_copy(copy)
    outputs, vectors = {output.key: output for output in sent.outputs}, {}
    for space in get_encoder_spaces(collection):
        output = outputs[space.key]
        vectors[space] = StoredVector(_accepted_vector(space, output.vector), output.build)
        if space.regions:
            parts = [_accepted_vector(space, _halves(each.vector_base64)) for each in output.regions]
            boxes = np.array([each.box for each in output.regions], np.float32)
            vectors[space.regions] = StoredVector(np.stack(parts), None, boxes)
    return EmbeddedImage(StoredImage(copy, sent.taken, sent.width, sent.height, sent.file_bytes, sent.format), vectors)


def _planned(embedder: ImageEmbedder, space: Space) -> PlannedEncoder:
    assert space.model
    build = embedder.builds.adopted(space)  # each worker proves it, whatever it gives on this processor
    archive = None if build == HALF else build
    return PlannedEncoder(
        key=space.key,
        space=space.name,
        model=space.model,
        weights=space.weights,
        build=build,
        blobs=[name for name in (space.weights, archive) if name],
        regions=bool(space.regions),
    )


def _accepted_vector(space: Space, values: list[float]) -> Vectors:
    if len(values) != (dimension := model_of(space).dimension):
        raise InvalidInput(
            "wrong_dimension",
            f"The vector has {len(values)} numbers, and the encoder of {space.name} gives {dimension}.",
        )
    return unit_vector(values)


def _halves(text: str) -> list[float]:
    data = from_base64(text)
    return list(np.frombuffer(data, "<f2", len(data) // 2).tolist())


def _outdated(reason: str) -> Conflict:
    return Conflict(OUTDATED, f"{reason}. Nothing was stored. Ask /index/plan again.")
