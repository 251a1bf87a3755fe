"""What a piece of text may mean: a number, a date or a boolean, under each convention that people write them in."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import Any


class Kind(StrEnum):
    NUMBER = auto()
    DATE = auto()
    BOOLEAN = auto()
    TEXT = auto()


class Convention(Enum):
    DECIMAL_POINT = auto()
    DECIMAL_COMMA = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()


@dataclass(frozen=True)
class Meaning:
    kind: Kind
    values: dict[Convention | None, Any]
    """Under None if conventions make no difference; otherwise under each convention that can read the text."""


_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₫฿₴₱]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|kr\.?|zł|Kč)"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?:{_CURRENCY} ?(?P<inner_sign>-?))?(?P<digits>[\d.,](?:[\d.,' ]*\d)?)"
    rf"(?P<exponent>[eE][-+]\d\d?)?(?: ?(?:{_CURRENCY}|(?P<percent>%)))?",
    re.ASCII,
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_PLAIN_CHARACTERS = _FULL_WIDTH | str.maketrans("\u00a0\u202f\u2009’−", "   '-")
_DIGITS = {
    convention: re.compile(
        rf"(?P<whole>0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}(?!,)|)"
        rf"(?:[{decimal}](?P<fraction>\d+))?"
    )
    for convention, decimal, group in ((Convention.DECIMAL_POINT, ".", ","), (Convention.DECIMAL_COMMA, ",", "."))
}
_PHONE_NUMBER = re.compile(r"\+[\d ]{7,}")
# A longer number is a code, and would lose digits as a float.
_MAX_WHOLE_DIGITS = 15

_DAY_AND_TIME = re.compile(
    r"(?P<day>.+?)(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>[AP]M)?"
    r" ?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
# Short years are left out where the text could be a version (1.2.10) or a list of sizes (10-12-14).
_DAY_FORMATS: list[tuple[re.Pattern[str], dict[Convention | None, str]]] = [
    (re.compile(r"\d{4}([-/.])\d\d?\1\d\d?"), {None: "%Y %m %d"}),
    (re.compile(r"\d\d?\. ?\d\d?\. ?\d{4}"), {None: "%d %m %Y"}),
    (re.compile(r"\d\d\.\d\d\.\d\d"), {None: "%d %m %y"}),
    (re.compile(r"\d\d?([-/])\d\d?\1\d{4}"), {Convention.DAY_FIRST: "%d %m %Y", Convention.MONTH_FIRST: "%m %d %Y"}),
    (re.compile(r"\d\d?/\d\d?/\d\d"), {Convention.DAY_FIRST: "%d %m %y", Convention.MONTH_FIRST: "%m %d %y"}),
    (re.compile(r"\d\d?[- ][A-Za-z]{3}[- ]\d{4}"), {None: "%d %b %Y"}),
    (re.compile(r"\d\d?-[A-Za-z]{3}-\d\d"), {None: "%d %b %y"}),
    (re.compile(r"\d\d? [A-Za-z]{4,9} \d{4}"), {None: "%d %B %Y"}),
    (re.compile(r"[A-Za-z]{3}\.? \d\d?,? \d{4}"), {None: "%b %d %Y"}),
    (re.compile(r"[A-Za-z]{4,9} \d\d?,? \d{4}"), {None: "%B %d %Y"}),
]
_MAX_LENGTH = 64


def interpret(cell: Any) -> Meaning | None:
    """What a cell means, or None if it is plain text. A cell that a workbook or JSON has typed keeps its type."""
    if isinstance(cell, str):
        return _interpret_text(cell) if len(cell) <= _MAX_LENGTH else None
    if isinstance(cell, bool):
        return Meaning(Kind.BOOLEAN, {None: cell})
    if isinstance(cell, int | float):
        return Meaning(Kind.NUMBER, {None: cell})
    if isinstance(cell, date):
        return Meaning(Kind.DATE, {None: as_text(cell)})
    return None


def as_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime):
        if cell.tzinfo:  # in one zone, text order is time order
            return cell.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
        return cell.date().isoformat() if cell.time() == time() else cell.isoformat(timespec="seconds")
    return str(cell)


@lru_cache(maxsize=4096)
def _interpret_text(text: str) -> Meaning | None:
    if text.lower() in _BOOLEANS:
        return Meaning(Kind.BOOLEAN, {None: _BOOLEANS[text.lower()]})
    text = text.translate(_PLAIN_CHARACTERS)
    for kind, read in ((Kind.NUMBER, _numbers), (Kind.DATE, _dates)):
        if values := read(text):
            agreed = len(values) > 1 and len(set(values.values())) == 1
            return Meaning(kind, {None: values.popitem()[1]} if agreed else values)
    return None


def _numbers(text: str) -> dict[Convention | None, Any]:
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = "-" + text[1:-1]
    amount = _AMOUNT.fullmatch(text)
    if not amount or _PHONE_NUMBER.fullmatch(text):
        return {}
    sign = amount["sign"] or amount["inner_sign"] or ""
    exponent = amount["exponent"] or ("e-2" if amount["percent"] else "")
    values: dict[Convention | None, Any] = {}
    for convention, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(amount["digits"]):
            whole, fraction = re.sub(r"\D", "", digits["whole"]), digits["fraction"] or ""
            if len(whole) <= _MAX_WHOLE_DIGITS:
                plain = f"{sign}{whole}.{fraction}{exponent}"
                values[convention] = float(plain) if fraction or exponent else int(sign + whole)
    return values


def _dates(text: str) -> dict[Convention | None, Any]:
    values: dict[Convention | None, Any] = {}
    if written := _DAY_AND_TIME.fullmatch(text):
        formats = next((formats for pattern, formats in _DAY_FORMATS if pattern.fullmatch(written["day"])), {})
        for convention, day_format in formats.items():
            with suppress(ValueError, OverflowError):
                day = datetime.strptime(re.sub(r"[-/., ]+", " ", written["day"]), day_format)
                values[convention] = as_text(datetime.combine(day, _time_of_day(written)))
    return values


def _time_of_day(written: re.Match[str]) -> time:
    if not written["hour"]:
        return time()
    hour = int(written["hour"])
    if written["half"]:
        hour = hour % 12 + (12 if written["half"].upper() == "PM" else 0)
    zone = (written["zone"] or "").upper().replace("UTC", "Z")
    return time.fromisoformat(f"{hour:02}{written['rest']}{zone}")
