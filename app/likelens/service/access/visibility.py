"""What one key can see of one collection, and how a query is rewritten to see no more."""

import hashlib
import json
from dataclasses import replace
from functools import lru_cache

from likelens import filters
from likelens.filters import NAMES, AllOf, AnyOf, Condition, Filter
from likelens.service.access.fields import FieldPolicy, list_aliases, list_ancestors
from likelens.service.access.grants import Grant
from likelens.store.records import Collection, Item
from likelens.store.tables.field_names import MAX_FIELD_NAMES, FieldNames
from likelens.store.tables.keys import get_blob_suffix
from likelens.words.tokens import ANY_FIELD, WHOLE_NAME, restrict_scope

NEVER = Condition("id", "$in", ())
MAX_PATH_LENGTH = 2048  # a filter's key has no limit of its own


class Visibility:
    """A hidden field behaves as one that no item has, and a hidden item as one that was never stored."""

    def __init__(self, grant: Grant, private_fields: tuple[str, ...], public_filter: str | None, names: str) -> None:
        documents = [text for text in (public_filter, grant.filter_json) if text]
        forced = tuple(where for text in documents if (where := filters.parse(json.loads(text))))
        self.item_filter: Filter | None = AllOf(forced) if forced[1:] else next(iter(forced), None)
        self._fields, self._shows_original = FieldPolicy(grant.fields, private_fields), grant.can_write

        is_restricted = bool(forced) or not self._fields.hides_nothing
        self.blob_suffix = get_blob_suffix(grant.key_id) if grant.key_id else " of public keys" if is_restricted else ""
        """Ends the name of each blob that is computed from the visible data alone."""
        rules = json.dumps([documents, grant.fields, private_fields]).encode()
        self.digest = hashlib.sha256(rules).hexdigest()[:16] if is_restricted else None

        field_names: FieldNames = json.loads(names)
        are_names_complete = len(field_names) < MAX_FIELD_NAMES
        text_fields = [name for name, has_text in field_names.items() if has_text]
        visible = [name for name in text_fields if self._is_visible(name)]
        needs_restricting = not self._fields.hides_nothing and (visible != text_fields or not are_names_complete)
        self._word_scopes = {
            scope: restrict_scope(scope, ["label", *visible]) if needs_restricting else scope
            for scope in (ANY_FIELD, WHOLE_NAME)
        }
        # The embedded store reads every item to load a field's column, so a public key cannot name unknown fields.
        known = {ancestor for name in field_names for alias in list_aliases(name) for ancestor in list_ancestors(alias)}
        self._known_paths = known if grant.role == "search" and are_names_complete else None

    def can_query(self, field: str) -> bool:
        if field in NAMES:
            return True
        if len(field) > MAX_PATH_LENGTH or not self._is_visible(field):
            return False
        return self._known_paths is None or not self._known_paths.isdisjoint(list_aliases(field))

    def project_item(self, item: Item) -> Item:
        if self._shows_original:
            return item
        return item._replace(metadata=self._fields.project(item.metadata), stamp=None, original=None)

    def restrict_filter(self, where: Filter | None) -> Filter | None:
        """For a filter that selects items: without its hidden fields, and with the forced filter."""
        where = where and self.hide_fields(where)
        return filters.both(where, self.item_filter) if self.item_filter else where

    def hide_fields(self, where: Filter) -> Filter:
        """A subtree that needs no change is returned as the same object."""
        if isinstance(where, Condition):
            return self.hide_condition(where)
        if isinstance(where, AllOf | AnyOf):
            parts = tuple(map(self.hide_fields, where.parts))
            if isinstance(where, AllOf) and self._fields.hides_variants:
                return AllOf(parts)  # conditions that had to hold for one variant would tell which values go together
            return where if parts == where.parts else replace(where, parts=parts)
        part = self.hide_fields(where.part)
        return where if part is where.part else replace(where, part=part)

    def hide_condition(self, condition: Condition) -> Condition:
        if condition.operator == "$contains" and (scope := self._word_scopes.get(condition.field)):
            return condition if scope == condition.field else replace(condition, field=scope)
        return condition if self.can_query(condition.field) else NEVER

    def _is_visible(self, path: str) -> bool:
        # `metadata.$word` has the tokens of ANY_FIELD, which include the words of hidden fields.
        is_reserved = any(alias.startswith("$") for alias in list_aliases(path))
        return self._fields.hides_nothing or (not is_reserved and self._fields.is_visible(path))


_create_visibility = lru_cache(maxsize=256)(Visibility)


def get_visibility(grant: Grant, collection: Collection) -> Visibility:
    if grant.can_write:
        return _create_visibility(grant, (), None, "{}")
    return _create_visibility(grant, collection.private_fields, collection.public_filter, collection.field_names)
