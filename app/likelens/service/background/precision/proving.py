"""Tries a build that another machine adopted on this one, with the collection's own images."""

from likelens.service.embedding.builds import PROOF_IMAGES
from likelens.service.embedding.stored import StoredImages, distinct


def can_prove(images: StoredImages) -> bool:
    """A scratch collection holds queries, which may be unlike the images that the build was made for."""
    is_due = not images.collection.scratch and images.embedder.builds.needs_proof(images.space)
    return is_due and len(images.newest(PROOF_IMAGES)) == PROOF_IMAGES


def prove(images: StoredImages) -> None:
    found, pixels = images.pixels(distinct(images.sample(PROOF_IMAGES) + images.newest(PROOF_IMAGES))[:PROOF_IMAGES])
    if found:
        images.embedder.builds.prove(images.space, pixels, lasting=len(found) == PROOF_IMAGES)
