"""The `private_fields` and `public_filter` that a shop's feed gives its collection."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from likelens.store.records import Collection
from likelens.store.tables.sql import Sql, to_json

_COSTS = ("cost", "cost *", "* cost", "* cost *")
PRIVATE_COLUMNS = {
    "Shopify": (*_COSTS, "*custom label*", "*adwords *"),
    "WooCommerce": (*_COSTS, "purchase note", "download *", "meta: *"),
    "Merchant": (*_COSTS, "*custom label*", "auto pricing min price"),
}
"""Glob patterns, for column names with spaces in place of underscores."""
# WooCommerce writes 0 for a private product, -1 for a draft and 2 for one that awaits review.
_PUBLISHED = {"published": {"$nin": [False, 0, -1, 2, "false", "FALSE", "0", "-1", "2"]}}
PUBLIC_CONDITIONS: dict[str, dict[str, Any]] = {
    "Shopify": {
        "status": {"$nin": ["draft", "Draft", "archived", "Archived", "unlisted", "Unlisted"]},
        "published on online store": {"$nin": [False, "false", "FALSE"]},
        **_PUBLISHED,
    },
    "WooCommerce": {"visibility in catalog": {"$ne": "hidden"}, **_PUBLISHED},
}


def apply_feed_defaults(sql: Sql, collection: Collection, shop: str, column_names: Iterable[str]) -> None:
    """Call this in a write transaction, before any row of the feed is stored. `column_names` are its metadata keys.

    The column `feed_defaults` records what feeds have set. A field is made private only once, so a user can remove it
    from the list, and a `public_filter` that differs from the recorded one is a user's own and is left as it is.
    """
    select = "SELECT private_fields, public_filter, feed_defaults FROM collections WHERE key = ?"
    [stored] = sql(select, collection.key)
    private_fields, public_filter, applied = (text and json.loads(text) for text in stored)
    applied_fields, applied_filter = applied.get("private_fields", []), applied.get("public_filter", {})
    names = sorted(set(column_names))

    new_fields = [name for name in names if name not in applied_fields and _is_private(shop, name)]
    has_declined = private_fields == [] and not applied  # an empty list, set before the first sync
    if new_fields and not has_declined:
        private_fields = list(dict.fromkeys([*(private_fields or []), *new_fields]))

    default_filter = applied_filter | {
        name: test for name, test in PUBLIC_CONDITIONS.get(shop, {}).items() if name in names
    }
    if default_filter and (public_filter is None or (public_filter and public_filter == applied_filter)):
        public_filter = default_filter

    applied = {"private_fields": applied_fields + new_fields, "public_filter": default_filter}
    values = [None if value is None else to_json(value) for value in (private_fields, public_filter, applied)]
    if values != list(stored):
        update = "UPDATE collections SET private_fields = ?, public_filter = ?, feed_defaults = ? WHERE key = ?"
        sql(update, *values, collection.key)


def _is_private(shop: str, column_name: str) -> bool:
    name = column_name.lower().removeprefix("g:").replace("_", " ")
    return any(fnmatchcase(name, pattern) for pattern in PRIVATE_COLUMNS.get(shop, _COSTS))
