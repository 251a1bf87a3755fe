"""Text for the terminal."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from likelens.schemas.items import Failure

FAILURES_SHOWN, LEFT_OUT_SHOWN = 20, 5


def inert(value: object) -> str:
    """Escape control characters, so that users' text cannot send commands to the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def note(text: str) -> None:
    sys.stderr.write(inert(text) + "\n")  # in one write, or a line of the server's log could come between


def note_failures(failures: Sequence[Failure]) -> None:
    for failure in failures[:FAILURES_SHOWN]:
        note(f"Failed: {failure.id or f'item {failure.position}'}: {failure.error.message}")
    if len(failures) > FAILURES_SHOWN:
        note(f"{len(failures) - FAILURES_SHOWN} more failed; --json lists them all.")


def note_left_out(left_out: Iterable[tuple[str, str]]) -> None:
    names_by_reason = defaultdict(list)
    for name, reason in left_out:
        names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        others = f" and {len(names) - LEFT_OUT_SHOWN} more; --json lists them" if len(names) > LEFT_OUT_SHOWN else ""
        note(f"Left out ({reason}): {', '.join(names[:LEFT_OUT_SHOWN])}{others}")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain columns that are never cut short, so that ids can be copied and piped."""
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, dict):
        return inert(json.dumps(value, ensure_ascii=False)) if value else ""
    return "-" if value is None else inert(value)
