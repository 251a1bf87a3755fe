"""Finding duplicates."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from likelens.client.base import Caller
from likelens.client.inputs import each_input
from likelens.client.queries import replies_to
from likelens.limits import MAX_BATCH
from likelens.schemas.duplicates import (
    SIMILAR_WITHIN,
    CheckReply,
    Dismissal,
    DismissalPage,
    Dismissed,
    DuplicateGroup,
    DuplicatePage,
)
from likelens.schemas.jobs import Job
from likelens.schemas.sources import SyncOptions


class DuplicateCalls(Caller):
    def find_duplicates(self, *, similar_within: float = SIMILAR_WITHIN) -> Job:
        """Start a scan. Once it is done, `duplicates` gives the groups."""
        return self._call(Job, "POST", "/jobs/duplicates", {"similar_within": similar_within})

    def duplicate_page(self, offset: int = 0, limit: int = 100, kind: str | None = None) -> DuplicatePage:
        """Return one page of the groups of the last scan."""
        return self._call(DuplicatePage, "GET", "/duplicates", params={"offset": offset, "limit": limit, "kind": kind})

    def duplicates(self, kind: str | None = None) -> list[DuplicateGroup]:
        """Every group of the last scan."""
        page = self.duplicate_page(0, MAX_BATCH, kind)
        for offset in range(MAX_BATCH, page.total, MAX_BATCH):
            page.groups += self.duplicate_page(offset, MAX_BATCH, kind).groups
        return page.groups

    def dismiss_duplicates(self, ids: Iterable[str], *, undo: bool = False) -> int:
        """Remember that no two of these items are duplicates."""
        body = {"ids": list(each_input(ids)), "undo": undo}
        return self._call(Dismissed, "POST", "/duplicates/dismiss", body, repeatable=True).dismissed

    def dismissals(self) -> list[Dismissal]:
        """Every group of items that was dismissed."""
        found: list[Dismissal] = []
        while True:
            params = {"offset": len(found), "limit": MAX_BATCH}
            page = self._call(DismissalPage, "GET", "/duplicates/dismissed", params=params)
            found += page.dismissals
            if len(found) >= page.total:
                return found

    def check_duplicates(
        self, images: Any, *, similar_within: float = SIMILAR_WITHIN, progress: bool | None = None
    ) -> CheckReply:
        """The stored duplicates of an image, a folder or an iterable of those, which are not indexed."""
        params = {"similar_within": similar_within}
        post = partial(self._call, CheckReply, "POST", "/duplicates/check", params=params, repeatable=True)
        whole = CheckReply()
        for reply in replies_to(images, SyncOptions(encoding=self.encoding), post, CheckReply(), "Checking", progress):
            whole.failed += reply.failed
            whole.results += reply.results
        return whole
