"""The jobs that follow a write: checking precision, converting the text tower, and building indexes."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

from likelens.errors import LikelensError
from likelens.schemas.jobs import JobKind
from likelens.service.background import precision
from likelens.service.background.jobs import GiveWay, JobRunner, Run
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.embedding.stored import StoredImages
from likelens.service.search.recent_queries import RecentQueries
from likelens.store.protocol import Store, StoreAway
from likelens.store.records import Collection, IndexGoal, Space, Stale

CHORES: tuple[JobKind, ...] = ("optimise", "build_index")
QUIET_SECONDS = 0.5
PAUSE_AFTER_FAILURE_SECONDS = 60


class Maintenance:
    def __init__(
        self,
        store: Store,
        jobs: JobRunner,
        images: ImageEmbedder,
        phrases: PhraseEmbedder,
        queries: RecentQueries,
        recall_target: float,
    ) -> None:
        self._store, self._tables, self._jobs, self._recall_target = store, store.tables, jobs, recall_target
        self._images, self._phrases, self._queries = images, phrases, queries
        self._deciding = threading.Lock()
        self._job_for: dict[tuple[str, str], str] = {}  # by chore and collection
        self._paused_until: dict[tuple[str, str], float] = {}
        self._writers: Counter[str] = Counter()
        self._last_write: dict[str, float] = {}
        for chore in CHORES:
            jobs.register(chore, self._run)
        for job, _ in jobs.orphans():
            if job.kind in CHORES:  # what is needed is worked out afresh
                jobs.cancel(job.id)
        store.tables.listeners.append(self.notice)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[None]:
        """Marks a long write, during which spot checks wait until they have a full window of vectors."""
        with self._deciding:
            self._writers[name] += 1
        try:
            yield
        finally:
            with self._deciding:
                self._writers[name] -= 1
                self._last_write[name] = time.monotonic()

    def notice(self, name: str) -> None:
        """Queue what the collection needs now, so that the job is listed by the time a write is answered."""
        with contextlib.suppress(LikelensError, Stale), self._deciding:  # the write stands even if this fails
            for chore in CHORES:
                key, jobs = (chore, name), self._jobs
                if jobs.is_here(self._job_for.get(key, "")) or self._paused_until.get(key, 0) > time.monotonic():
                    continue
                if self._next(chore, name) and (job := jobs.start_unless_elsewhere(chore, name)):
                    self._job_for[key] = job.id

    def _run(self, run: Run) -> None:
        key = chore, name = run.job.kind, run.job.collection
        try:
            for steps_done in itertools.count():
                with self._deciding:
                    found = self._next(chore, name)
                    if not found:
                        self._job_for.pop(key, None)
                        return
                    self._job_for[key] = run.job.id
                if steps_done and self._jobs.is_waited_for(chore):  # where writes never end, there is no last step
                    raise GiveWay
                run.watch()
                with contextlib.suppress(Stale):
                    self._step(chore, *found, run)
        except StoreAway, GiveWay:
            raise
        except BaseException:
            with self._deciding:
                self._job_for.pop(key, None)
                if self._tables.catalog.find(name):
                    self._paused_until[key] = time.monotonic() + PAUSE_AFTER_FAILURE_SECONDS
            raise

    def _next(self, chore: JobKind, name: str) -> tuple[Collection, Space] | None:
        collection = self._tables.catalog.find(name)
        if not collection:
            return None
        for space in collection.spaces if chore == "optimise" else _searched(collection):
            if chore == "optimise":
                images = StoredImages(self._tables, self._images, collection, space)
                needed = precision.needs_work(images) or self._lacks_text_tower(images)
            else:
                needed = self.needs_index(collection, space)
            if needed:
                return collection, space
        return None

    def _step(self, chore: JobKind, collection: Collection, space: Space, run: Run) -> None:
        if chore == "optimise":
            quiet = time.monotonic() - self._last_write.get(collection.name, 0) > QUIET_SECONDS
            writes_go_on = bool(self._writers[collection.name]) or not quiet
            if precision.needs_work(images := StoredImages(self._tables, self._images, collection, space)):
                precision.step(images, run, writes_go_on)
            elif writes_go_on:
                time.sleep(QUIET_SECONDS / 2)
            else:
                self._phrases.prepare(space)
        else:
            self.work_on_index(collection, space, run)

    def _lacks_text_tower(self, images: StoredImages) -> bool:
        """It is converted once images have come, so that the first phrase need not wait for that."""
        is_for_text = images.space == images.collection.text_space
        return is_for_text and self._phrases.needs_preparing(images.space) and bool(images.newest(1))

    def needs_index(self, collection: Collection, space: Space) -> bool:
        return self._store.index_needs_work(space, self._goal(collection, space))

    def work_on_index(self, collection: Collection, space: Space, run: Run) -> None:
        samples = partial(self._queries.get_sample, collection, space, purpose="tune")
        self._store.work_on_index(space, self._goal(collection, space), samples, run.progress)

    def _goal(self, collection: Collection, space: Space) -> IndexGoal:
        # A collection that was filled with vectors may never need its text tower, which is costly to prepare.
        text = collection.text_space
        serves_text = text is not None and space in (text, text.regions) and self._phrases.is_ready(text)
        return IndexGoal(collection.index, self._recall_target, serves_text, self._queries.get_recorded_kinds(space))


def _searched(collection: Collection) -> list[Space]:
    in_use = [space for space in (collection.image_space, collection.text_space) if space and not collection.scratch]
    return [*dict.fromkeys(filter(None, [*in_use, *(collection.under(space).regions for space in in_use)]))]
