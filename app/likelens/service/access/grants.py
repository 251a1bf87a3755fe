"""What a key allows."""

from dataclasses import dataclass
from typing import Self

from likelens.errors import Forbidden
from likelens.schemas.keys import KeyInfo, KeyRole
from likelens.store.tables.sql import to_json


@dataclass(frozen=True)
class Grant:
    role: KeyRole
    collections: frozenset[str] | None = None
    filter_json: str | None = None
    fields: tuple[str, ...] | None = None
    key_id: str | None = None  # set only with a filter or fields, so that keys with the same view share their caches

    @classmethod
    def from_key(cls, key: KeyInfo) -> Self:
        return cls(
            key.role,
            None if key.collections is None else frozenset(key.collections),
            to_json(key.filter) if key.filter else None,
            None if key.fields is None else tuple(key.fields),
            key.id if key.filter or key.fields is not None else None,
        )

    @property
    def can_write(self) -> bool:
        return self.role == "write"

    @property
    def has_own_limits(self) -> bool:
        return self.collections is not None or self.key_id is not None

    def allows_collection(self, name: str) -> bool:
        return self.collections is None or name in self.collections

    def check_collections(self, *names: str | None) -> None:
        """The error is the same whether or not the collection exists."""
        for name in names:
            if name is not None and not self.allows_collection(name):
                raise Forbidden("collection_not_allowed", f"This key may not use the collection {name!r}.")


FULL_ACCESS = Grant("write")
NO_ACCESS = Grant("search", collections=frozenset())


class AllowList:
    """The base of each restricted counterpart of a service or a table: any member that it lacks is refused."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Forbidden("restricted_key", "This request needs a write key that is not limited to some collections.")
