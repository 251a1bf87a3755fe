"""The end of a text table, which is where truncation shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_FORMATS = 64


@dataclass
class Ending:
    """XML, JSON Lines and workbooks keep the defaults, because a truncated one fails to parse."""

    has_newline: bool = True
    column_count: int = 0
    last_cells: Sequence[Any] = ()
    short_row_count: int = 0
    """The rows with fewer cells than the header."""
    trailing_names: list[str] = field(default_factory=list)
    """Our names of the columns from the last row's final cell onward."""
    _earlier_formats: set[str] = field(default_factory=set)

    def observe_row(self, cells: Sequence[Any]) -> None:
        if not self.has_newline and self.last_cells and len(self._earlier_formats) < MAX_FORMATS:
            self._earlier_formats.add(_get_number_format(self.last_cell))
        self.last_cells = cells
        self.short_row_count += len(cells) < self.column_count

    @property
    def last_cell(self) -> str:
        return str(self.last_cells[-1]) if self.last_cells else ""

    @property
    def is_mid_row(self) -> bool:
        """Whether the file stops in its only short row."""
        return not self.has_newline and self.short_row_count == 1 and len(self.last_cells) < self.column_count

    @property
    def has_unusual_number(self) -> bool:
        """Whether the last cell has a format that no earlier row has, as when `5.00` is cut to `5`, its equal."""
        number_format = _get_number_format(self.last_cell)
        return bool(number_format and self._earlier_formats) and number_format not in self._earlier_formats


def _get_number_format(cell: str) -> str:
    """Return `9.99 €` for `120.50 €`, and an empty string for a cell that does not start like a number."""
    match = re.fullmatch(r"[^\w\s]?\d+(.{0,24})", cell)
    return "9" + re.sub(r"\d", "9", match[1]) if match else ""
