"""Unique names for sources, manifests and spaces."""

from collections.abc import Container
from itertools import count


def find_unused_name(name: str, used_names: Container[str | None]) -> str:
    """Return `name`, or else the first of `name-2`, `name-3` and so on that is not in `used_names`."""
    return name if name not in used_names else next(new for n in count(2) if (new := f"{name}-{n}") not in used_names)
