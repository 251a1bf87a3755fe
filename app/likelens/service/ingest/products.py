"""A shop names the things in a table of prices by product or by SKU, and not by the ids of their images."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from likelens.filters import AnyOf, Condition
from likelens.sources.manifests.spellings import as_text
from likelens.store.protocol import Store
from likelens.store.records import Collection, Item, Write
from likelens.store.tables.items import PAGE


def for_each_item(store: Store, collection: Collection, writes: list[Write]) -> list[list[Write]]:
    """A write of values alone, whose id is no item's, goes to the items with that label, or else with that one SKU."""
    names = [write.id for write in writes if write.is_edit]
    unknown = set(names) - store.tables.items.by_id(collection, names).keys() if names else set()
    by_label, by_sku = defaultdict(list), defaultdict(list)
    for item in _named(store, collection, unknown):
        by_label[item.label].append(item.id)
        by_sku[as_text(item.metadata.get("sku"))].append(item.id)
    return [
        [replace(write, id=each) for each in by_label[write.id] or by_sku[write.id] or [write.id]]
        if write.is_edit and write.id in unknown
        else [write]
        for write in writes
    ]


def _named(store: Store, collection: Collection, names: set[str]) -> Iterator[Item]:
    numbers = [int(name) for name in names if name.isdecimal() and len(name) < 16]
    where = AnyOf((Condition("label", "$in", tuple(names)), Condition("sku", "$in", (*names, *numbers))))
    after = 0
    while names and (page := store.select(collection.image_space, where, after, PAGE)):
        yield from page
        after = page[-1].key
