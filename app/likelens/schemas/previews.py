"""How a manifest would be read."""

from typing import Any

from pydantic import Field

from likelens.schemas.fields import ErrorDetail, Reply
from likelens.schemas.sources import ColumnType, StoredOptions, SyncPlan


class PreviewColumn(Reply):
    header: str
    name: str = Field(description="What it is read as, such as `url`, `label` or a metadata key.")
    type: ColumnType | None = Field(default=None, description="Null unless it gives metadata.")


class PreviewRow(Reply):
    id: str | None
    label: str | None
    image: str | None = Field(description="Its URL, without credentials, or its path.")
    metadata: dict[str, Any]
    problem: str | None = Field(description="Why this row would fail.")


class ManifestPreview(Reply):
    shop: str | None = Field(description="Shopify, WooCommerce or Merchant, if it is a shop's feed.")
    columns: list[PreviewColumn]
    count: int = Field(default=0, description="Its rows or, in a shop's feed, the mentions of an image.")
    has_images: bool = Field(default=True, description="False for a table that only changes stored items' values.")
    rows: list[PreviewRow] = Field(default=[], description="The first five items.")
    problem: str | None = Field(default=None, description="Why the file cannot be indexed with these columns.")
    options: StoredOptions = Field(default=StoredOptions(), description="Those given, over those that are stored.")
    plan: SyncPlan | None = Field(default=None, description="What a sync would do, with up to 1,000 ids of each kind.")
    refusal: ErrorDetail | None = Field(default=None, description="The guard that a sync would fail.")
