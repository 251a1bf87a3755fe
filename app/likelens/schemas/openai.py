"""OpenAI's protocol for embeddings, with Infinity's `modality` and `capabilities`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, field_validator, model_validator

from likelens.limits import MAX_EMBEDDING_INPUTS
from likelens.schemas.fields import Name, Phrase, Reply, Request, example

PHRASES: TypeAdapter[list[str]] = TypeAdapter(Annotated[list[Phrase], Field(fail_fast=True)])
Inputs = Annotated[list[str], Field(min_length=1, max_length=MAX_EMBEDDING_INPUTS, fail_fast=True)]


class EmbeddingsRequest(Request):
    model_config = example({"model": "siglip2", "input": ["a red shoe"]})

    input: Inputs = Field(description="Phrases; or images, as URLs or data URIs.")
    model: Name | None = Field(default=None, description="One of /v1/models. By default, that of new collections.")
    modality: Literal["text", "image"] = "text"
    encoding_format: Literal["float", "base64"] | None = Field(default=None, description="base64 is of float32.")
    dimensions: int | None = Field(default=None, description="Only the model's own, since its vectors cannot be cut.")
    user: str | None = Field(default=None, description="Ignored.")

    @field_validator("input", mode="before", json_schema_input_type=str | Inputs)
    @classmethod
    def _as_list(cls, sent: Any) -> Any:
        if isinstance(sent, list) and sent and isinstance(sent[0], int | list):
            raise ValueError("send text, because token numbers differ from one model to the next")
        return [sent] if isinstance(sent, str) else sent

    @model_validator(mode="after")
    def _has_no_image_as_text(self) -> Self:
        if "modality" not in self.model_fields_set and any(each.startswith("data:image/") for each in self.input):
            raise ValueError('to embed an image, add "modality": "image"')
        return self


class Embedding(Reply):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str


class Usage(Reply):
    prompt_tokens: int = Field(description="The tokens that the model read. An image counts as one.")
    total_tokens: int


class EmbeddingsReply(Reply):
    object: Literal["list"] = "list"
    id: str
    created: int
    model: str
    data: list[Embedding]
    usage: Usage


class ServedModel(Reply):
    object: Literal["model"] = "model"
    id: str
    created: int = Field(description="When the server started, in seconds since 1970.")
    owned_by: str = "likelens"
    capabilities: list[Literal["embed", "image_embed"]]
    dimensions: int


class ServedModelList(Reply):
    object: Literal["list"] = "list"
    data: list[ServedModel]
