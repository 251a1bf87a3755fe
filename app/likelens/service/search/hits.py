"""Narrowing what the store may find, and showing what it found."""

from collections.abc import Hashable, Sequence

from likelens.filters import Condition, Filter, Not, Scalar, both
from likelens.schemas.search import Result
from likelens.store.records import Hit, Item


def results(hits: Sequence[Hit]) -> list[Result]:
    return [
        Result(id=item.id, score=score, label=item.label, metadata=item.metadata, original=item.original, box=box)
        for score, item, _, box in hits
    ]


def group_of(item: Item, field: str | None) -> Hashable:
    """An item that has no single value there is a group of its own."""
    value = item.value(field) if field else None
    return (isinstance(value, bool), value) if isinstance(value, Scalar) else item.key


def without(values: Sequence[Scalar], where: Filter | None = None, field: str = "id") -> Filter | None:
    if not values:
        return where
    return both(where, Not(Condition(field, "$in", tuple(values))))
