"""Collections and their spaces."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from likelens.schemas.fields import CollectionName, Document, FieldNames, IndexKind, Name, Reply, Request, example


class CollectionRequest(Request):
    model_config = example({"model": "dinov2-small", "index": "auto"})

    model: Name | None = Field(
        default=None, description="A preset, a Hugging Face id, a folder, or `none` for your own vectors."
    )
    index: IndexKind | None = None
    keep_queries: bool | None = Field(
        default=None, description="Store the vectors of recent image queries, for fine-tuning. False forgets them."
    )
    regions: bool | None = Field(
        default=None, description="Search stored pictures by their parts too. A job adds them to those already stored."
    )
    scratch_of: CollectionName | None = Field(
        default=None,
        description="Make a scratch collection with that one's backbone, to hold the queries of a fine-tune. "
        "It is deleted when that job ends.",
    )
    private_fields: FieldNames | None = Field(
        default=None, description="Metadata that does not exist for keys that cannot write. It replaces the list."
    )
    public_filter: Document | None = Field(
        default=None, description="Items that fail it do not exist for keys that cannot write. `{}` removes it."
    )

    @field_validator("private_fields")
    @classmethod
    def _check_private_fields(cls, names: list[str] | None) -> list[str] | None:
        if name := next((name for name in names or () if name in ("id", "label")), None):
            raise ValueError(f"an item's {name} cannot be private; for a metadata key, write metadata.{name}")
        return names


class SpaceInfo(Reply):
    name: str
    fingerprint: str = Field(description="A hash of its model and trained weights. Unlike its name, it is not reused.")
    model: str
    dimension: int | None
    count: int
    precision: str | None
    trained: Literal["head", "blocks"] | None
    serves: list[Literal["image", "text"]] = Field(description="The kinds of query that use this space now.")


class CollectionInfo(Reply):
    name: str
    key: int = Field(description="Unlike its name, it never passes to another collection.")
    count: int
    model: str
    index: IndexKind = Field(description="The type that was asked for.")
    index_in_use: IndexKind
    index_bytes: int
    precision: str | None = Field(description="In which new images are embedded; null without a model.")
    keep_queries: bool = False
    regions: bool = False
    private_fields: list[str] = Field(default=[], description="Only a key that can write sees this setting.")
    public_filter: dict[str, Any] | None = Field(default=None, description="Only a key that can write sees it.")
    spaces: list[SpaceInfo]
    rolls_back_to: dict[Literal["image", "text"], str] | None = Field(
        default=None, description="The space that would serve each kind of query after a rollback; null without one."
    )


class CollectionList(Reply):
    collections: list[CollectionInfo]


class SpaceList(Reply):
    spaces: list[SpaceInfo]


class SwitchRequest(Request):
    model_config = example({"model": "dinov2-base"})

    space: Name | None = None
    model: Name | None = Field(default=None, description="Another backbone, with which every image is embedded again.")
    text_only: bool = Field(default=False, description="Use it for text queries alone.")

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if len(self.given("space", "model")) != 1:
            raise ValueError("give either space or model")
        return self


class Health(Reply):
    status: Literal["ok"] = "ok"
    version: str
