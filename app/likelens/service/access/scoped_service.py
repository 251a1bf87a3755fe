"""The service as a restricted key has it. A feature or a reply field that is not named here is withheld."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from likelens.errors import Forbidden, NotFound
from likelens.fetching import Fetcher
from likelens.schemas.collections import CollectionInfo, CollectionRequest, SpaceInfo
from likelens.schemas.fields import ErrorDetail
from likelens.schemas.items import ItemPage
from likelens.schemas.jobs import Job
from likelens.service.access.cursors import decode_cursor, encode_cursor
from likelens.service.access.grants import AllowList, Grant
from likelens.service.access.scoped_store import ScopedStore, check_all_items_visible
from likelens.service.access.thresholds import PrefittedThresholds, ScopedFitter
from likelens.service.backups import Backups
from likelens.service.collections import CollectionReader, Collections
from likelens.service.items import Items
from likelens.service.reading import ReadingFeatures
from likelens.service.search.limits import SearchKeyLimits, SearchLimits
from likelens.service.spaces.reports import REPORT, StoredReport
from likelens.store.protocol import Store
from likelens.store.records import Collection

if TYPE_CHECKING:
    from likelens.service.service import Service

PUBLIC_COLLECTION_FIELDS = (
    *("name", "key", "count", "model", "index", "index_in_use", "index_bytes", "precision", "keep_queries"),
    *("regions", "rolls_back_to"),
)
PUBLIC_SPACE_FIELDS = ("name", "fingerprint", "model", "dimension", "count", "precision", "trained", "serves")
PUBLIC_JOB_FIELDS = ("id", "kind", "collection", "state", "done", "total", "created")


def _copy_fields(reply: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(reply, name) for name in names}


class ScopedService(AllowList):
    def __init__(self, service: Service, grant: Grant) -> None:
        self._service = service
        store, shared = cast(Store, ScopedStore(service.store, grant)), service.shared
        fitter_arguments = store, service.store.tables, shared.titles, shared.watch, shared.caches
        self.items = _ScopedItems(store)
        if grant.role == "search":
            loader, thresholds = copy.copy(service.loader), PrefittedThresholds(*fitter_arguments)
            loader.fetcher, thresholds.background = cast(Fetcher, _DisabledFetcher()), service.background_fitter
            features = ReadingFeatures(store, shared, loader, thresholds, SearchKeyLimits())
            self.search, self.identifier = features.search, features.identifier
            return
        features = ReadingFeatures(store, shared, service.loader, ScopedFitter(*fitter_arguments), SearchLimits())
        self.search, self.identifier, self.duplicates = features.search, features.identifier, features.duplicates
        self.unstored, self.served_models = features.unstored, features.served_models
        self.evaluation, self.backups = features.evaluation, Backups(store, service.settings)
        self.spaces, self.reports = _ScopedSpaces(store), _ScopedReports(service, store)
        self.jobs = _ScopedJobs(service, store, grant)
        if grant.can_write:
            self.collections: object = _WritableCollections(service.collections, grant)
        else:
            self.collections = _PublicCollections(store, shared.images.builds)
        if not grant.has_own_limits:
            self.monitor = service.monitor

    def check_health(self) -> None:
        self._service.check_health()

    def check_readiness(self) -> None:
        self._service.check_readiness()


class _DisabledFetcher:
    def __getattr__(self, name: str) -> NoReturn:
        raise Forbidden("search_key_limit", "A search key may not use `url`. Send the image itself.")


class _ScopedItems(Items):
    def page(self, name: str, after: int, limit: int, where: dict[str, Any] | None, source: str | None) -> ItemPage:
        collection = self._catalog.get(name)
        page = super().page(name, decode_cursor(collection, after), limit, where, source)
        return ItemPage(items=page.items, next=page.next and str(encode_cursor(collection, int(page.next))))


class _PublicCollections(CollectionReader, AllowList):
    def describe(self, collection: Collection) -> CollectionInfo:
        info = super().describe(collection)
        spaces = [SpaceInfo(**_copy_fields(space, PUBLIC_SPACE_FIELDS)) for space in info.spaces]
        return CollectionInfo(**_copy_fields(info, PUBLIC_COLLECTION_FIELDS), spaces=spaces)


class _WritableCollections(AllowList):
    def __init__(self, collections: Collections, grant: Grant) -> None:
        self._collections, self._grant = collections, grant

    def describe_all(self) -> list[CollectionInfo]:
        return [info for info in self._collections.describe_all() if self._grant.allows_collection(info.name)]

    def get(self, name: str) -> CollectionInfo:
        self._grant.check_collections(name)
        return self._collections.get(name)

    def put(self, name: str, request: CollectionRequest, within: Sequence[Path] | None) -> CollectionInfo:
        self._grant.check_collections(name, request.scratch_of)
        return self._collections.put(name, request, within)

    def drop(self, name: str) -> int:
        self._grant.check_collections(name)
        return self._collections.drop(name)


class _ScopedJobs(AllowList):
    """A job's progress counts every item, and its result, failures and error message may have paths and URLs."""

    def __init__(self, service: Service, store: Store, grant: Grant) -> None:
        self._jobs, self._catalog, self._grant = service.jobs, store.tables.catalog, grant

    def all(self) -> list[Job]:
        jobs = self._jobs.all()
        visible = set(filter(self._shows_jobs_of, {job.collection for job in jobs}))
        return [self._redact_job(job) for job in jobs if job.collection in visible]

    def describe(self, job_id: str, offset: int, limit: int) -> Job:
        job = self._jobs.describe(job_id, offset, limit if self._grant.can_write else 0)
        if not self._shows_jobs_of(job.collection):
            raise NotFound("job_not_found", f"There is no job {job_id!r}.")
        return self._redact_job(job)

    def cancel(self, job_id: str) -> Job:
        assert self._grant.can_write
        return self._jobs.cancel(self.describe(job_id, 0, 0).id)

    def _shows_jobs_of(self, name: str) -> bool:
        if not self._grant.allows_collection(name):
            return False
        collection = self._catalog.find(name)
        return not collection.hides_items if collection else self._grant.filter_json is None

    def _redact_job(self, job: Job) -> Job:
        if self._grant.can_write:
            return job
        error = job.error and ErrorDetail(code=job.error.code, message="The job failed. A write key can read why.")
        return Job(**_copy_fields(job, PUBLIC_JOB_FIELDS), error=error)


class _ScopedSpaces(AllowList):
    def __init__(self, store: Store) -> None:
        self._tables = store.tables

    def blob(self, name: str, space_name: str, blob: str) -> bytes:
        return self._tables.blobs.get(self._tables.catalog.get(name).space_named(space_name).key, blob)


class _ScopedReports(AllowList):
    def __init__(self, service: Service, store: Store) -> None:
        self._reports, self._catalog, self._spaces = service.reports, store.tables.catalog, _ScopedSpaces(store)

    def page(self, name: str, space_name: str) -> str:
        """A report also shows the items of the collections that held its queries and its gallery."""
        report = StoredReport.model_validate_json(self._spaces.blob(name, space_name, REPORT))
        for collection in filter(None, map(self._catalog.find, report.collections)):
            check_all_items_visible(collection)
        return self._reports.page(name, space_name)
