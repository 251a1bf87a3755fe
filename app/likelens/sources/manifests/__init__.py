"""Lists of images with their ids, labels and metadata, read as people save them."""

from likelens.sources.manifests.records import is_manifest
from likelens.sources.manifests.repeats import FirstLines
from likelens.sources.manifests.rows import Manifest, Row

__all__ = ["FirstLines", "Manifest", "Row", "is_manifest"]
