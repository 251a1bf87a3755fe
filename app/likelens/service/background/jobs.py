"""Runs long work in the background: one job of each kind at a time, with progress kept in the store.

A job belongs to the replica that started it, until that replica is gone and another adopts it.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from likelens.errors import LikelensError
from likelens.schemas.fields import ErrorDetail
from likelens.schemas.items import Failure
from likelens.schemas.jobs import Job, JobKind
from likelens.service.full_disk import despite_full_disk
from likelens.store.protocol import Store, StoreAway

log = logging.getLogger(__name__)
PROGRESS_EVERY_SECONDS = 0.5
RETRY_SECONDS = 1


class Interrupted(Exception):
    """The job was cancelled or adopted by another replica, or the server is stopping."""


class GiveWay(Exception):
    """The job goes on from its beginning, once those of its kind that wait have had their turn."""


class Run:
    """What a running job knows of itself. Reporting progress is also how it learns to stop."""

    def __init__(self, job: Job, store: Store, stopping: threading.Event) -> None:
        self.job = job
        self.request = store.tables.jobs.request(job.id)
        self.clean_up: Callable[[], None] = lambda: None  # called unless the job will go on, here or elsewhere
        self._store, self._stopping = store, stopping
        self._done, self._total, self._reported = job.done, job.total, 0.0

    def progress(self, done: int, total: int) -> None:
        self._done, self._total = done, total
        self.watch()

    def watch(self) -> None:
        if self._stopping.is_set():
            raise Interrupted
        if time.monotonic() - self._reported > PROGRESS_EVERY_SECONDS:
            self.checkpoint(self._done, self._total)

    def checkpoint(self, done: int, total: int, result: Any = None, failures: Sequence[Failure] = ()) -> None:
        """Record a point to resume from."""
        self._done, self._total, self._reported = done, total, time.monotonic()
        goes_on = self._store.tables.jobs.advance(self.job.id, self._store.replica, done, total, result, failures)
        if not goes_on or self._stopping.is_set():
            raise Interrupted


Work = Callable[[Run], dict[str, Any] | None]


class JobRunner:
    def __init__(self, store: Store, stopping: threading.Event) -> None:
        self._store, self._jobs, self._stopping = store, store.tables.jobs, stopping
        self._kinds: dict[JobKind, tuple[Work, ThreadPoolExecutor]] = {}
        self._here: dict[str, JobKind] = {}
        self._taking = threading.Lock()

    def register(self, kind: JobKind, work: Work) -> None:
        """Each kind has a thread of its own, so a long fine-tune holds up no index build."""
        self._kinds[kind] = work, ThreadPoolExecutor(1, f"job-{kind}")

    def start(self, kind: JobKind, collection: str, request: dict[str, Any]) -> Job:
        with self._taking:
            return self._queue(self._jobs.add(kind, collection, request, self._store.replica))

    def start_unless_elsewhere(self, kind: JobKind, collection: str) -> Job | None:
        with self._taking:
            job = self._jobs.add_unless_elsewhere(kind, collection, self._store.replica)
            return job and self._queue(job)

    def is_here(self, job_id: str) -> bool:
        """Whether the job waits or runs in this process."""
        return job_id in self._here

    def is_waited_for(self, kind: JobKind) -> bool:
        """Whether a job of this kind waits behind the one that runs."""
        return list(self._here.values()).count(kind) > 1

    def orphans(self) -> list[tuple[Job, int]]:
        """Unfinished jobs that nothing runs, each with its last owner."""
        active = self._jobs.active()  # read first, or the jobs of a replica that starts meanwhile would seem ownerless
        others = self._store.live_replicas() - {self._store.replica}
        # A job of our own is an orphan too if a database outage cut off its start or its end.
        return [(job, owner) for job, owner in active if owner not in others and not self.is_here(job.id)]

    def adopt_orphans(self) -> None:
        for job, owner in self.orphans():
            with self._taking:
                if not self.is_here(job.id) and self._jobs.hand_over(job.id, owner, self._store.replica):
                    self._queue(job)

    def all(self) -> list[Job]:
        return self._jobs.all()

    def describe(self, job_id: str, offset: int, limit: int) -> Job:
        """With one page of its failures."""
        job = self._jobs.get(job_id)
        if job.active:
            self._store.check()  # a job cannot end while the store refuses writes, and its caller would wait for ever
        return job.model_copy(update={"failed": self._jobs.failures(job_id, offset, limit)})

    def cancel(self, job_id: str) -> Job:
        despite_full_disk(self._store, lambda: self._jobs.cancel(job_id))
        return self._jobs.get(job_id)

    def close(self) -> None:
        for _, thread in self._kinds.values():
            thread.shutdown(cancel_futures=True)

    def _queue(self, job: Job) -> Job:
        self._here[job.id] = job.kind
        self._kinds[job.kind][1].submit(self._take_turn, job)
        return job

    def _take_turn(self, job: Job) -> None:
        gave_way = False
        try:
            self._run_until_ended(job.id, self._kinds[job.kind][0])
        except GiveWay:
            gave_way = True
            self._queue(job)
        finally:
            if not gave_way:
                del self._here[job.id]

    def _run_until_ended(self, job_id: str, work: Work) -> None:
        while not self._stopping.is_set():
            try:
                self._store.live_replicas()  # after an outage, this shows the others that we are still there
                if job := self._jobs.owned(job_id, self._store.replica):
                    self._run(Run(job, self._store, self._stopping), work)
                return
            except StoreAway:
                self._stopping.wait(RETRY_SECONDS)

    def _run(self, run: Run, work: Work) -> None:
        job, result, failure = run.job, None, None
        try:
            result = work(run)
        except StoreAway, GiveWay:
            raise
        except Exception as error:
            if self._stopping.is_set():
                return  # it goes on in another replica, or at the next start
            if isinstance(error, Interrupted):
                if all(other.id != job.id for other, _ in self._jobs.active()):
                    run.clean_up()
                return
            failure = _reported(job, error)
        try:
            run.clean_up()
        finally:
            despite_full_disk(self._store, lambda: self._jobs.finish(job.id, self._store.replica, result, failure))


def _reported(job: Job, error: Exception) -> ErrorDetail:
    if not isinstance(error, LikelensError):
        log.error("The %s job %s failed", job.kind, job.id, exc_info=error)
        error = LikelensError("internal_error", "The job failed unexpectedly. The server's log has the details.")
    log.warning("The %s job %s failed: %s", job.kind, job.id, error.message)
    return ErrorDetail.of(error)
