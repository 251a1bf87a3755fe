"""The product files of Shopify, WooCommerce and Google Merchant Center: their headers, and what their rows mean."""

import re
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta
from typing import Any, ClassVar, NamedTuple

from likelens.common.field_paths import to_list
from likelens.common.times import DATE
from likelens.sources.manifests.spellings import Kind, as_text, interpret
from likelens.sources.manifests.variants import Variant, select_differing_cells

Cells = dict[str, Any]
# A comma may also be part of a URL, as in an image service's `w_400,h_300`.
_BETWEEN_IMAGES = re.compile(r"(?<!\\),(?:\s+|(?=https?://))|(?<=\.jpg|\.png|jpeg|webp),", re.IGNORECASE)
_BETWEEN_VALUES = re.compile(r"(?<!\\),")
_GUARD = re.compile(r"^'(?=[-+=@\d])")  # keeps a spreadsheet from reading a formula or a number
_WITH_CURRENCY = re.compile(r"([\d.,' ]*\d) ?([A-Z]{3})")
_SHOPIFY_VARIANT_COLUMN = re.compile(
    r"variant |option\d value|(?:sku|barcode|cost per item|inventory|weight|unit price)\b|(?:compare.at )?price\b"
)
_WOOCOMMERCE_SELECTOR_COLUMN = re.compile(r"attribute \d+ value\(s\)|stock|in stock\?")


class Offer(NamedTuple):
    """One row of a shop's file."""

    product: str | None
    images: list[str]
    cells: Cells
    alias: str | None = None  # another name by which variants may refer to this product
    is_variant: bool = False
    variant_image: str | None = None  # the image that shows this row's variant


class Shop:
    names: ClassVar[dict[str, tuple[str, ...]]]
    """Our name for a column, and the headers that it may have."""
    required: ClassVar[tuple[str, ...]]
    of_image: ClassVar[tuple[str, ...]] = ()  # columns that describe a row's first image, and not its product
    of_parent: ClassVar[tuple[str, ...]] = ()  # columns in which a variant's value yields to the product's own

    @classmethod
    def headers_in(cls, headers: Collection[str]) -> dict[str, str] | None:
        """Our names with their headers, if the file is this shop's."""
        spelt = {header.removeprefix("g:").replace("_", " "): header for header in headers}
        found = {name: [spelt[each] for each in known if each in spelt] for name, known in cls.names.items()}
        return {name: each[0] for name, each in found.items() if each} if all(map(found.get, cls.required)) else None

    @classmethod
    def offer(cls, cells: Cells) -> Offer:
        raise NotImplementedError

    @classmethod
    def list_variants(cls, offers: list[Offer]) -> list[Variant]:
        """From the rows of one product, each variant with the values in which it differs from the others."""
        return select_differing_cells([Variant(offer.cells, offer.variant_image) for offer in offers])


class Shopify(Shop):
    """A product's first row has its values. Further rows with its handle add a variant, an image, or both."""

    names: ClassVar = {
        "handle": ("handle", "url handle"),
        "images": ("image src", "product image url"),
        "variant image": ("variant image", "variant image url"),
        "brand": ("vendor",),
        "sku": ("variant sku", "sku"),
        "price": ("variant price", "price"),
    }
    required = ("handle", "images")
    of_image = ("image position", "image alt text")

    @classmethod
    def offer(cls, cells: Cells) -> Offer:
        cells = _unguarded(cells, ["tags"])
        images = {name: as_text(cells.pop(name)) for name in ("images", "variant image") if name in cells}
        return Offer(_taken(cells, "handle"), list(images.values()), cells, variant_image=images.get("variant image"))

    @classmethod
    def list_variants(cls, offers: list[Offer]) -> list[Variant]:
        rows = [offer for offer in offers if any(map(_SHOPIFY_VARIANT_COLUMN.match, offer.cells))]
        cells = (cell for offer in reversed(offers) for cell in offer.cells.items())
        of_product = {name: value for name, value in cells if not _SHOPIFY_VARIANT_COLUMN.match(name)}
        return super().list_variants([offer._replace(cells=of_product | offer.cells) for offer in rows])


