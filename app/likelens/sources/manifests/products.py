"""Gathers the rows of a shop's file into products, and names their images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from likelens.common.field_paths import VARIANTS
from likelens.common.text import composed
from likelens.schemas.sources import origin_digest
from likelens.sources.manifests.shops import Cells, Offer, Shop
from likelens.sources.manifests.variants import build_metadata_list, fit_size_limit

LONGEST_TEXT = 10_000  # a description with a picture pasted into it would otherwise not fit an item's metadata
TEXT_COLUMN = re.compile(r"title|brand|sku|barcode|gtin|mpn|option|size|colou?r|label|description|^id$")


class Product(NamedTuple):
    line: int
    name: str
    values: Cells
    images: dict[str, Cells]  # by URL or path, what is said of that image alone

    def image_ids(self) -> list[str]:
        """The product and the file's name. A URL's query is left out if possible, as it changes with each version."""
        places = [re.split("[?#]", image)[0] for image in self.images]
        names = [unquote(place.replace("\\", "/").rstrip("/").rpartition("/")[2]) for place in places]
        same_name, same_place = Counter(names), Counter(places)
        return [
            composed(f"{self.name}/{name}")
            + (f"-{origin_digest(image if same_place[place] > 1 else place)[:8]}" if same_name[name] > 1 else "")
            for image, place, name in zip(self.images, places, names, strict=True)
        ]


class Products:
    """A product's rows need not be adjacent. They are counted first, so that each is held only until it is whole."""

    def __init__(self, shop: type[Shop]) -> None:
        self.shop = shop
        self._rows: Counter[str] = Counter()
        self._aliases: dict[str, str] = {}

    def observe(self, offer: Offer) -> None:
        if offer.product:
            self._rows[offer.product] += 1
            if offer.alias:
                self._aliases[offer.alias] = offer.product

    def gathered(self, offers: Iterable[tuple[int, Offer]], broken: set[str]) -> Iterator[Product]:
        """Without the `broken` ones, which have a row that cannot be read."""
        sizes: Counter[str] = Counter()
        for name, size in self._rows.items():
            sizes[self._aliases.get(name, name)] += size
        left_out = {self._aliases.get(name, name) for name in broken}
        waiting: dict[str, list[tuple[int, Offer]]] = defaultdict(list)
        for line, offer in offers:
            if offer.product and (name := self._aliases.get(offer.product, offer.product)) not in left_out:
                waiting[name].append((line, offer))
                if len(waiting[name]) == sizes[name]:
                    rows = waiting.pop(name)
                    yield self._folded(rows[0][0], name, [offer for _, offer in rows])

    def _folded(self, line: int, name: str, offers: list[Offer]) -> Product:
        found: dict[str, list[Any]] = defaultdict(list)
        images: dict[str, Cells] = {}
        rows: list[Offer] = []
        for offer in sorted(offers, key=lambda offer: offer.is_variant):
            for image in offer.images:
                images.setdefault(image, {})
            cells: Cells = {}
            for column, value in offer.cells.items():
                if column in self.shop.of_image:
                    if offer.images:
                        images[offer.images[0]].setdefault(column, value)
                elif not (offer.is_variant and column in self.shop.of_parent and column in found):
                    cells[column] = value[:LONGEST_TEXT] if isinstance(value, str) else value
                    found[column].append(cells[column])
            cells.pop("label", None)  # it is no metadata
            rows.append(offer._replace(cells=cells))
        # A file's own column of that name takes precedence.
        if len(rows) > 1 and VARIANTS not in found and (variants := fit_size_limit(self.shop.list_variants(rows))):
            for image, own_values in images.items():
                own_values[VARIANTS] = build_metadata_list(variants, image)
        return Product(line, name, {column: _merged(values) for column, values in found.items()}, images)


def _merged(values: list[Any]) -> Any:
    """One value if all rows agree, and otherwise a list of the distinct ones."""
    if len(values) == 1:
        return values[0]
    flat = [each for value in values for each in (value if isinstance(value, list) else [value])]
    distinct = list({repr(each) if isinstance(each, dict) else each: each for each in flat}.values())
    return distinct[0] if len(distinct) == 1 and not any(isinstance(value, list) for value in values) else distinct
