"""A token is the hash of a word, its scope and its collection.

So no text of a user's reaches a full-text query, and an index holds no readable remains of deleted items. Tokens are
stored: a change to them, or to `splitting`, needs a migration that makes them again.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from xxhash import xxh3_64_hexdigest

from likelens.common.field_paths import PICTURED, VARIANTS, to_list
from likelens.words.splitting import name_form, stored_words

ANY_FIELD, WHOLE_NAME = "$word", "$name"  # the other scopes are fields, whose names cannot start like this
# After a field, the scopes of the words in its links and of its whole names. No filter can hold a NUL, and so name one.
_LINKS, _NAMES, _SCOPE_SEPARATOR = "\0links", "\0names", "\0\0"
MOST_TOKENS = 60_000  # of one item, which PostgreSQL can still index
SHORT_TEXT = 100
_NAMING_FIELD = re.compile(
    r"title|name|brand|(?<![a-z])(?:sku|(?:bar)?code|gtin|ean|upc|isbn|mpn|id|handle)s?(?![a-z])"
)


def tokens(collection: int, scope: str, words: Iterable[str]) -> list[str]:
    prefix = scope if scope.partition("\0")[0] in ("metadata.id", "metadata.label") else scope.removeprefix("metadata.")
    return [xxh3_64_hexdigest(f"{prefix}\0{word}".encode(), collection)[:12] for word in words]


def list_token_groups(collection: int, scope: str, words: Iterable[str]) -> list[list[str]]:
    """For each word, the tokens of which an item needs one. `scope` may come from `restrict_scope`."""
    scopes = scope.split(_SCOPE_SEPARATOR)[1:] or (
        [scope] if scope in (ANY_FIELD, WHOLE_NAME) else [scope, scope + _LINKS]
    )
    words = list(words)
    return [list(group) for group in zip(*(tokens(collection, each, words) for each in scopes), strict=True)]


def restrict_scope(scope: str, fields: Iterable[str]) -> str:
    """ANY_FIELD or WHOLE_NAME, as if items had only these fields. `fields` must include `label`."""
    scopes = fields if scope == ANY_FIELD else (field + _NAMES for field in fields if _is_naming(field))
    return _SCOPE_SEPARATOR.join([scope, *scopes])


def is_indexed(field: str, value: Any) -> bool:
    return any(_texts_in(field, value))


def tokens_of_item(collection: int, item_id: str, label: str | None, metadata: dict[str, Any]) -> str:
    found: set[str] = set()
    foreign_texts = _find_texts_of_other_images(metadata)
    for field, text in texts_of(item_id, label, metadata):
        repeats = field != "id" and len(text) <= SHORT_TEXT
        names_item = not foreign_texts or (field.removeprefix(f"{VARIANTS}."), text) not in foreign_texts
        found.update((_remembered if repeats else _tokens_of_text)(collection, field, text, names_item))
    return " ".join(islice(sorted(found), MOST_TOKENS))


def texts_of(item_id: str, label: str | None, metadata: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each text of an item, with its field as a filter names it."""
    yield "id", item_id
    if label:
        yield "label", label
    for key, value in metadata.items():
        yield from _texts_in(f"metadata.{key}" if key in ("id", "label") else key, value)


def words_by_scope(field: str, text: str) -> dict[str, Collection[str]]:
    """The words in ids and links say nothing of a picture, so only a filter on their own field finds them."""
    words = stored_words(text)
    return {
        field: words,
        ANY_FIELD: () if field == "id" or _is_link(text) else words,
        WHOLE_NAME: [name_form(text)] if _is_naming(field) else (),
    }


def _find_texts_of_other_images(metadata: dict[str, Any]) -> set[tuple[str, str]]:
    """The fields and texts that belong only to variants which another image of the product shows."""
    foreign: set[tuple[str, str]] = set()
    own: set[tuple[str, str]] = set()
    for variant in to_list(metadata.get(VARIANTS)):
        if isinstance(variant, dict):
            texts = (text for key, value in variant.items() if _is_naming(key) for text in _texts_in(key, value))
            (foreign if variant.get(PICTURED) is False else own).update(texts)
    return foreign - own


def _is_link(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def _texts_in(field: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for element in value:
            yield from _texts_in(field, element)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _texts_in(f"{field}.{key}", inner)
    elif type(value) is int and _is_naming(field):  # a table's barcodes are read as numbers
        yield field, str(value)


@lru_cache(maxsize=1024)
def _is_naming(field: str) -> bool:
    return field == "label" or bool(_NAMING_FIELD.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", field).lower()))


def _tokens_of_text(collection: int, field: str, text: str, names_item: bool) -> list[str]:
    """A variant's SKU names only its own image. The product's other images have its words, and so rank lower."""
    by_scope = words_by_scope(field, text) | ({} if names_item else {WHOLE_NAME: ()})
    by_scope[field + _NAMES] = by_scope[WHOLE_NAME]
    if _is_link(text):
        by_scope[field + _LINKS] = by_scope.pop(field)
    return [token for scope, words in by_scope.items() for token in tokens(collection, scope, words)]


_remembered = lru_cache(maxsize=4096)(_tokens_of_text)
