"""Collections, jobs and the server itself."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from likelens.client.base import Caller, Filter, PathLike, path_to
from likelens.client.downloads import saved_at, verify_backup
from likelens.client.inputs import each_input
from likelens.client.progress import progress_bar
from likelens.errors import Forbidden, LikelensError, StorageFull
from likelens.schemas.collections import CollectionInfo, CollectionList, Health
from likelens.schemas.items import Deleted
from likelens.schemas.jobs import Job, JobList
from likelens.sources.opening import parse_path


class OperationCalls(Caller):
    def collections(self) -> list[CollectionInfo]:
        """List the server's collections."""
        return self._call(CollectionList, "GET", "/collections").collections

    def create(
        self,
        model: str | None = None,
        index: str | None = None,
        *,
        keep_queries: bool | None = None,
        regions: bool | None = None,
        private_fields: str | Iterable[str] | None = None,
        public_filter: Filter | None = None,
        scratch_of: str | None = None,
    ) -> CollectionInfo:
        """Create this client's collection, or change its settings. None leaves a setting as it is."""
        body: dict[str, Any] = {"model": model, "index": index, "keep_queries": keep_queries, "regions": regions}
        body["private_fields"] = None if private_fields is None else list(each_input(private_fields))
        body["public_filter"] = public_filter
        path = path_to("collections", self.collection)
        return self._call(CollectionInfo, "PUT", path, body | {"scratch_of": scratch_of}, repeatable=scratch_of is None)

    def info(self) -> CollectionInfo:
        """Describe this client's collection."""
        return self._call(CollectionInfo, "GET", path_to("collections", self.collection))

    def drop(self) -> int:
        """Delete this client's collection, with all that is in it."""
        return self._call(Deleted, "DELETE", path_to("collections", self.collection)).deleted

    def index_on_server(self, /, **request: Any) -> Job:
        """Start a job for a `folder` or `manifest` on the server, or for `urls`."""
        return self._call(Job, "POST", "/jobs/index", request)

    def jobs(self) -> list[Job]:
        """List recent jobs."""
        return self._call(JobList, "GET", "/jobs").jobs

    def job(self, id: str, *, offset: int = 0, limit: int = 1000) -> Job:
        """Return a job's state. `offset` and `limit` select a page of its failed items."""
        return self._call(Job, "GET", path_to("jobs", id), params={"offset": offset, "limit": limit})

    def cancel(self, id: str) -> Job:
        """Cancel the job with this `id`."""
        return self._call(Job, "DELETE", path_to("jobs", id), repeatable=True)

    def wait(self, job: Job, *, progress: bool | None = None) -> Job:
        """The job once it is done. Raises if it failed or was cancelled."""
        with progress_bar(job.kind.replace("_", " ").capitalize(), progress) as report:
            pause = 0.02
            while job.active:
                time.sleep(pause := min(0.25, 1.5 * pause))
                job = self.job(job.id, limit=0)
                report(job.done, job.total)
        if job.error:
            raise LikelensError(job.error.code, job.error.message)
        if job.state == "cancelled":
            raise LikelensError("job_cancelled", f"The {job.kind} job was cancelled.")
        return self.job(job.id)

    def wait_until_idle(self, *, progress: bool | None = None) -> None:
        """Wait for the collection's background work, such as calibration or an index build."""
        while active := [job for job in self.jobs() if job.active and job.collection == self.collection]:
            self.wait(active[-1], progress=progress)

    def health(self) -> Health:
        """Return the server's version. Raises `Unavailable` if the store or an encoder has failed."""
        return self._call(Health, "GET", "/health")

    def check_readiness(self) -> Health:
        """Raises `Unavailable` if the server is still loading its models after the client's retries."""
        return self._call(Health, "GET", "/ready")

    def metrics(self) -> str:
        """Return the server's metrics in the Prometheus text format."""
        return self._transport.read("GET", "/metrics").decode()

    def backup(self, file: PathLike) -> int:
        """Save all collections to one file, and return its size."""
        with saved_at(parse_path(file)) as target:
            try:
                return self._transport.download("/backup", target, verify_backup)
            except StorageFull:  # a server on this machine can make its copy beside the file instead
                with suppress(Forbidden):
                    return self._transport.download(
                        "/backup", target, verify_backup, {"through": target.absolute().parent}
                    )
                raise
