"""What a manifest's header says: whose file it is, and which of its columns have a meaning to us."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from likelens.sources.manifests.shops import SHOPS, Shop

OWN_COLUMNS = ("path", "url", "id", "label")
IMAGE_COLUMNS = ("path", "url")
IMAGE_HEADERS = ("image_url", "image url", "image_link", "image link", "image src")
KEY_HEADERS = ("id", "sku", "handle", "label")  # the first of these names the items of a table without images
WITH_IMAGES, WITH_VALUES_ALONE = 2, 1
SHADOWED = "metadata."  # starts the name of a column that has one of our own names, and is metadata all the same


def header_form(cell: Any) -> str:
    return "" if cell is None else " ".join(str(cell).lower().split())


@dataclass(frozen=True)
class Layout:
    headers: dict[str, str]
    """By our name, the header of the column that gets it."""
    shop: type[Shop] | None = None

    @classmethod
    def of(cls, header: Collection[str], chosen: Mapping[str, str]) -> Self:
        """`chosen` are the user's own choices, which outrank ours."""
        spelt = {header_form(each): each for each in header}
        headers = {name: spelt.get(header_form(each), each) for name, each in chosen.items()}
        if "path" in spelt or not headers.keys().isdisjoint(IMAGE_COLUMNS):
            return cls(headers)
        for shop in SHOPS if spelt.keys().isdisjoint(("url", "label")) else ():
            if found := shop.headers_in(header):
                return cls(found | headers, shop)
        image = next((spelt[each] for each in IMAGE_HEADERS if each in spelt), None)
        return cls({"url": image} | headers if image else headers)

    def renamed(self, cells: dict[str, Any]) -> dict[str, Any]:
        if not self.headers:
            return cells
        used = self.headers.values()
        # A chosen image column is the only one.
        taken = {*self.headers, *(["path"] if "url" in self.headers else [])}
        others = {_displaced(name) if name in taken else name: cell for name, cell in cells.items() if name not in used}
        return {name: cells[header] for name, header in self.headers.items() if header in cells} | others

    def merit(self, header: Collection[str]) -> int:
        """0 for a row that is no header."""
        names = self.renamed(dict.fromkeys(filter(None, header))).keys()
        if self.shop or not names.isdisjoint(IMAGE_COLUMNS):
            return WITH_IMAGES
        return WITH_VALUES_ALONE if len(names) > 1 and not names.isdisjoint(KEY_HEADERS) else 0


def _displaced(name: str) -> str:
    return SHADOWED + name if name in OWN_COLUMNS else f"other {name}"
