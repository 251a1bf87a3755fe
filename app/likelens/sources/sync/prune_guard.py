"""Refuses to prune by a manifest that looks incomplete.

The plan runs this guard. The store runs it again, because a row without an id is identified only by its download.
"""

from likelens.errors import Conflict

MIN_MISSING_ITEMS = 5


def check_prunable(
    file_name: str, previous_count: int, listed_count: int, missing_count: int, fault: str | None
) -> None:
    is_mostly_missing = missing_count >= MIN_MISSING_ITEMS and 3 * missing_count > previous_count
    if fault:
        raise build_truncation_error(file_name, fault)
    if not listed_count or is_mostly_missing or missing_count >= max(previous_count, 2):
        reason = f"it lists {listed_count} items, and {missing_count} of its earlier {previous_count} are gone"
        raise build_truncation_error(file_name, reason)


def build_truncation_error(file_name: str, reason: str) -> Conflict:
    return Conflict(
        "looks_cut", f"{file_name} looks incomplete: {reason}. Export it again or, if it is right, add --force."
    )
