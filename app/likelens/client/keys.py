"""Stored API keys."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from likelens.client.base import Caller, Filter, path_to
from likelens.client.inputs import each_input
from likelens.schemas.items import Deleted
from likelens.schemas.keys import CreatedKey, KeyInfo, KeyList, KeyRole


class KeyCalls(Caller):
    def create_key(
        self,
        role: KeyRole,
        *,
        name: str | None = None,
        collections: str | Iterable[str] | None = None,
        filter: Filter | None = None,
        fields: str | Iterable[str] | None = None,
        rate_limit: int | None = None,
        expires_at: datetime | str | float | None = None,
    ) -> CreatedKey:
        """The reply's `key` is the secret, which cannot be read again. `rate_limit` is in requests a minute."""
        lists = {"collections": collections, "fields": fields}
        body: dict[str, Any] = {"role": role, "name": name, "filter": filter}
        body |= {"rate_limit": rate_limit, "expires_at": expires_at}
        body |= {option: list(each_input(names)) for option, names in lists.items() if names is not None}
        return self._call(CreatedKey, "POST", "/keys", body)

    def list_keys(self) -> list[KeyInfo]:
        """List the stored keys, without their secrets."""
        return self._call(KeyList, "GET", "/keys").keys

    def revoke_key(self, id: str) -> None:
        """Revoke the key with this `id`."""
        self._call(Deleted, "DELETE", path_to("keys", id))
