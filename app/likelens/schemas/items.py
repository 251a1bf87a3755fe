"""Indexing, reading and changing items."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from likelens.errors import LikelensError
from likelens.limits import MAX_BATCH
from likelens.schemas.fields import (
    Document,
    ErrorDetail,
    Identifier,
    Name,
    Reply,
    Request,
    SnapshotTime,
    Url,
    Vector,
    example,
)
from likelens.schemas.sources import SyncPlan

Outcome = Literal["indexed", "updated", "unchanged", "skipped"]
CONTENT_NEEDED = "content_needed"


class ItemChanges(Request):
    model_config = example({"label": "trail-shoe", "metadata": {"price": 49.5, "old_key": None}})

    label: Identifier | None = Field(default=None, description="The identity. Left out, it stays; null removes it.")
    metadata: Document | None = Field(
        default=None, description="Merged key by key into what is stored. Null removes a key, or as a whole all keys."
    )


class ItemFields(ItemChanges):
    """What goes with an uploaded file."""

    model_config = example({"id": "sku-1", "label": "trail-shoe", "metadata": {"price": 49.5}})

    id: Identifier | None = Field(default=None, description="By default, the SHA-256 of the content.")
    original: Url | None = Field(default=None, description="Where the image came from. By default, its `url`.")
    stamp: Name | None = Field(
        default=None,
        description="Any text that changes when the file does. An item sent with a stamp and no content is unchanged "
        "if the stored stamp is the same, and fails with content_needed if not.",
    )
    source: Identifier | None = Field(
        default=None,
        description="The synced folder that it is from. Only what has changed since its last sync is then applied, and "
        "an item that a user deleted is skipped.",
    )
    manifest: Name | None = Field(
        default=None, description="With `source`: the file that lists it. A key that it no longer gives is removed."
    )
    origin: Identifier | None = Field(
        default=None, description="With `source` and no id: the place where the source has it."
    )
    snapshot_time: SnapshotTime | None = None
    undelete: bool = Field(default=False, description="With `source`: store it even if a user deleted it.")
    overwrite: bool = Field(
        default=False, description="Let a vector replace a stored image. With `source`: replace users' edits too."
    )
    place: bool = Field(default=False, description="With `source` and no manifest: keep where the photo was taken.")


class ItemInput(ItemFields):
    url: Url | None = None
    image_base64: str | None = None
    vector: Vector | None = None
    space: Name | None = Field(default=None, description="The vector's space; required once there are several.")
    space_fingerprint: Name | None = Field(default=None, description="Chooses the space, whatever its name is.")
    backbone_vector: Vector | None = Field(default=None, description="Goes with a `vector` of a trained space.")
    revalidate: bool = Field(
        default=False,
        description="With `manifest` and `url`: only ask the host whether the image that was synced from there has "
        "changed. If there is none, fail with content_needed.",
    )

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        contents = self.given("url", "image_base64", "vector")
        has_values = self.stamp or not self.model_fields_set.isdisjoint(("label", "metadata"))
        if len(contents) > 1 or not (
            contents or (self.id and has_values) or (self.manifest and (self.id or self.origin))
        ):
            raise ValueError(
                "give exactly one of url, image_base64 and vector, or the id of an item and its new values"
            )
        return self


class IndexRequest(Request):
    model_config = example({"items": [{"id": "sku-1", "label": "trail-shoe", "url": "https://example.com/1.jpg"}]})

    items: list[ItemInput] = Field(fail_fast=True, max_length=MAX_BATCH)


class Failure(Reply):
    position: int
    id: str | None
    error: ErrorDetail

    @classmethod
    def of(cls, position: int, item_id: str | None, error: LikelensError) -> Self:
        return cls(position=position, id=item_id, error=ErrorDetail.of(error))

    def shifted(self, start: int) -> Self:
        """The same failure in a longer list, in which its batch begins at `start`."""
        return self.model_copy(update={"position": start + self.position})


class LeftOut(Reply):
    name: str
    reason: str


class IndexReply(Reply):
    indexed: int = Field(default=0, description="Items whose image or vector is new.")
    updated: int = Field(default=0, description="Items whose label or metadata followed their source, or came alone.")
    unchanged: int = Field(default=0, description="Items that had it already. With no source, values still apply.")
    skipped: int = Field(default=0, description="Items of a source that a user has deleted.")
    ids: list[str] = Field(default=[], description="Of the items that neither failed nor were skipped, in order.")
    outcomes: list[Outcome | None] = Field(default=[], description="How each item was counted, if it was.")
    failed: list[Failure] = Field(default=[], description="Each with its place in the request.")
    left_out: list[LeftOut] = Field(
        default=[], exclude_if=lambda files: not files, description="What a source holds that was not tried."
    )
    pruned: int = Field(default=0, exclude_if=lambda count: not count, description="By the client's `prune=True`.")
    plans: list[SyncPlan] = Field(
        default=[], exclude_if=lambda plans: not plans, description="Of the client's `dry_run=True`."
    )

    def add(self, outcome: Outcome | None, item_id: str | None, error: ErrorDetail | None = None) -> None:
        """A row whose image failed may still have been updated."""
        if error:
            self.failed.append(Failure(position=len(self.outcomes), id=item_id, error=error))
        elif item_id and outcome != "skipped":
            self.ids.append(item_id)
        self.outcomes.append(outcome)
        if outcome:
            setattr(self, outcome, getattr(self, outcome) + 1)

    def each(self) -> Iterator[tuple[Outcome | None, str | None, ErrorDetail | None]]:
        """What `add` was given for each item."""
        failures, ids = {failure.position: failure for failure in self.failed}, iter(self.ids)
        for position, outcome in enumerate(self.outcomes):
            if failure := failures.get(position):
                yield outcome, failure.id, failure.error
            else:
                yield outcome, None if outcome == "skipped" else next(ids), None


class Item(Reply):
    id: str
    label: str | None
    metadata: dict[str, Any]
    original: str | None = Field(default=None, description="The URL or path that it came from, without credentials.")


class StoredItem(Item):
    has_image: bool
    vector: list[float] | None = Field(default=None, description="In the space in use; only with `vector=true`.")


class ItemPage(Reply):
    items: list[StoredItem]
    next: str | None = Field(description="Pass as `after` for the next page; null on the last.")


class DeleteRequest(Request):
    model_config = example({"filter": {"brand": "acme"}})

    ids: list[Identifier] | None = Field(fail_fast=True, default=None, max_length=MAX_BATCH)
    filter: Document | None = None
    keep: Identifier | None = Field(
        default=None, description="With `ids`: the copy that stays. If it is gone, nothing is deleted: 409 keeper_gone."
    )

    @model_validator(mode="after")
    def _has_one_choice(self) -> Self:
        if len(self.given("ids", "filter")) != 1 or self.filter == {}:
            raise ValueError(
                "give either ids or a filter that is not empty; to remove everything, delete the collection"
            )
        if self.keep and (self.ids is None or self.keep in self.ids):
            raise ValueError("keep goes with ids, and must not be one of them")
        return self


class Deleted(Reply):
    deleted: int
