"""The type of a metadata column, decided from all of its cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from likelens.sources.manifests.spellings import Convention, Kind, Meaning, as_text, interpret

Converter = Callable[[Any], Any]
"""From a cell to its metadata value, or to None when it holds no value."""

_NO_VALUE = re.compile(
    r"n\.?/?a\.?|null|none|nil|nan|nat|-?inf(inity)?|tb[acd]|unknown|\\n|[-–—?.]+|#[a-z/0]+[!?]?", re.IGNORECASE
)
_CODE = re.compile(r"0\d.*|[^\s\d]*\d\S*")


class AmbiguousColumnError(Exception):
    pass


class Column:
    def __init__(self, name: str, delimiter: str | None, is_json: bool, is_text: bool = False) -> None:
        self._name = name
        self._delimiter = delimiter
        self._kinds: Counter[Kind] = Counter()
        self._words = 0
        self._has_codes = is_text
        self._only_quoted_digits = is_json
        self._proven: dict[Kind, set[Convention]] = defaultdict(set)
        self._ambiguous: dict[Kind, tuple[int, str, Meaning]] = {}

    def observe(self, line: int, cell: Any) -> None:
        if isinstance(cell, list | dict) or _is_placeholder(cell):
            return
        self._only_quoted_digits &= isinstance(cell, str) and cell.isdecimal()
        meaning = interpret(cell)
        if meaning is None:
            self._words += 1
            self._has_codes = self._has_codes or bool(_CODE.fullmatch(as_text(cell)))
            return
        self._kinds[meaning.kind] += 1
        if len(meaning.values) == 1:
            self._proven[meaning.kind].update(filter(None, meaning.values))
        else:
            self._ambiguous.setdefault(meaning.kind, (line, cell, meaning))

    @property
    def kind(self) -> Kind | None:
        """The type that the cells suggest; None if none of them holds a value."""
        if not (self._words or self._kinds):
            return None
        # A few words, such as "on request" among prices, stay as they are. One code, such as 007, makes all text.
        if self._has_codes or self._only_quoted_digits or len(self._kinds) != 1 or self._words > self._kinds.total():
            return Kind.TEXT
        return next(iter(self._kinds))

    def proven(self, kind: Kind) -> set[Convention]:
        """The conventions that some cell can be read only by, such as day first for 25/12/2024."""
        return self._proven[kind]

    def converter(self, kind: Kind, proven_in_file: set[Convention]) -> Converter:
        """A cell that cannot have this type, such as 007 among numbers, stays text."""
        if kind is Kind.TEXT:
            return _keep_as_text
        if self.kind not in (kind, Kind.TEXT, None):
            problem = f"column '{self._name}' is stored as {kind}s, and now holds {self.kind}s"
            raise AmbiguousColumnError(f"{problem}. Correct or rename it, or change its type with --overwrite.")
        convention = self._settle(*self._ambiguous[kind], proven_in_file) if kind in self._ambiguous else None

        def convert(cell: Any) -> Any:
            if (meaning := interpret(cell)) and meaning.kind is kind:
                return meaning.values.get(convention, next(iter(meaning.values.values())))
            return None if _is_placeholder(cell) else _keep_as_text(cell)

        return convert

    def _settle(self, line: int, text: str, meaning: Meaning, proven_in_file: set[Convention]) -> Convention:
        proven = self._proven[meaning.kind] or proven_in_file & meaning.values.keys()
        if len(proven) == 1:
            return next(iter(proven))
        if meaning.kind is Kind.NUMBER and not proven:
            # Programs separate with semicolons where the comma is the decimal mark.
            if self._delimiter == ";" and "," in text:
                return Convention.DECIMAL_COMMA
            if self._delimiter == "," or (self._delimiter != ";" and "." in text):
                return Convention.DECIMAL_POINT
        first, second = meaning.values.values()
        fix = (
            "Write the dates as YYYY-MM-DD."
            if meaning.kind is Kind.DATE
            else "Write the column without thousands separators, or one value with another number of decimals."
        )
        raise AmbiguousColumnError(
            f"line {line}: '{text}' in column '{self._name}' could be {first} or {second}. {fix}"
        )


def _is_placeholder(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_NO_VALUE.fullmatch(cell))


def _keep_as_text(cell: Any) -> Any:
    return cell if isinstance(cell, list | dict) else as_text(cell)
