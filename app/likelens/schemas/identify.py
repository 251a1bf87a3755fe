"""Naming the product in a photo, and what users say of the answers."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from likelens.limits import MAX_DIMENSION
from likelens.schemas.fields import Document, Identifier, Name, Reply, Request, Url, Vector, example
from likelens.schemas.search import CROP_HELP, Crop, Term

MAX_CANDIDATES = 32
QueryId = Annotated[str, Field(min_length=1, max_length=2 * MAX_DIMENSION, description="As /identify gave it.")]


class IdentifyOptions(Request):
    k: int = Field(default=5, ge=1, le=MAX_CANDIDATES, description="How many candidates.")
    filter: Document | None = Field(default=None, description="Only labels with an item that passes are named.")
    crop: Crop | None = Field(default=None, description=f"The part of the image: {CROP_HELP}")


class IdentifyRequest(IdentifyOptions):
    model_config = example({"url": "https://example.com/photo.jpg", "k": 3})

    id: Identifier | None = Field(default=None, description="A stored item, which is left out of the catalogue.")
    url: Url | None = None
    image_base64: str | None = None
    vector: Vector | None = None
    space: Name | None = Field(default=None, description="The vector's space; required once there are several.")

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if len(self.given("id", "url", "image_base64", "vector")) != 1 or (self.vector and self.crop):
            raise ValueError("give exactly one of id, url, image_base64 and vector; a vector has no crop")
        return self

    @property
    def term(self) -> Term:
        content = {name: getattr(self, name) for name in self.given("id", "url", "image_base64", "vector", "space")}
        return Term(**content, kind="image" if self.vector else None)


class Candidate(Reply):
    label: str
    confidence: float = Field(description="The chance that this is right, for a product that the catalogue has.")
    id: str = Field(description="The label's nearest item.")


class IdentifyReply(Reply):
    match: Candidate | None = Field(description='The first candidate, or null for "none of these".')
    candidates: list[Candidate]
    query_id: str = Field(description="For /feedback. It holds the query's vector, so any replica can take it later.")


class FeedbackRequest(Request):
    model_config = example({"query_id": "AAAAAAAAAAF_gQ", "label": "trail-shoe"})

    query_id: QueryId
    label: Identifier | None = Field(description='The right label, or null for "none of these".')


class Feedback(Reply):
    id: str
    label: str | None
    held_out: bool = Field(description="It is a test for `eval`, and is never trained on.")
    has_image: bool = Field(description="Without its photo, it serves only the model that it came from.")
    created: float = Field(description="Seconds since 1970.")


class FeedbackPage(Reply):
    feedback: list[Feedback] = Field(description="The newest first.")
    total: int


class Doubt(IdentifyReply):
    id: str = Field(description="Of its photo, and of any feedback on it.")


class Review(Reply):
    queries: list[Doubt] = Field(description="The least confident first.")
    kept: int = Field(description="How many query vectors are stored as traffic.")


class Suspect(Reply):
    id: str
    label: str
    fits: str = Field(description="The label that it lies nearer to.")
    margin: float = Field(description="By how much, as a difference of cosines.")


class SuspectList(Reply):
    suspects: list[Suspect] = Field(description="The most suspect first.")
