"""Builds the metadata list `variants`, which lets a filter's conditions hold for one variant of a product."""

import json
from collections import Counter
from typing import Any, NamedTuple

from likelens.common.field_paths import PICTURED
from likelens.limits import MAX_VARIANTS_BYTES

MAX_VALUE_BYTES = 500  # a longer value, such as a description, is stored at the top level only
_FLAG_BYTES = len(f'{{"{PICTURED}":false}},')


class Variant(NamedTuple):
    cells: dict[str, Any]
    image: str | None = None


def select_differing_cells(variants: list[Variant]) -> list[Variant]:
    """Keep the columns in which the variants differ, because the top-level value of any other applies to all."""
    columns = dict.fromkeys(column for variant in variants for column in variant.cells)
    differing = [column for column in columns if any(_differs(each, variants[0], column) for each in variants)]
    return [Variant({name: cells[name] for name in differing if name in cells}, image) for cells, image in variants]


def fit_size_limit(variants: list[Variant]) -> list[Variant]:
    """Omit columns until the list fits `MAX_VARIANTS_BYTES`. Codes and links, seldom filtered on, go first."""
    column_bytes: Counter[str] = Counter()
    for variant in variants:
        for column, value in variant.cells.items():
            size = len(json.dumps({column: value}, ensure_ascii=False).encode())
            column_bytes[column] += size if size <= MAX_VALUE_BYTES else MAX_VARIANTS_BYTES
    has_images = len({variant.image for variant in variants}) > 1
    free_bytes = MAX_VARIANTS_BYTES - len(variants) * _FLAG_BYTES
    kept = set()
    for column in sorted(column_bytes, key=lambda column: (_is_identifier(column, variants), column_bytes[column])):
        if column_bytes[column] < free_bytes:
            free_bytes -= column_bytes[column]
            kept.add(column)
    return [
        Variant({column: value for column, value in cells.items() if column in kept}, image if has_images else None)
        for cells, image in (variants if kept else ())
    ]


def build_metadata_list(variants: list[Variant], item_image: str) -> list[dict[str, Any]]:
    """The value of `variants` for the item that has `item_image`."""
    return [cells | {PICTURED: image == item_image} if image else cells for cells, image in variants]


def _is_identifier(column: str, variants: list[Variant]) -> bool:
    texts = {value for variant in variants if isinstance(value := variant.cells.get(column), str)}
    return len(texts) > len(variants) // 2


def _differs(first: Variant, second: Variant, column: str) -> bool:
    return bool(first.cells.get(column) != second.cells.get(column))
