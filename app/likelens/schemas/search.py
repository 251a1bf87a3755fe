"""Searching, verifying and embedding."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from likelens.limits import MAX_BATCH, MAX_BATCH_TERMS, MAX_K, MAX_OFFSET, MAX_TERMS
from likelens.schemas.facets import Facets, Fields, Group
from likelens.schemas.fields import Document, Identifier, Name, Phrase, Reply, Request, Url, Vector, example
from likelens.schemas.items import Failure, Item

CROP_HELP = "left,top,right,bottom, as fractions of the upright image."
Mode = Literal["hybrid", "visual", "keyword"]
Edges = tuple[float, float, float, float]


def crop_edges(given: Any) -> Edges:
    parts = given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else ()
    try:
        left, top, right, bottom = map(float, parts)
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"give four numbers: {CROP_HELP}") from None
    return left, top, right, bottom


def _is_none(value: object) -> bool:
    return value is None


Crop = Annotated[Edges, BeforeValidator(crop_edges, json_schema_input_type=Edges | str)]
Box = Annotated[Edges, AfterValidator(lambda edges: tuple(round(edge, 4) for edge in edges))]


class SearchOptions(Request):
    k: int = Field(default=10, ge=1, le=MAX_K, description="How many results.")
    offset: int = Field(default=0, ge=0, le=MAX_OFFSET, description="How many to skip.")
    filter: Document | None = Field(default=None, description="Conditions on id, label and metadata.")
    min_score: Annotated[float, Field(ge=-1, le=1)] | Literal["auto"] | None = Field(
        default=None, description="The lowest cosine to return. `auto` returns a confident match or nothing."
    )
    group: Group = Field(default=False, description="Only the best item of each label (true), or of a field's values.")
    mode: Mode = Field(default="hybrid", description="Whether a phrase is sought in words, in pictures, or in both.")
    facets: Fields = Field(default=[], description="Fields whose values are counted among the results.")
    exact: bool = Field(default=False, description="Compare with every vector, whatever the index.")
    rerank: bool = Field(default=False, description="Reorder the best by how they resemble each other; not for text.")
    crop: Crop | None = Field(default=None, description=f"The part of the query's only image: {CROP_HELP}")


class TextSearch(SearchOptions):
    model_config = example({"text": "a red trail shoe", "k": 5, "filter": {"price": {"$lt": 50}}})

    text: Phrase


class Term(Request):
    id: Identifier | None = None
    text: Phrase | None = None
    url: Url | None = None
    image_base64: str | None = None
    vector: Vector | None = None
    space: Name | None = Field(default=None, description="The vector's space; required once there are several.")
    kind: Literal["image", "text"] | None = Field(
        default=None, description="What the vector is of. Only an image's follows a trained head."
    )
    weight: float = Field(default=1, ge=-1000, le=1000, description="Relative to the others. Negative pushes away.")
    crop: Crop | None = Field(default=None, description=f"The part of this term's image: {CROP_HELP}")

    @property
    def is_image(self) -> bool:
        return self.text is None and self.vector is None

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if len(self.given("id", "text", "url", "image_base64", "vector")) != 1:
            raise ValueError("give exactly one of id, text, url, image_base64 and vector")
        if self.kind and self.vector is None:
            raise ValueError("only a vector has a kind")
        if self.crop and not self.is_image:
            raise ValueError("only id, url and image_base64 can have a crop")
        return self


class QuerySearch(SearchOptions):
    model_config = example({"terms": [{"id": "sku-1"}, {"text": "red", "weight": 0.5}], "k": 5})

    terms: list[Term] = Field(fail_fast=True, min_length=1, max_length=MAX_TERMS)


class BatchSearch(SearchOptions):
    """Options given here hold for each query that does not state its own. Both filters must hold."""

    model_config = example({"queries": [{"terms": [{"id": "sku-1"}]}, {"terms": [{"text": "a red shoe"}]}], "k": 5})

    queries: list[QuerySearch] = Field(fail_fast=True, min_length=1, max_length=MAX_BATCH_TERMS)

    def options_of(self, query: QuerySearch) -> SearchOptions:
        shared = self.model_fields_set - query.model_fields_set - {"queries"}
        return query.model_copy(update={name: getattr(self, name) for name in shared})


class Result(Item):
    score: float | None = Field(description="The cosine to the query; null for words that no model has read.")
    matched: list[str] | None = Field(
        default=None, exclude_if=_is_none, description="The fields in which the words were found, if any were sought."
    )
    probability: float | None = Field(
        default=None, exclude_if=_is_none, description="SigLIP's own match probability. Only for a single phrase."
    )
    box: Box | None = Field(
        default=None, exclude_if=_is_none, description="With regions: the part of the item's picture that matched."
    )


class SearchReply(Reply):
    results: list[Result]
    space: str
    took_ms: float
    truncated: bool = Field(default=False, description="A phrase was longer than the model reads, and was cut.")
    min_score: float | None = Field(
        default=None, exclude_if=_is_none, description="With `min_score=auto`: the lowest score of the results, or 1."
    )
    facets: Facets | None = Field(default=None, exclude_if=_is_none, description="If they were asked for.")
    total: int | None = Field(default=None, exclude_if=_is_none, description="How many results the facets count.")


class FoundObject(Reply):
    box: Box = Field(description=f"Its part of the query: {CROP_HELP}")
    results: list[Result]
    facets: Facets | None = Field(default=None, exclude_if=_is_none, description="If they were asked for.")
    total: int | None = Field(default=None, exclude_if=_is_none, description="How many results the facets count.")

    @classmethod
    def of(cls, box: Edges, reply: SearchReply) -> Self:
        return cls(box=box, results=reply.results, facets=reply.facets, total=reply.total)


class ObjectsReply(Reply):
    objects: list[FoundObject] = Field(description="The clearest first.")
    took_ms: float


class BatchReply(Reply):
    replies: list[SearchReply | None] = Field(description="One for each query, in order; null where it failed.")
    failed: list[Failure] = Field(description="Each with its place in the request.")
    took_ms: float


class VerifyReply(Reply):
    score: float = Field(description="The cosine of the two images.")
    same: bool
    threshold: float = Field(description="The lowest cosine that counts as the same identity.")


class FitRequest(Request):
    model_config = example({"false_match_rate": 0.01})

    false_match_rate: float = Field(default=0.05, ge=0.001, le=0.5, description="The share of strangers let through.")


class Threshold(Reply):
    """The rates are measured on labels that the threshold under test was not fitted on, nor the space trained on."""

    threshold: float
    false_match_rate: float = Field(description="Strangers that were taken for a match.")
    miss_rate: float | None = Field(description="True matches that were lost; null if no label has distinct shots.")
    stranger_trials: int
    match_trials: int


class Thresholds(Reply):
    space: str
    false_match_rate: float = Field(description="The rate that was asked for.")
    labels: int = Field(description="How many took part.")
    search: Threshold = Field(description="For /identify and `min_score=auto`: the most doubt.")
    pair: Threshold = Field(description="For /verify: the lowest cosine.")


class EmbedRequest(Request):
    model_config = example({"texts": ["a red trail shoe"]})

    texts: list[Phrase] = Field(fail_fast=True, min_length=1, max_length=MAX_BATCH)


class EmbedReply(Reply):
    vectors: list[list[float]]
    space: str
    truncated: bool = Field(default=False, description="A phrase was longer than the model reads, and was cut.")
