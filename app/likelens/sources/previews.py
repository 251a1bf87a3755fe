"""How a manifest would be read, and what a sync of it would do."""

from contextlib import suppress
from itertools import islice

from likelens.errors import InvalidInput
from likelens.fetching.urls import without_credentials
from likelens.schemas.fields import ErrorDetail
from likelens.schemas.previews import ManifestPreview, PreviewColumn, PreviewRow
from likelens.sources.manifests import Row
from likelens.sources.manifests.records import Records
from likelens.sources.sync.syncing import Sync

ROW_COUNT, MAX_IDS = 5, 1000


def build_preview(sync: Sync) -> ManifestPreview:
    """A file that cannot be indexed still shows its headers, from which the user can choose the right columns."""
    planner, problem = sync.planner, None
    try:
        sync.create_plan()
        options = sync.plan.state.options
    except InvalidInput as error:
        options, problem = planner.get_options(planner.matcher.expected), error.message
    records = Records(planner.snapshot_path, options.encoding, options.columns)
    with suppress(InvalidInput):  # the plan has met the same fault
        list(islice(records, 1))
    names = {header: name for name, header in records.layout.headers.items()}
    columns = [PreviewColumn(header=header, name=names.get(header, header)) for header in records.headers]
    shop = records.layout.shop
    preview = ManifestPreview(shop=shop and shop.__name__, columns=columns, options=options, problem=problem)
    if problem or not (manifest := sync.plan.comparison.snapshot.manifest):
        return preview
    preview.rows = [*map(_describe_row, islice(manifest.rows(), ROW_COUNT))]
    preview.columns = [PreviewColumn(**dict(column) | {"type": manifest.types.get(column.name)}) for column in columns]
    preview.count, preview.has_images = manifest.count, not manifest.key
    preview.plan = sync.describe_plan(MAX_IDS)
    preview.refusal = ErrorDetail.of(sync.plan.refusal) if sync.plan.refusal else None
    return preview


def _describe_row(row: Row) -> PreviewRow:
    image = without_credentials(row.url) if row.url else row.written
    return PreviewRow(id=row.id, label=row.label, image=image or None, metadata=row.metadata, problem=row.problem)
