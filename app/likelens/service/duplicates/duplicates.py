"""What the routes call: scanning, listing, dismissing and checking."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from likelens.schemas.duplicates import (
    CheckReply,
    Dismissal,
    DismissalPage,
    Dismissed,
    DismissRequest,
    DuplicateKind,
    DuplicatePage,
    ScanRequest,
)
from likelens.schemas.jobs import Job
from likelens.service.background.jobs import JobRunner, Run
from likelens.service.collections import until_fresh
from likelens.service.duplicates import findings
from likelens.service.duplicates.check import Check
from likelens.service.duplicates.decisions import Decisions, decision_on
from likelens.service.duplicates.members import members_by_id
from likelens.service.duplicates.scan import Scan
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import Incoming, Loader
from likelens.service.items import no_such_item
from likelens.store.protocol import Store


class DuplicateReader:
    def __init__(self, store: Store, loader: Loader, embedder: ImageEmbedder) -> None:
        self._store, self._tables, self._catalog = store, store.tables, store.tables.catalog
        self._loader, self._embedder = loader, embedder

    def page(self, name: str, kind: DuplicateKind | None, offset: int, limit: int) -> DuplicatePage:
        return findings.page(self._tables, self._catalog.get(name), kind, offset, limit)

    def dismissals(self, name: str, offset: int, limit: int) -> DismissalPage:
        collection = self._catalog.get(name)
        decided = Decisions(self._tables, collection).contents().values()
        ids = self._tables.duplicates.ids(collection, [content for contents in decided for content in contents])
        standing = sorted(
            sorted(item_id for content in contents for item_id in ids.get(content, ()))
            for contents in decided
            # A decision on one content is about its identical files. Any other needs two of its contents.
            if len(ids.get(contents[0], ()) if len(contents) == 1 else ids.keys() & contents) > 1
        )
        listed = standing[offset : offset + limit]
        known = members_by_id(self._tables, collection, [item_id for each in listed for item_id in each])
        dismissals = [Dismissal(ids=each, members=[*filter(None, map(known.get, each))]) for each in listed]
        return DismissalPage(dismissals=dismissals, total=len(standing))

    def check(self, name: str, items: Sequence[Incoming], similar_within: float) -> CheckReply:
        check = partial(Check, self._store, self._embedder, similar_within)
        return until_fresh(lambda: check(self._catalog.get(name)).of(self._loader.loaded(items)))


class Duplicates(DuplicateReader):
    def __init__(self, store: Store, jobs: JobRunner, loader: Loader, embedder: ImageEmbedder) -> None:
        super().__init__(store, loader, embedder)
        self._jobs = jobs
        jobs.register("duplicates", self._run)

    def start(self, name: str, request: ScanRequest) -> Job:
        self._catalog.get(name)
        return self._jobs.start("duplicates", name, request.model_dump())

    def _run(self, run: Run) -> dict[str, Any]:
        """An interrupted scan starts afresh, and the one before it stands until then."""
        collection = self._catalog.get(run.job.collection)
        scan = Scan(self._tables, collection, run)
        groups = scan.groups(ScanRequest.model_validate(run.request).similar_within)
        run.checkpoint(collection.count, collection.count)
        findings.save(self._tables, collection, groups)
        counts = Counter(kind for kind, _ in groups)
        return {"groups": {kind: counts[kind] for kind in get_args(DuplicateKind)}, "seconds": scan.seconds}

    def dismiss(self, name: str, request: DismissRequest) -> Dismissed:
        collection, table = self._catalog.get(name), self._tables.duplicates
        items = self._tables.items.by_id(collection, request.ids)
        for item_id in request.ids:
            if item_id not in items:
                raise no_such_item(item_id)
        contents = list({item.content for item in items.values()})
        if not request.undo:
            table.decide(collection, decision_on(contents), contents)
            return Dismissed(dismissed=len(items))
        decisions = Decisions(self._tables, collection)
        shared = Counter(decision for content in contents for decision in decisions.of(content))
        table.withdraw(collection, [decision_on(contents), *(each for each, count in shared.items() if count > 1)])
        return Dismissed(dismissed=0)
