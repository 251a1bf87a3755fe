"""Manifests that are downloaded or uploaded. Their rows can name URLs, but never a file or a bucket."""

import base64
import re
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urljoin

from likelens.common.progress import Watch
from likelens.errors import InvalidInput
from likelens.schemas.sources import origin_digest
from likelens.sources.manifests import is_manifest
from likelens.sources.protocol import Source, create_temporary_path
from likelens.sources.references import is_remote_reference

TIMEOUT_SECONDS = 600
_FEED_URL = re.compile(
    r"[^?#]*/[^?#]*\.(csv|tsv|txt|xml|jsonl|ndjson|xlsx)([?#].*)?|.*[?&]\w+=(csv|tsv|xml)([&#].*)?", re.I
)
_SUFFIX_BY_SIGNATURE = {b"<": ".xml", b"{": ".jsonl", b"PK\x03\x04": ".xlsx"}


def looks_like_feed(url: str) -> bool:
    return bool(_FEED_URL.fullmatch(url))


class UrlSource(Source):
    def __init__(
        self, url: str, allow_private: bool = True, user_agent: str = "likelens", check_cancelled: Watch = lambda: None
    ) -> None:
        from likelens.fetching import redact  # slow to import

        self._url, self._redacted_url = url, redact(url)
        self._allow_private, self._user_agent, self._check_cancelled = allow_private, user_agent, check_cancelled
        self.name = self._redacted_url.split("/")[2]
        has_path = self._redacted_url.count("/") > 2
        self.location, _, self._base_name = (self._redacted_url + ("" if has_path else "/")).rpartition("/")
        # One script may give several feeds by its query, and they must not prune each other's items.
        query = url.partition("?")[2]
        self.file_name = (self._base_name or "feed") + (f"?{origin_digest(query)[:8]}" if query else "")

    def get_file(self) -> Path:
        return self._download

    def resolve_image(self, reference: str) -> str:
        return _join_url(self._url, reference)

    @cached_property
    def _download(self) -> Path:
        from likelens.fetching import Fetcher
        from likelens.images.formats import is_web_page

        path = create_temporary_path(self, self._base_name)
        fetcher = Fetcher(self._allow_private, TIMEOUT_SECONDS, user_agent=self._user_agent)
        with closing(fetcher), path.open("w+b") as file:
            fetcher.download(self._url, file, self._check_cancelled)
            file.seek(0)
            head = file.read(1024)
        if is_web_page(head):
            message = f"{self._redacted_url} gives a web page, not a feed. Check that it needs no login."
            raise InvalidInput("invalid_manifest", message)
        if is_manifest(path):
            return path
        head = head.lstrip(b"\xef\xbb\xbf \r\n")
        suffix = next((suffix for start, suffix in _SUFFIX_BY_SIGNATURE.items() if head.startswith(start)), ".csv")
        return path.rename(path.with_name(path.name + suffix))


class UploadSource(Source):
    def __init__(self, file_name: str, content_base64: str, received_at: float | None = None) -> None:
        try:
            content = base64.b64decode(content_base64, validate=True)
        except ValueError as error:
            raise InvalidInput("invalid_request", "manifest_base64 is not valid base64.") from error
        self.name, self.location, self.file_name, self.received_at = "upload", "upload:", file_name, received_at
        self._path = create_temporary_path(self, file_name)
        self._path.write_bytes(content)

    def get_file(self) -> Path:
        return self._path

    def resolve_image(self, reference: str) -> str:
        return _join_url(self.location, reference)


def _join_url(base: str, reference: str) -> str:
    with suppress(ValueError):  # it then fails as a URL
        return reference if is_remote_reference(reference) else urljoin(base, reference)
    return reference
