"""A manifest of any format, as a stream of named cells."""

import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from likelens.common.s3 import S3Path
from likelens.errors import LikelensError
from likelens.sources.manifests import xml_files
from likelens.sources.manifests.endings import Ending
from likelens.sources.manifests.layouts import OWN_COLUMNS, WITH_IMAGES, Layout, header_form
from likelens.sources.manifests.shops import Merchant
from likelens.sources.manifests.text_files import MAX_TITLE_ROWS, Line, TextFile, invalid_manifest

JSON_SUFFIXES = (".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SUFFIXES = (*_TABLE_SUFFIXES, ".xlsx", ".xml", *JSON_SUFFIXES)
# How a spreadsheet shows, and then saves, a whole number of 12 digits or more.
_ROUNDED = re.compile(r"[1-9](?:[.,]\d{1,5})?E\+1[1-9]")


@dataclass(frozen=True)
class Record:
    line: int
    cells: dict[str, Any] = field(default_factory=dict)
    """Only those that hold something."""
    problem: str | None = None
    is_short: bool = False
    """Whether it has fewer cells than the header."""


def is_manifest(path: Path | S3Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


class Records:
    """Reads the file again for each iteration. Cells come under our names for their columns."""

    def __init__(self, path: Path, encoding: str | None = None, columns: Mapping[str, str] | None = None) -> None:
        if not is_manifest(path):
            raise invalid_manifest(path, "a manifest's name must end in .csv, .tsv, .txt, .jsonl, .xlsx or .xml.")
        self._path, self._text, self._suffix = path, TextFile(path, encoding), path.suffix.lower()
        self._chosen = {header_form(name): header for name, header in (columns or {}).items()}
        self.is_json = self._suffix in JSON_SUFFIXES
        is_table = self._suffix in _TABLE_SUFFIXES and not self._text.is_url_list()
        self.delimiter = self._text.find_delimiter(lambda lines: self._header(lines)[0]) if is_table else None
        self.layout = Layout({})
        self.headers: dict[str, None] = {}
        """The file's own names for the columns that have been seen."""
        self.names: dict[str, None] = {}
        """The columns that have been seen, those that are empty throughout too."""
        self.ending = Ending()
        """Complete after one iteration."""

    def __iter__(self) -> Iterator[Record]:
        if self._suffix == ".xml":
            self.layout = Layout.of([each[0].replace(" ", "_") for each in Merchant.names.values()], self._chosen)
            return self._objects(Record(number, cells) for number, cells in enumerate(xml_files.offers(self._path), 1))
        if self.is_json:
            first = next((record.cells for record in _json_records(self._text) if not record.problem), {})
            self.layout = Layout.of(first, self._chosen)
            return self._objects(_json_records(self._text))
        if self._suffix == ".xlsx":
            return self._workbook()
        return self._table(self._text.cells(self.delimiter) if self.delimiter else self._text.urls())

    def _objects(self, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            self.headers |= dict.fromkeys(record.cells)
            cells = self.layout.renamed(record.cells)
            self.names |= dict.fromkeys(cells)
            yield Record(record.line, {name: cell for name, cell in cells.items() if cell is not None}, record.problem)
        self._check_chosen(self.headers)

    def _workbook(self) -> Iterator[Record]:
        import openpyxl  # slow to import

        warnings.filterwarnings("ignore", module=r"openpyxl\.")  # of styles and extensions that it would not save
        try:
            with closing(openpyxl.load_workbook(self._path, read_only=True, data_only=True)) as workbook:
                visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
                best = max(visible or workbook.worksheets, key=lambda sheet: self._header(_sheet_lines(sheet))[0][0])
                yield from self._table(_sheet_lines(best))
        except LikelensError:
            raise
        except Exception as error:  # a damaged workbook raises many kinds
            raise invalid_manifest(
                self._path, f"cannot read the workbook ({error}). Save it as .xlsx without a password, or as CSV."
            ) from error

    def _header(self, lines: Iterator[Line]) -> tuple[tuple[int, int], list[str], Iterator[Line]]:
        """How good a header the lines have and how wide it is, its names, and the lines that follow it."""
        merit, names, after = -1, list[str](), list[Line]()  # without a true header, the first line stands in
        for line in islice(lines, MAX_TITLE_ROWS):
            after.append(line)
            cells = [*map(header_form, line[1])]
            if (found := Layout.of(cells, self._chosen).merit(cells)) > merit:
                merit, names, after = found, cells, []
                if merit == WITH_IMAGES:
                    break
        return (merit, len(names)), names, chain(after, lines)

    def _table(self, lines: Iterator[Line]) -> Iterator[Record]:
        (merit, _), names, lines = self._header(lines)
        self.headers = dict.fromkeys(filter(None, names))
        self._check_chosen(names)
        if merit < 1:
            advice = "Give the column of images one of these names, or name it as in --column url=HEADER."
            raise invalid_manifest(self._path, f"no column is named 'path' or 'url'. {advice}")
        self.layout = Layout.of(names, self._chosen)
        repeated = [name for name, count in Counter(filter(None, names)).items() if count > 1]
        if repeated and self.layout.shop is not Merchant:
            raise invalid_manifest(self._path, f"two columns are named '{repeated[0]}'. Rename or remove one.")
        self.names = self.layout.renamed(dict.fromkeys(filter(None, names)))
        ending = Ending(self._suffix not in _TABLE_SUFFIXES or self._text.ends_with_newline(self.delimiter), len(names))
        for line, written in lines:
            values = [*map(_clean, written)]
            if written:
                ending.observe_row(written)
            cells = {name: value for name, value in zip(names, values, strict=False) if name and value is not None}
            for name in cells.keys() & repeated:
                cells[name] = [each for its, each in zip(names, values, strict=False) if its == name and each]
            problem = None
            if any(value is not None for value in values[len(names) :]):
                problem = "it has more values than the header has columns. Quote values that hold the separator."
            elif rounded := [name for name, cell in cells.items() if _is_rounded(cell)]:
                problem = (
                    f"a spreadsheet has rounded the column '{rounded[0]}' to {cells[rounded[0]]}, which loses its last "
                    "digits. Export it again, with that column formatted as text."
                )
                cells = {name: cell for name, cell in cells.items() if name not in rounded}
            if problem or not _repeats_header(cells):
                yield Record(
                    line, self.layout.renamed(cells), problem, bool(self.delimiter) and len(written) < len(names)
                )
        ending.trailing_names = list(self.layout.renamed(dict.fromkeys(names[max(len(ending.last_cells) - 1, 0) :])))
        self.ending = ending

    def _check_chosen(self, headers: Iterable[str]) -> None:
        known = set(map(header_form, headers))
        for header in self._chosen.values():
            if header_form(header) not in known:
                raise invalid_manifest(self._path, f"no column is named '{header}'. Check --column.")


def _sheet_lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs state them wrongly
    for line, cells in enumerate(sheet.iter_rows(), 1):
        yield line, [_shown_value(cell) for cell in cells]


def _shown_value(cell: Any) -> Any:
    """A spreadsheet keeps the code 007 as the number 7 with the format 000."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _clean(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith('="') and text.endswith('"'):  # how exports stop Excel from dropping leading zeros
        text = text[2:-1]
    return text or None


def _is_rounded(cell: Any) -> bool:
    return isinstance(cell, str) and "E+" in cell and bool(_ROUNDED.fullmatch(cell))


def _repeats_header(cells: dict[str, Any]) -> bool:
    """Exports that were joined end to end repeat their header as a row."""
    return all(isinstance(value, str) and value.lstrip("\ufeff").lower() == name for name, value in cells.items())


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def _json_records(source: TextFile) -> Iterator[Record]:
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    with source.opened() as file:
        for line, text in enumerate(file, 1):
            if not text.strip():
                continue
            try:
                written = decoder.decode(text)
                if "\\u" in text:
                    json.dumps(written, ensure_ascii=False).encode()  # half a surrogate pair cannot be stored
            except (ValueError, RecursionError) as error:
                reason = error.msg if isinstance(error, json.JSONDecodeError) else error
                yield Record(line, problem=f"it is not valid JSON ({reason}). Write one whole object on each line.")
                continue
            if isinstance(written, dict):
                yield Record(line, _json_cells(written))
            else:
                yield Record(line, problem='it is not a JSON object. Write each line like {"path": "a.jpg"}.')


def _json_cells(written: dict[str, Any]) -> dict[str, Any]:
    nested = written.pop("metadata") if isinstance(written.get("metadata"), dict) else {}
    cells = {key: value for key, value in nested.items() if key not in OWN_COLUMNS}
    for key, value in written.items():
        name = key.strip().lower()
        cells[name if name in OWN_COLUMNS else key] = value
    return {name: _clean(value) for name, value in cells.items()}
