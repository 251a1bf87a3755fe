"""The lines of a manifest that is saved as text, split into cells."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from likelens.errors import InvalidInput

MAX_TITLE_ROWS = 100
csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # a shop's description can hold a whole picture
_URL_ALONE = re.compile(r"https?://[^\t]+", re.IGNORECASE)
Line = tuple[int, Sequence[Any]]


def invalid_manifest(path: Path, problem: str) -> InvalidInput:
    return InvalidInput("invalid_manifest", f"{path.name}: {problem}")


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._encoding = path, encoding or "utf-8"
        self._has_open_quote = False

    @contextmanager
    def opened(self) -> Iterator[Iterator[str]]:
        try:
            with self._path.open(encoding=self._encoding) as file:
                yield chain([file.readline().removeprefix("\ufeff")], file)
        except UnicodeError as error:
            advice = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
            raise invalid_manifest(self._path, f"the file is not {self._encoding.upper()} text. {advice}") from error
        except LookupError as error:
            raise invalid_manifest(self._path, f"there is no encoding {self._encoding!r}. Check --encoding.") from error
        except OSError as error:
            raise invalid_manifest(self._path, f"cannot read the file ({error.strerror}). Check the path.") from error

    def is_url_list(self) -> bool:
        """A table would begin with its header. In a .txt file, a comma is part of the URL."""
        head = [text for _, (text,) in islice(self.urls(), 1, MAX_TITLE_ROWS)]
        may_have_columns = self._path.suffix.lower() != ".txt" and re.search("[,;|]", "".join(head))
        return bool(head and _URL_ALONE.fullmatch(head[0]) and not may_have_columns)

    def urls(self) -> Iterator[Line]:
        yield 0, ["url"]
        with self.opened() as file:
            yield from ((line, [url]) for line, text in enumerate(file, 1) if (url := text.strip()) and url[0] != "#")

    def find_delimiter(self, header_merit: Callable[[Iterator[Line]], tuple[int, int]]) -> str:
        """The one that gives the best header."""
        with self.opened() as file:
            head = list(islice(file, MAX_TITLE_ROWS))

        def merit(delimiter: str) -> tuple[int, int]:
            try:
                return header_merit(enumerate(csv.reader(head, delimiter=delimiter, skipinitialspace=True)))
            except csv.Error:
                return 0, 0

        return max(",;\t|" if self._path.suffix.lower() == ".csv" else "\t,;|", key=merit)

    def ends_with_newline(self, delimiter: str | None) -> bool:
        """A line break inside a quoted cell that is never closed does not count."""
        with self._path.open("rb") as file:
            file.seek(max(0, self._path.stat().st_size - 2))
            # In UTF-16, the last byte may be a zero.
            has_newline = file.read().rstrip(b"\0").endswith((b"\r", b"\n"))
        return has_newline and not (delimiter == "\t" and not self._quotes_between_tabs and self._has_open_quote)

    def cells(self, delimiter: str) -> Iterator[Line]:
        return self._split(delimiter, is_quoted=delimiter != "\t" or self._quotes_between_tabs)

    @cached_property
    def _quotes_between_tabs(self) -> bool:
        """Spreadsheets quote cells as in CSV. Other programs never do, and a cell may then begin with a quote."""
        try:
            return not any("\t" in cell and "\n" in cell for _, cells in self._split("\t", True) for cell in cells)
        except InvalidInput as error:
            self._has_open_quote = "unexpected end of data" in str(error.__cause__)
            return False

    def _split(self, delimiter: str, is_quoted: bool) -> Iterator[Line]:
        with self.opened() as file:
            # Without `strict`, an unclosed quote swallows the rows after it.
            quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting)
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                advice = "Close each quote, and double a quote inside a value."
                raise invalid_manifest(self._path, f"line {line} cannot be read ({error}). {advice}") from error
