"""Long work."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from likelens.schemas.fields import CollectionName, ErrorDetail, Name, Reply, Url, example
from likelens.schemas.items import Failure
from likelens.schemas.sources import SyncOptions
from likelens.schemas.training import TrainingOptions

JobKind = Literal["optimise", "build_index", "index", "switch", "finetune", "duplicates", "regions"]
JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class Job(Reply):
    id: str
    kind: JobKind
    collection: str
    state: JobState
    done: int
    total: int
    created: float = Field(description="Seconds since 1970.")
    result: dict[str, Any] | None = Field(default=None, description="Left out of the list of jobs.")
    error: ErrorDetail | None = None
    failed: list[Failure] = Field(default=[], description="One page of the items that failed.")

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")


class JobList(Reply):
    jobs: list[Job]


class IndexJobRequest(SyncOptions):
    model_config = example({"folder": "/srv/photos", "label_from_folder": True})

    folder: Name | None = Field(default=None, description="On the server, under an allowed path.")
    manifest: Url | None = Field(default=None, description="A URL, or on the server under an allowed path.")
    manifest_base64: str | None = Field(
        default=None, min_length=1, description="The manifest itself. `manifest` is then just the file's name."
    )
    urls: list[Url] | None = Field(fail_fast=True, default=None, max_length=1_000_000)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.given("folder", "manifest", "urls")) != 1:
            raise ValueError("give exactly one of folder, manifest and urls")
        if self.manifest_base64 and not self.manifest:
            raise ValueError("give the file's name as manifest")
        if (self.prune or self.dry_run) and self.urls is not None:
            raise ValueError("prune and dry_run need a folder or a manifest, not urls")
        return self


class FinetuneRequest(TrainingOptions):
    model_config = example({"loss": "auto", "activate": True})

    activate: bool = Field(default=False, description="Switch to the new space if the report recommends it.")
    queries: CollectionName | None = Field(default=None, description="A collection of labelled queries, to test on.")
    gallery: CollectionName | None = Field(default=None, description="A collection to search, for the report only.")
    traffic: CollectionName | None = Field(default=None, description="A collection of users' photos, to learn from.")
    keep_scratch: bool = Field(
        default=False,
        description="Leave scratch `queries` and `gallery` for you to drop. Until then the report shows them.",
    )
