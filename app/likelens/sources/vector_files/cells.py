"""What the columns of a vector file mean, in every format."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from likelens.errors import InvalidInput
from likelens.sources.manifests.layouts import header_form
from likelens.sources.manifests.spellings import as_text

OWN = frozenset(("id", "label", "metadata", "original", "space", "space_fingerprint", "vector", "backbone_vector"))
VECTOR_NAMES = ("vector", "backbone_vector")
OTHER_NAMES = {
    "id": ("ids",),
    "label": ("labels",),
    "vector": ("vectors", "embedding", "embeddings"),
    "backbone_vector": ("backbone_vectors",),
}


def invalid_file(path: Path, problem: str) -> InvalidInput:
    return InvalidInput("invalid_vector_file", f"{path.name}: {problem}")


def map_headers(headers: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """By header, the name that each column gets. `chosen` has the user's own choices of headers, by our names."""
    spelt = {header_form(header): header for header in headers if header not in chosen.values()}
    taken = dict(chosen)
    for name in OWN - taken.keys():
        taken |= next(({name: spelt[each]} for each in (name, *OTHER_NAMES.get(name, ())) if each in spelt), {})
    rest = {header: f"other {header}" if header in taken else header for header in headers}
    return rest | {header: name for name, header in taken.items() if header in rest}


def map_table_headers(path: Path, headers: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Like `map_headers`, but raises unless `headers` has every chosen column and the vectors."""
    if absent := [header for header in chosen.values() if header not in headers]:
        raise invalid_file(path, f"no column is named '{absent[0]}'. Check --column.")
    if "vector" not in (names := map_headers(headers, chosen)).values():
        raise invalid_file(path, f"it has no `vector` among {', '.join(headers)}. Add --column vector=NAME.")
    return names


def as_item(cells: dict[str, Any]) -> dict[str, Any]:
    """The cells in the form that /index takes. What is wrong with them is left for its checks to report."""
    for name in ("id", "label"):
        if (cell := cells.get(name)) is not None and not (cell and isinstance(cell, str)):
            cells[name] = cell if isinstance(cell, list | dict) else as_text(cell) or None
    metadata = cells.pop("metadata", None)
    if isinstance(metadata, str):
        try:
            metadata = from_json(metadata or "{}")
        except ValueError:
            return {name: cells[name] for name in OWN & cells.keys()} | {"metadata": metadata}
    if not OWN.issuperset(cells):
        others = {name: cells.pop(name) for name in [*cells] if name not in OWN}
        metadata = (metadata or {}) | others if isinstance(metadata, dict | None) else metadata
    if metadata is not None:  # a null would remove the stored keys
        cells["metadata"] = metadata
    return cells
