"""Finding duplicates."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from likelens.limits import MAX_BATCH
from likelens.schemas.fields import Identifier, Reply, Request, example
from likelens.schemas.items import Failure

DuplicateKind = Literal["identical", "copy", "similar"]
SIMILAR_WITHIN = 0.1
Closeness = Annotated[
    float,
    Field(
        ge=0,
        le=1,
        description="How far apart `similar` items may be, as a share of the distance between unrelated items of the "
        "collection. 0 leaves that kind out.",
    ),
]


class ScanRequest(Request):
    model_config = example({"similar_within": 0.05})

    similar_within: Closeness = SIMILAR_WITHIN


class GroupMember(Reply):
    """An item with the facts of its file, which are null if it was sent as a vector."""

    id: str
    name: str = Field(description="Its `path` or `filename`, or else its id.")
    label: str | None
    width: int | None = None
    height: int | None = None
    file_bytes: int | None = None
    format: str | None = None


class DuplicateGroup(Reply):
    kind: DuplicateKind
    ids: list[str] = Field(description="Best first. Any two are duplicates of each other.")
    keep: str
    reason: str = Field(description="Why to keep that one.")
    labels: list[str | None] = Field(
        default=[],
        description="The distinct labels of its items, with null for none. With more than one, a deletion loses some.",
    )
    members: list[GroupMember] = Field(default=[], description="In the order of `ids`.")


class DuplicatePage(Reply):
    groups: list[DuplicateGroup]
    total: int
    scanned: float | None = Field(description="When the last scan ended, in seconds since 1970; null if never.")


class DismissRequest(Request):
    model_config = example({"ids": ["sku-1", "sku-2"]})

    ids: list[Identifier] = Field(
        fail_fast=True, max_length=100 * MAX_BATCH, description="No two of these are duplicates of each other."
    )
    undo: bool = Field(default=False, description="Withdraw every decision that keeps two of these apart.")

    @field_validator("ids")
    @classmethod
    def _has_two(cls, ids: list[str]) -> list[str]:
        if len(set(ids)) < 2:
            raise ValueError("give at least two different ids")
        return ids


class Dismissed(Reply):
    dismissed: int = Field(description="The items that the decision covers; 0 after `undo`.")


class Dismissal(Reply):
    ids: list[str] = Field(description="Send these with `undo` to withdraw it.")
    members: list[GroupMember]


class DismissalPage(Reply):
    dismissals: list[Dismissal] = Field(description="Those that still keep two stored items apart.")
    total: int


class Match(Reply):
    id: str
    kind: DuplicateKind
    score: float = Field(description="The cosine, in the backbone's own space.")


class CheckedImage(Reply):
    position: int
    id: str | None = Field(description="The id or the file name that was sent.")
    matches: list[Match] = Field(description="Identical items, then copies, then similar ones; at most 100.")


class CheckReply(Reply):
    results: list[CheckedImage] = Field(default=[], description="One for each image that could be read.")
    failed: list[Failure] = Field(default=[], description="Each with its place in the request.")
