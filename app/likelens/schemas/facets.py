"""Counting the values of fields, and grouping by one."""

from typing import Annotated

from pydantic import Field

from likelens.limits import MAX_FACET_VALUES, MAX_FACETS
from likelens.schemas.fields import Document, Name, Reply, Request, example

Group = Annotated[bool | Name, Field(union_mode="left_to_right")]  # so that `true` in a URL is no field's name
Fields = Annotated[list[Name], Field(fail_fast=True, max_length=MAX_FACETS)]


def group_field(group: bool | str) -> str | None:
    return "label" if group is True else group or None


class FacetRequest(Request):
    model_config = example({"fields": ["brand", "tags"], "filter": {"price": {"$lt": 50}}})

    fields: Fields = Field(description="Named as in a filter.")
    filter: Document | None = Field(default=None, description="Count only the items that pass.")
    group: Group = Field(default=False, description="Count labels (true), or the values of this field, and not items.")
    limit: int = Field(default=1000, ge=1, le=MAX_FACET_VALUES, description="The most values to give for each field.")


class FacetValue(Reply):
    value: bool | int | float | str
    count: int


Facets = dict[str, list[FacetValue]]


class FacetReply(Reply):
    total: int = Field(description="How many items, or groups, were counted.")
    facets: Facets = Field(description="For each field, its most common values first.")
