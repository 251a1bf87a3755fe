"""Which metadata fields a key can see."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from likelens.common.text import composed
from likelens.filters import NAMES

# A filter reaches the field `cost` as `metadata.cost` too, and each variant's own value is `variants.cost`.
ALIAS_PREFIXES = ("metadata.", "variants.")
_CONTAINERS = (dict, list)


def list_aliases(path: str) -> Iterator[str]:
    """`path`, and then `path` without each leading prefix in turn."""
    yield path
    while path.startswith(ALIAS_PREFIXES):
        path = path.partition(".")[2]
        yield path


def list_ancestors(path: str) -> Iterator[str]:
    """`a.b.c`, `a.b` and `a`."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def _fold_case(path: str) -> str:
    return composed(path).casefold()


class FieldPolicy:
    """A path is visible if it lies at or under an allowed field, and not at or under a private one.

    Private fields match in any case, since a feed's `Cost per item` is stored as `cost per item`.
    """

    def __init__(self, allowed: Iterable[str] | None, private: Iterable[str]) -> None:
        self._allowed = (
            None if allowed is None else {name.removeprefix("metadata.") for name in allowed if name not in NAMES}
        )
        self._private = {[*list_aliases(_fold_case(name))][-1] for name in private}
        self._longest_name = max(map(len, [*self._private, *(self._allowed or ())]), default=0)
        self.hides_nothing = allowed is None and not self._private
        self.hides_variants = "variants" in self._private
        self._classify_stored_path = lru_cache(maxsize=4096)(self._classify_path)

    def is_visible(self, path: str) -> bool:
        """For a path into the metadata. A path above an allowed field is not visible, as it could hold a scalar."""
        return self._classify_path(path) == (True, False)

    def project(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """The metadata without its hidden fields."""
        if self.hides_nothing:
            return metadata
        return self._project_object("", metadata)

    def _project_object(self, prefix: str, members: dict[str, Any]) -> dict[str, Any]:
        projected = {}
        for key, value in members.items():
            is_allowed, is_private = self._classify_stored_path(prefix + key)
            if is_private:
                continue
            if type(value) in _CONTAINERS:
                value = self._project_container(prefix + key, value, is_allowed)
            if is_allowed or (value and type(value) in _CONTAINERS):
                projected[key] = value
        return projected

    def _project_container(self, path: str, value: Any, is_allowed: bool) -> Any:
        """A container that is not allowed itself keeps only the allowed paths inside it."""
        if type(value) is dict:
            return self._project_object(f"{path}.", value)
        elements = (
            self._project_container(path, each, is_allowed) if type(each) in _CONTAINERS else each for each in value
        )
        return [each for each in elements if is_allowed or (each and type(each) in _CONTAINERS)]

    def _classify_path(self, path: str) -> tuple[bool, bool]:
        """Whether it is allowed, and whether it is private."""
        is_allowed = self._allowed is None or self._lies_under(path, self._allowed)
        return is_allowed, self._lies_under(_fold_case(path), self._private)

    def _lies_under(self, path: str, fields: set[str]) -> bool:
        limit = self._longest_name + 1  # which keeps the time linear in the length of `path`
        return any(not fields.isdisjoint(list_ancestors(alias[:limit])) for alias in list_aliases(path))
