"""Fine-tune reports. They are stored without images; each is inserted on reading, if its item still has it."""

import base64
import re
from html import unescape

from pydantic import BaseModel

from likelens.images import media_type, thumbnail
from likelens.store.records import Collection, Item
from likelens.store.tables import Tables

REPORT = "report page"
EMBEDDED_REPORT = "report"  # as format 1 stored it, with the images embedded
THUMBNAIL = 160
REFERENCE = re.compile(r'<img data-content="([^"]*)" alt="([^"]*)">')
EMBEDDED = re.compile(r'<img src="(data:[^"]*)" alt="([^"]*)">')
MISSING_IMAGE = '<small style="display: inline-block; width: 48%">{}: no longer stored</small>'


class StoredReport(BaseModel):
    html: str
    collections: list[str]  # those that own its images


class Reports:
    def __init__(self, tables: Tables) -> None:
        self._catalog, self._items, self._blobs = tables.catalog, tables.items, tables.blobs

    def page(self, name: str, space_name: str) -> str:
        """Return the report as self-contained HTML."""
        space = self._catalog.get(name).space_named(space_name)
        report = StoredReport.model_validate_json(self._blobs.get(space.key, REPORT))
        collections = list(filter(None, map(self._catalog.find, report.collections)))

        def insert_image(match: re.Match[str]) -> str:
            content, alt = match.groups()
            for _, item in self._find_items(alt, collections):
                if item.content == content and (uri := self._build_data_uri(item)):
                    return f'<img src="{uri}" alt="{alt}">'
            return MISSING_IMAGE.format(alt)

        return REFERENCE.sub(insert_image, report.html)

    def migrate_embedded_images(self) -> None:
        """Migrate format 1 reports, which embed their images, each in one transaction. Called once, at startup."""
        for space in self._blobs.spaces_with(EMBEDDED_REPORT):
            if html := self._blobs.find(space, EMBEDDED_REPORT):
                report = self._replace_images_with_references(html.decode())
                self._blobs.replace(space, EMBEDDED_REPORT, REPORT, report.model_dump_json().encode())

    def _replace_images_with_references(self, html: str) -> StoredReport:
        collections = self._catalog.all()
        owners: set[str] = set()

        def insert_reference(match: re.Match[str]) -> str:
            uri, alt = match.groups()
            # Compare the image too: the item's image may have been replaced, or the id may be another collection's.
            matches = [
                (owner, item) for owner, item in self._find_items(alt, collections) if self._build_data_uri(item) == uri
            ]
            owners.update(owner.name for owner, _ in matches)
            return f'<img data-content="{matches[0][1].content}" alt="{alt}">' if matches else MISSING_IMAGE.format(alt)

        return StoredReport(html=EMBEDDED.sub(insert_reference, html), collections=sorted(owners))

    def _find_items(self, alt: str, collections: list[Collection]) -> list[tuple[Collection, Item]]:
        return [(owner, item) for owner in collections for item in self._items.by_id(owner, [unescape(alt)]).values()]

    def _build_data_uri(self, item: Item) -> str | None:
        if (copy := self._items.image(item.content)) is None:
            return None
        return f"data:{media_type(copy)};base64,{base64.b64encode(thumbnail(copy, THUMBNAIL)).decode()}"
