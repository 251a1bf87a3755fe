"""The job that indexes a folder, a manifest or a list of URLs on the server's side."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from likelens.errors import InvalidInput
from likelens.fetching import redact
from likelens.limits import MAX_BATCH
from likelens.schemas.items import IndexReply, Outcome
from likelens.schemas.jobs import IndexJobRequest, Job
from likelens.schemas.prepared import InputRules
from likelens.schemas.previews import ManifestPreview
from likelens.service.background.jobs import JobRunner, Run
from likelens.service.collections import Collections
from likelens.service.embedding.inputs import incoming
from likelens.service.ingest.ingest import Ingest
from likelens.service.ingest.sources import Sources
from likelens.sources.entries import Entry
from likelens.sources.opening import open_job_source, resolve_job_paths
from likelens.sources.previews import build_preview
from likelens.sources.sending import send_batch, values_first
from likelens.sources.snapshots import open_vector_file
from likelens.sources.sync.syncing import Sync
from likelens.store.protocol import Store

BATCH = 128
MOST_NAMED = 1000  # of the files that were left out


class IndexJobs:
    def __init__(
        self, store: Store, jobs: JobRunner, collections: Collections, ingest: Ingest, rules: InputRules
    ) -> None:
        self._rules = rules
        self._store, self._jobs, self._collections, self._ingest = store, jobs, collections, ingest
        jobs.register("index", self._run)

    def start(self, name: str, request: IndexJobRequest, within: Sequence[Path] | None) -> Job:
        if request.urls is None:
            open_job_source(request := resolve_job_paths(request), within, self._rules)  # raises if it cannot be read
        self._collections.for_writing(name)
        folders = None if within is None else [str(folder) for folder in within]
        return self._jobs.start("index", name, {"request": request.model_dump(), "within": folders})

    def preview(self, name: str, request: IndexJobRequest, within: Sequence[Path] | None) -> ManifestPreview:
        if not request.manifest:
            raise InvalidInput("invalid_request", "Only a manifest has a preview.")
        source = open_job_source(request, within, self._rules)
        return build_preview(Sync(Sources(self._store, self._collections, name, None), source, request))

    def _run(self, run: Run) -> dict[str, Any]:
        name, request = run.job.collection, IndexJobRequest.model_validate(run.request["request"])
        within = None if run.request["within"] is None else [Path(folder) for folder in run.request["within"]]
        key = self._store.tables.catalog.get(name).key
        run.watch()  # raises if the collection was dropped, so the key cannot be that of a later one

        def send(batch: list[Entry]) -> IndexReply:
            return send_batch(batch, lambda good: self._ingest.index(name, [incoming(entry) for entry in good], key))

        sync, done = None, 0
        entries: Iterable[Entry]
        if request.urls is None:
            # After an interruption, the source is planned again, which finds what is left to do.
            source = open_job_source(request, within, self._rules, run.watch, run.job.created)
            sync = Sync(Sources(self._store, self._collections, name, key, run.watch), source, request)
            if vector_file := open_vector_file(source, request):
                sync, entries, total = None, vector_file.entries_for(self._collections.get(name)), vector_file.count
            else:
                sync.create_plan()
                if request.dry_run:
                    sync.check_plan()
                    return {"plan": sync.describe_plan().model_dump()}
                entries, total = sync.begin(), sync.entry_count
        else:
            entries = (Entry({"url": url, "metadata": {"url": redact(url)}}) for url in request.urls[run.job.done :])
            done, total = run.job.done, len(request.urls)
        run.progress(done, total)
        counts: dict[str, Any] = dict.fromkeys((*get_args(Outcome), "failed", "pruned"), 0)
        counts |= (run.job.result or {}) if done else {}
        for batch in _batch_entries(values_first(entries, send)):
            reply = send(batch)
            for outcome in filter(None, reply.outcomes):
                counts[outcome] += 1
            counts["failed"] += len(reply.failed)
            run.checkpoint(done + len(batch), total, counts, [failure.shifted(done) for failure in reply.failed])
            done += len(batch)
        counts["pruned"] = sync.prune() if sync else 0
        if left_out := sync.get_left_out() if sync else []:
            counts |= {"left_out_count": len(left_out), "left_out": [dict(each) for each in left_out[:MOST_NAMED]]}
        return counts


def _batch_entries(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Each batch ends with a checkpoint, which is a durable write, so settled entries do not count towards its size."""
    batch, pending_count = [], 0
    for entry in entries:
        batch.append(entry)
        pending_count += not entry.settled
        if pending_count == BATCH or len(batch) == MAX_BATCH:
            yield batch
            batch, pending_count = [], 0
    if batch:
        yield batch
