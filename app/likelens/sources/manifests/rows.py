"""From a manifest's records to rows that name an image."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from likelens.common.s3 import S3Path
from likelens.common.text import composed
from likelens.sources.entries import is_url
from likelens.sources.manifests.columns import AmbiguousColumnError, Column
from likelens.sources.manifests.layouts import IMAGE_COLUMNS, KEY_HEADERS, OWN_COLUMNS, SHADOWED
from likelens.sources.manifests.products import TEXT_COLUMN, Products
from likelens.sources.manifests.records import Record, Records
from likelens.sources.manifests.repeats import FirstLines
from likelens.sources.manifests.shops import Cells, Offer
from likelens.sources.manifests.spellings import Kind, as_text
from likelens.sources.manifests.text_files import invalid_manifest
from likelens.sources.references import is_remote_reference, resolve_reference

_IMAGE_FILE = re.compile(r"\.(?:jpe?g|png|webp|avif|gif|heic)(?:$|\?)", re.IGNORECASE)
_DRIVE = re.compile(r"[a-z]:/", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """Without a problem, a row has exactly one of `path` and `url`, unless its table has values alone."""

    line: int
    path: Path | S3Path | None
    written: str
    """The path, with forward slashes, or the URL, with any credentials, as the manifest has it."""
    url: str | None
    id: str | None
    label: str | None
    metadata: dict[str, Any]
    problem: str | None
    is_last: bool = field(default=False, compare=False)
    """Whether it has values from the file's last row."""
    is_short: bool = field(default=False, compare=False)
    """Whether it has fewer cells than the header."""


