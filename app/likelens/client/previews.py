"""A look at a manifest before it is indexed."""

import base64
from collections.abc import Mapping

from likelens.client.base import Caller, PathLike
from likelens.schemas.previews import ManifestPreview
from likelens.sources.entries import Entry, is_url, printable
from likelens.sources.opening import parse_path


class PreviewCalls(Caller):
    def preview(self, manifest: PathLike, *, columns: Mapping[str, str | None] | None = None) -> ManifestPreview:
        """How a manifest or feed would be read. A file is sent to the server, which also fetches a URL."""
        body = {"manifest": str(manifest), "columns": dict(columns or {}), "encoding": self.encoding}
        if not is_url(manifest):
            content = base64.b64encode(Entry(content=parse_path(manifest)).read()).decode()
            body |= {"manifest": printable(parse_path(manifest).name), "manifest_base64": content}
        return self._call(ManifestPreview, "POST", "/preview/manifest", body, repeatable=True)