class WooCommerce(Shop):
    """A variation names its parent by SKU, or as `id:44`."""

    names: ClassVar = {
        "title": ("name",),
        "images": ("images",),
        "regular price": ("regular price",),
        "brand": ("brands",),
    }
    required = ("title", "images", "regular price")
    of_parent = ("id", "title", "type", "description", "published")

    @classmethod
    def offer(cls, cells: Cells) -> Offer:
        images = _images(cells.pop("images", None))
        cells = _unguarded(cells, ["tags", "categories", *(name for name in cells if name.endswith("value(s)"))])
        for name in cells.keys() & {"description", "short description"}:
            cells[name] = as_text(cells[name]).replace("\\n", "\n")
        today = date.today().isoformat()
        starts, ends = (as_text(cells.get(f"date sale price {edge}", today))[:10] for edge in ("starts", "ends"))
        price = cells.get("sale price") if starts <= today <= ends else None
        if (price := cells.get("regular price") if price is None else price) is not None:
            cells.setdefault("price", price)
        parent, alias = _taken(cells, "parent"), f"id:{as_text(cells['id'])}" if "id" in cells else None
        if parent:
            return Offer(parent, images, cells, is_variant=True, variant_image=next(iter(images), None))
        return Offer(as_text(cells["sku"]) if "sku" in cells else alias, images, cells, alias)

    @classmethod
    def list_variants(cls, offers: list[Offer]) -> list[Variant]:
        """A variation inherits what it leaves empty, such as an attribute that may have any value."""
        parent = {name: cell for offer in offers if not offer.is_variant for name, cell in offer.cells.items()}
        variations = []
        for offer in filter(lambda offer: offer.is_variant, offers):
            own = {name: cell for name, cell in offer.cells.items() if (name, cell) != ("stock", "parent")}
            variations.append(offer._replace(cells=parent | own))
        variants = super().list_variants(variations)
        # A top-level value that no variant has would apply to all, so these get an element that is not for sale.
        unoffered: Cells = {}
        for name in filter(_WOOCOMMERCE_SELECTOR_COLUMN.fullmatch, parent if variations else ()):
            offered = [value for offer in variations for value in to_list(offer.cells[name])]
            if values := [value for value in to_list(parent[name]) if value not in offered]:
                unoffered[name] = values
                for variant, offer in zip(variants, variations, strict=True):
                    variant.cells[name] = offer.cells[name]
        return [*variants, Variant(unoffered)] if unoffered else variants


class Merchant(Shop):
    """Each row is a whole offer. Variants share an item group."""

    names: ClassVar = {
        "sku": ("id",),
        "images": ("image link",),
        "more images": ("additional image link",),
        "group": ("item group id",),
        "sale_price": ("sale price",),
        "sale_price_effective_date": ("sale price effective date",),
        **{name: (name,) for name in ("title", "brand", "price")},
    }
    required = ("sku", "images")

    @classmethod
    def offer(cls, cells: Cells) -> Offer:
        cells = cells.copy()
        main_images, more_images = (_images(cells.pop(name, None)) for name in ("images", "more images"))
        for name in ("price", "sale_price"):
            if isinstance(cells.get(name), str) and (amount := _WITH_CURRENCY.fullmatch(cells[name])):
                cells[name], cells["currency"] = amount.groups()
        if "price" in cells and _is_positive_amount(cells.get("sale_price")):
            cells.setdefault("regular price", cells["price"])
            if _is_current_period(cells.get("sale_price_effective_date")):
                cells["price"] = cells["sale_price"]
        product = _taken(cells, "group") or (as_text(cells["sku"]) if "sku" in cells else None)
        return Offer(product, main_images + more_images, cells, variant_image=next(iter(main_images), None))


SHOPS = (Shopify, WooCommerce, Merchant)


def _is_positive_amount(cell: Any) -> bool:
    """Some exporters write 0.00 as the sale price of a product that is not on sale."""
    meaning = interpret(cell)
    return bool(meaning and meaning.kind is Kind.NUMBER and min(meaning.values.values()) > 0)


def _is_current_period(period: Any) -> bool:
    """Whether `START/END` in ISO 8601 includes the present. True if there is none, and false if it is malformed."""
    if period is None:
        return True
    try:
        start, end = (text.strip() for text in as_text(period).split("/"))
        end_day = timedelta(days=1 if DATE.fullmatch(end) else 0)
        return _parse_instant(start) <= (now := datetime.now(UTC)) and now - end_day <= _parse_instant(end)
    except ValueError:
        return False


def _parse_instant(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _taken(cells: Cells, name: str) -> str | None:
    return as_text(cells.pop(name)) if name in cells else None


def _images(cell: Any) -> list[str]:
    texts = [] if cell is None else cell if isinstance(cell, list) else [cell]
    return [image for text in texts for image in _values(text, _BETWEEN_IMAGES)]


def _values(cell: Any, between: re.Pattern[str] = _BETWEEN_VALUES) -> list[str]:
    return [value for part in between.split(as_text(cell)) if (value := part.strip().replace("\\,", ","))]


def _unguarded(cells: Cells, lists: list[str]) -> Cells:
    """The cells as they were meant, with the columns that hold several values as lists."""
    plain = {
        name: _GUARD.sub("", cell) if isinstance(cell, str) and cell[0] == "'" else cell for name, cell in cells.items()
    }
    return plain | {name: _values(plain[name]) for name in lists if name in plain and not isinstance(plain[name], list)}
