"""Field types that several requests share, with their limits."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from likelens.common.text import composed
from likelens.errors import LikelensError
from likelens.limits import MAX_DIMENSION, MAX_ID_LENGTH, MAX_NESTING, MAX_TEXT_LENGTH

IndexKind = Literal["auto", "flat", "ivf", "hnsw", "ivfpq"]
MOST_KEYS = 100
COLLECTION_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


def storable(value: Any, depth: int = 0) -> Any:
    """Refuse what JSON parsers let through and a database cannot hold."""
    if isinstance(value, str):
        if "\0" in value:
            raise ValueError("text may not hold the NUL character")
        value.encode()  # a lone surrogate raises ValueError
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("numbers must be finite")
    elif isinstance(value, dict | list):
        if depth >= 2 * MAX_NESTING:  # one level of a filter can be an object and a list
            raise ValueError("it is nested too deep")
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            storable(part, depth + 1)
    return value


def _not_blank(text: str) -> str:
    if text.isspace():
        raise ValueError("the phrase is blank")
    return text


Name = Annotated[
    str, Field(min_length=1, max_length=MAX_ID_LENGTH, coerce_numbers_to_str=True), AfterValidator(storable)
]
Identifier = Annotated[Name, AfterValidator(composed)]
"""An id or a label, or a name from which ids are made."""
Url = Annotated[str, Field(min_length=1, max_length=16_384), AfterValidator(storable)]
SnapshotTime = Annotated[
    int, Field(ge=0, lt=2**53, description="From GET /sources/state. After a newer sync, the write fails: stale_plan.")
]
Phrase = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH), AfterValidator(_not_blank)]
Document = Annotated[dict[str, Any], AfterValidator(storable)]
Vector = Annotated[list[float], Field(min_length=1, max_length=MAX_DIMENSION, fail_fast=True)]
Content = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$", description="The SHA-256 of the original file.")]
CollectionName = Annotated[str, Field(pattern=COLLECTION_NAME)]
FieldNames = Annotated[list[Name], Field(max_length=1000, fail_fast=True)]


class Request(BaseModel):
    """A misspelt option is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _has_few_keys(cls, sent: Any) -> Any:
        """Each unknown key would become an error of its own, which takes a kilobyte."""
        if isinstance(sent, dict) and len(sent) > MOST_KEYS:
            unknown = next(key for key in sent if key not in cls.model_fields)
            raise ValueError(f"it has {len(sent):,} keys, and most are unknown, such as {unknown[:50]!r}")
        return sent

    def given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True)  # a command builds only the few models that it uses


def example(value: dict[str, Any]) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [value]})


class ErrorDetail(Reply):
    code: str
    message: str

    @classmethod
    def of(cls, error: LikelensError) -> Self:
        return cls(code=error.code, message=error.message)


class ErrorReply(Reply):
    error: ErrorDetail
