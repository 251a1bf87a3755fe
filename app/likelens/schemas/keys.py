"""Stored API keys."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from likelens.schemas.fields import CollectionName, Document, FieldNames, Name, Reply, Request, example

KeyRole = Literal["write", "read", "search"]
KEY_PREFIX = "lk_"


def _assume_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class KeyRequest(Request):
    model_config = example({"name": "storefront", "role": "search", "collections": ["shop"], "rate_limit": 600})

    role: KeyRole
    name: Name | None = Field(default=None, description="A note on where the key is used.")
    collections: list[CollectionName] | None = Field(
        default=None, min_length=1, max_length=1000, fail_fast=True, description="The only collections that it may use."
    )
    filter: Document | None = Field(default=None, description="Items that fail it do not exist for this key.")
    fields: FieldNames | None = Field(default=None, description="Other metadata does not exist for this key.")
    rate_limit: int | None = Field(default=None, ge=1, le=10**9, description="Requests a minute, on each replica.")
    expires_at: Annotated[datetime, AfterValidator(_assume_utc)] | None = Field(
        default=None, description="ISO 8601, in UTC unless it has a zone; or seconds since 1970."
    )

    @model_validator(mode="after")
    def _check_write_role(self) -> Self:
        if self.role == "write" and (self.filter or self.fields is not None):
            raise ValueError("filter and fields need the role read or search; limit a write key with collections")
        return self


class KeyInfo(Reply):
    id: str
    name: str | None
    role: KeyRole
    collections: list[str] | None
    filter: dict[str, Any] | None
    fields: list[str] | None
    rate_limit: int | None
    expires_at: float | None = Field(description="Seconds since 1970.")
    created: float = Field(description="Seconds since 1970.")


class CreatedKey(KeyInfo):
    key: str = Field(description="The secret. Only its hash is stored, so it cannot be shown again.")


class KeyList(Reply):
    keys: list[KeyInfo] = Field(description="Oldest first, including those that have expired.")
