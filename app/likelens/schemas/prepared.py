"""Indexing images that were decoded and embedded on other machines."""

from typing import Annotated

from pydantic import Field

from likelens.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from likelens.schemas.fields import Content, Name, Reply, Request, Vector, example
from likelens.schemas.items import ItemFields

MAX_PREPARED = 64
OUTDATED = "plan_outdated"
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=1, le=MAX_PIXELS, description="Of the upright original.")]


class PlanRequest(Request):
    model_config = example({"contents": []})

    contents: list[Content] = Field(fail_fast=True, default=[], max_length=MAX_PREPARED)


class PlannedEncoder(Reply):
    key: int = Field(description="Unlike its name, a space's key never passes to another space.")
    space: str
    model: str = Field(description="The exact recipe, as JSON.")
    weights: str | None = Field(description="The blob with trained blocks.")
    build: str | None = Field(description="The adopted build of lower precision.")
    blobs: list[str]
    regions: bool = Field(default=False, description="Whether its output must have regions.")


class InputRules(Reply):
    """The server's settings that whoever reads images for it must follow."""

    allow_private_urls: bool
    user_agent: str
    max_megapixels: int | None


class Plan(InputRules):
    encoders: list[PlannedEncoder]
    known: list[str] = Field(description="Those of the contents that need no embedding.")


class Region(Request):
    box: tuple[Share, Share, Share, Share]
    vector_base64: str = Field(max_length=2**16, description="Little-endian float16.")


class EncoderOutput(Request):
    key: int = Field(description="The encoder's, in the plan.")
    build: Name = Field(description="float32, bfloat16 or the plan's build.")
    vector: Vector = Field(description="Before any trained head.")
    regions: list[Region] = Field(fail_fast=True, default=[], max_length=64)


class PreparedImage(Request):
    copy_base64: str = Field(description="The working copy: a small JPEG or PNG without metadata.")
    taken: str | None = Field(pattern=r"^[0-9]{4}(-[0-9]{2}){2}T[0-9]{2}(:[0-9]{2}){2}$")
    width: Side
    height: Side
    file_bytes: int = Field(ge=1, le=MAX_IMAGE_BYTES)
    format: str = Field(default="JPEG", pattern=r"^[A-Z]{3,4}$", description="Of the original.")
    outputs: list[EncoderOutput] = Field(fail_fast=True, min_length=1)


class PreparedItem(ItemFields):
    content: Content
    filename: Name | None = None


class PreparedRequest(Request):
    items: list[PreparedItem] = Field(fail_fast=True, max_length=MAX_PREPARED)
    images: dict[Content, PreparedImage] = Field(
        default={}, max_length=MAX_PREPARED, description="By content. Those that the plan knows are left out."
    )

    def without_image(self) -> list[str]:
        return [item.content for item in self.items if item.content not in self.images]