class Manifest:
    """A fault of the whole file raises before the first row. A fault of one row is that row's `problem`."""

    def __init__(
        self,
        path: Path,
        encoding: str | None = None,
        columns: Mapping[str, str] | None = None,
        resolve_image: Callable[[str], Path | S3Path | str] | None = None,
    ) -> None:
        """`resolve_image` gives the file or URL that a cell names. By default, paths start at the file's directory."""
        self._path, self._records = path, Records(path, encoding, columns)
        self._resolve_image = resolve_image or partial(resolve_reference, path.absolute().parent)
        self._columns: dict[str, Column] = {}
        self.without_image: list[str] = []
        """A shop's products that have no image, once the rows have been gone through."""
        self.count, self.has_paths = 0, False
        self.fault: str | None = None
        """Why the rows may not name every item that the file was meant to."""
        self.last_line, self.is_last_row_unreadable = 0, False
        records = iter(self._records)
        first = list(islice(records, 1))  # which reads the header
        shop = self._records.layout.shop
        self._products = Products(shop) if shop else None
        self._unread: list[Record] = []
        self._last_product: str | None = None
        for record in chain(first, records):
            self._observe(record)
        self.shop_name, self.ending = shop.__name__ if shop else None, self._records.ending
        if self.ending.is_mid_row:
            self.fault = "it ends in the middle of a row"
            if shop:
                raise invalid_manifest(path, f"{self.fault}. Export or download it again.")
        names = self._records.names
        has_images = shop or not names.keys().isdisjoint((*IMAGE_COLUMNS, "vector"))
        self.key = None if has_images else next((name for name in KEY_HEADERS if name in names), None)
        """In a table of values alone, the column that names the items."""
        self._columns.pop(self.key or "", None)
        for name, cell in first[0].cells.items() if self.key and first else ():
            if name != self.key and _IMAGE_FILE.search(as_text(cell)):  # the table was meant to add these images
                raise invalid_manifest(path, f"no column is named 'path' or 'url'. Add --column url='{name}'.")
        self.has_labels = bool(shop or "label" in names) and self.key != "label"
        self.metadata_keys = [
            _key_of(name) for name in (self._columns if shop else names) if shop or name not in OWN_COLUMNS
        ]
        self.types = {_key_of(name): kind for name, column in self._columns.items() if (kind := column.kind)}
        """The type that each column's own cells suggest."""

    def rows(self, types: Mapping[str, str] | None = None) -> Iterator[Row]:
        """`types` are those that columns must keep, whatever their cells suggest."""
        known = self.types | dict(types or {})
        kinds = {name: Kind(known.get(_key_of(name), Kind.TEXT)) for name in self._columns}
        proven = {convention for name, kind in kinds.items() for convention in self._columns[name].proven(kind)}
        try:
            converters = {name: self._columns[name].converter(kind, proven) for name, kind in kinds.items()}
        except AmbiguousColumnError as error:
            raise invalid_manifest(self._path, str(error)) from None

        def converted(cells: Cells) -> Cells:
            values = ((name, converters[name](cell)) for name, cell in cells.items() if name in converters)
            return {_key_of(name): value for name, value in values if value is not None}

        if self._products:
            yield from self._product_rows(self._products, converted)
            return
        with closing(FirstLines()) as seen:
            for record in self._records:
                yield self._row(record, converted, seen)

    def _observe(self, record: Record) -> None:
        cells, images = record.cells, [_image_of(record)]
        if self._products:
            offer = self._products.shop.offer(cells)
            cells, images = offer.cells, offer.images
            if not (record.problem or offer.product):
                record = Record(record.line, record.cells, "it names no product. Fill in its handle, SKU or id.")
            elif not (record.problem or images) and record.is_short and offer.product != self._last_product:
                record = Record(
                    record.line, record.cells, "it has no image, and fewer values than the header has columns."
                )
            if record.problem:
                self._unread.append(record)
            else:
                self._products.observe(offer)
                self._last_product = offer.product
        self.last_line, self.is_last_row_unreadable = record.line, bool(record.problem)
        self.count += 1 if record.problem else len(images)
        if record.problem:
            self.fault = self.fault or f"line {record.line} cannot be read"
            return
        for name, cell in cells.items():
            if name not in OWN_COLUMNS or (self._products and name != "label"):
                if name not in self._columns:
                    is_text = bool(self._products and TEXT_COLUMN.search(name))
                    self._columns[name] = Column(name, self._records.delimiter, self._records.is_json, is_text)
                self._columns[name].observe(record.line, cell)
        self.has_paths = self.has_paths or any(not is_url(image) and self._located(image)[0] for image in images)

    def _product_rows(self, products: Products, converted: Callable[[Cells], Cells]) -> Iterator[Row]:
        current_line = 0

        def offers() -> Iterator[tuple[int, Offer]]:
            nonlocal current_line
            for record in self._records:
                current_line = record.line
                offer = products.shop.offer(record.cells)
                label = {"label": as_text(offer.cells["label"])} if "label" in offer.cells else {}
                yield record.line, offer._replace(cells=converted(offer.cells) | label)

        for record in self._unread:
            yield Row(record.line, None, "", None, None, None, {}, f"Line {record.line}: {record.problem}")
        broken = {name for record in self._unread if (name := products.shop.offer(record.cells).product)}
        self.without_image = []
        for product in products.gathered(offers(), broken):
            label = product.values.pop("label", product.name)
            label = composed(label[0] if isinstance(label, list) else label)
            if not product.images:
                self.without_image.append(product.name)
            for item_id, (image, own) in zip(product.image_ids(), product.images.items(), strict=True):
                yield Row(
                    product.line,
                    *self._located(image),
                    item_id,
                    label,
                    product.values | own,
                    None,
                    current_line == self.last_line,
                )

    def _row(self, record: Record, converted: Callable[[Cells], Cells], seen: FirstLines) -> Row:
        cells = record.cells
        own = {name: as_text(cells[name]) for name in OWN_COLUMNS if name in cells and name != self.key}
        if self.key and self.key in cells:
            own["id"] = as_text(cells[self.key])
        own |= {name: composed(own[name]) for name in own.keys() & {"id", "label"}}
        path, written, url = self._located(_image_of(record))
        if self.key:
            problem = record.problem or (
                None if "id" in own else f"it has no {self.key}. Fill one in, or remove the row."
            )
        else:
            problem = record.problem or _problem(record, written)
        if not problem and "id" in own and (first := seen.earlier(own["id"], record.line)):
            problem = f"the id '{own['id']}' is repeated from line {first}. Give each row its own id."
        flags = record.line == self.last_line, record.is_short
        if problem:
            return Row(
                record.line, None, written, None, own.get("id"), None, {}, f"Line {record.line}: {problem}", *flags
            )
        metadata = converted(cells)
        if "path" in own and "url" in own:
            metadata["url"] = own["url"]
        return Row(record.line, path, written, url, own.get("id"), own.get("label"), metadata, None, *flags)

    def _located(self, written: str) -> tuple[Path | S3Path | None, str, str | None]:
        """A row's `path`, `written` and `url`."""
        if not written:
            return None, written, None
        written = written if is_remote_reference(written) else written.replace("\\", "/")
        image = self._resolve_image(written)
        return (None, image, image) if isinstance(image, str) else (image, written, None)


def _image_of(record: Record) -> str:
    return as_text(record.cells.get("path", record.cells.get("url", "")))


def _key_of(column: str) -> str:
    return column.removeprefix(SHADOWED) if column.removeprefix(SHADOWED) in OWN_COLUMNS else column


def _problem(record: Record, written: str) -> str | None:
    if not written:
        return "it has no path or url. Fill one in, or remove the row."
    for name in OWN_COLUMNS:
        if isinstance(record.cells.get(name), list | dict):
            return f"its {name} is a list or an object. Give one piece of text."
    if "\0" in written:
        return "its path or url holds a NUL character. Remove it."
    if os.name != "nt" and _DRIVE.match(written):
        return f"'{written}' is on a Windows drive, which this machine lacks. Make the path relative to the manifest."
    return None
