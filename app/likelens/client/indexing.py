"""Indexing images, and syncing folders and manifests."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import groupby
from typing import Any, Self

from likelens.client.base import PathLike, path_to
from likelens.client.inputs import each_input, find_source, to_file_entry
from likelens.client.progress import progress_bar
from likelens.client.syncing import SyncCalls
from likelens.client.uploading import has_image, in_flight, overlapped, packed_vectors, request_for, unread_batches
from likelens.errors import InvalidInput
from likelens.schemas.collections import CollectionInfo
from likelens.schemas.items import IndexReply
from likelens.schemas.prepared import Plan, PreparedRequest
from likelens.schemas.sources import SyncOptions
from likelens.sources.entries import Entry
from likelens.sources.protocol import Source
from likelens.sources.sending import send_batch, values_first
from likelens.sources.snapshots import open_vector_file
from likelens.sources.sync.syncing import Sync

SendEntries = Callable[[Iterable[Entry], int | None], None]
"""Takes entries and their count, if that is known."""


class IndexCalls(SyncCalls):
    def index(
        self,
        items: Any,
        *,
        label_from_folder: bool | None = None,
        source: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        feed: bool = False,
        place: bool = False,
        undelete: bool = False,
        overwrite: bool = False,
        prune: bool = False,
        force: bool = False,
        dry_run: bool = False,
        progress: bool | None = None,
        ray: str | None = None,
    ) -> IndexReply:
        """Index an image, a vector, a folder, a manifest, an export, a dict with `id`, `label`, `metadata` and an
        `image`, or any iterable of those. A dict or a table without images changes the values of stored items.

        Of a folder or manifest, only what has changed there since its last sync is applied. The options are those of
        `likelens index`: `columns` gives a header for each of our names, and `feed` says that URLs are manifests. With
        `ray`, the address of a Ray cluster, its workers read and embed the images. With `dry_run`, nothing is written,
        and the reply's `plans` say what each sync would do."""
        options = SyncOptions(
            label_from_folder=label_from_folder,
            source=source,
            columns=dict(columns or {}),
            place=place,
            undelete=undelete,
            overwrite=overwrite,
            encoding=self.encoding,
            prune=prune,
            force=force,
            dry_run=dry_run,
        )
        inputs, reply = each_input(items), IndexReply()
        opened: Iterable[tuple[Any, Source | None]]
        opened = ((value, find_source(value, feed or prune or dry_run or bool(columns))) for value in inputs)
        is_sized = isinstance(inputs, Sized)
        opened = list(opened) if is_sized else opened
        if dry_run:
            reply.plans = [self._create_checked_sync(value, found, options).describe_plan() for value, found in opened]
            return reply
        is_one_request = isinstance(opened, list) and len(opened) <= 1 and not any(found for _, found in opened)
        writer = self if is_one_request else self._tied()
        with writer._open_sender(reply, progress, ray) as send:
            for found, group in groupby(opened, lambda pair: pair[1]):
                if found:
                    writer._index_source(found, options, reply, send)
                else:
                    values = [value for value, _ in group] if is_sized else (value for value, _ in group)
                    send(
                        (to_file_entry(value, options) for value in values),
                        len(values) if isinstance(values, list) else None,
                    )
        return reply

    def _sync_changes(self, source: Source, options: SyncOptions) -> IndexReply:
        """For `serve --watch`. A plan with nothing to do is not applied, so it cannot supersede another sync."""
        reply, writer = IndexReply(), self._tied()
        with writer._open_sender(reply, False, None) as send:
            writer._index_source(source, options, reply, send, skips_empty_plan=True)
        return reply

    def prune(
        self,
        folder: PathLike,
        *,
        source: str | None = None,
        force: bool = False,
        columns: Mapping[str, str] | None = None,
    ) -> int:
        """Delete the items whose files or rows are gone. Refused, without `force`, if too many are."""
        options = SyncOptions(
            source=source, columns=dict(columns or {}), encoding=self.encoding, prune=True, force=force
        )
        sync = self._tied("GET")._create_checked_sync(folder, find_source(folder, is_feed=True), options)
        sync.begin()
        return sync.prune()

    def index_plan(self, contents: Iterable[str] = ()) -> Plan:
        """How to embed for this collection, and which of these SHA-256 hashes it has already."""
        return self._call(Plan, "POST", "/index/plan", {"contents": list(contents)}, params=self._tie, repeatable=True)

    def index_blob(self, space: str, name: str) -> bytes:
        return self._transport.read("GET", path_to(path_to("index/blobs", space)[1:], name))

    def index_prepared(self, request: PreparedRequest) -> IndexReply:
        # A label that was left out stays, and one that is null is removed.
        body = request.model_dump(exclude_unset=True)
        return self._call(IndexReply, "POST", "/index/prepared", body, params=self._tie, repeatable=True)

    def _create_checked_sync(self, value: Any, source: Source | None, options: SyncOptions) -> Sync:
        if not source:
            name = value if isinstance(value, str | os.PathLike) else type(value).__name__
            raise InvalidInput(
                "source_not_found", f"Only a folder or a manifest has a plan or can be pruned, and {name} is neither."
            )
        sync = Sync(self, source, options)
        open_vector_file(source, options)  # raises for one
        sync.create_plan()
        sync.check_plan()
        return sync

    def _index_source(
        self, source: Source, options: SyncOptions, reply: IndexReply, send: SendEntries, skips_empty_plan: bool = False
    ) -> None:
        sync = Sync(self, source, options)
        if vector_file := open_vector_file(source, options):
            send(vector_file.entries_for(self._collection_info("GET")), vector_file.count)
            return
        sync.create_plan()
        if sync.has_changes or not skips_empty_plan:
            send(values_first(sync.begin(), self._upload), sync.entry_count)
            reply.pruned += sync.prune()
        reply.left_out += sync.get_left_out()

    @contextmanager
    def _open_sender(self, reply: IndexReply, progress: bool | None, ray: str | None) -> Iterator[SendEntries]:
        """Yield a function that sends entries, through the Ray cluster at `ray` if given, and adds to `reply`."""
        with ExitStack() as stack:
            report = stack.enter_context(progress_bar("Indexing", progress))
            send_all = stack.enter_context(self._connect_ray(ray)) if ray else partial(in_flight, send=self._upload)

            def send_entries(entries: Iterable[Entry], count: int | None) -> None:
                total = None if count is None else len(reply.outcomes) + count
                for _, batch_reply in send_all(entries):
                    for answer in batch_reply.each():
                        reply.add(*answer)
                    report(len(reply.outcomes), total)

            yield send_entries

    def _tied(self, method: str = "PUT") -> Self:
        """A copy tied to the collection's key. Once that is dropped, its writes fail and do not recreate it."""
        tied = copy.copy(self)
        tied._collection_key = self._collection_info(method).key
        return tied

    def _collection_info(self, method: str = "PUT") -> CollectionInfo:
        return self._call(CollectionInfo, method, path_to("collections", self.collection), repeatable=True)

    def _upload(self, batch: list[Entry]) -> IndexReply:
        def send(good: list[Entry]) -> IndexReply:
            post = partial(self._call, IndexReply, "POST", params=self._tie, repeatable=True)
            if good[0].has_array:
                return post("/index/vectors", content=packed_vectors(good))
            return post("/index", **request_for(good))

        return send_batch(batch, send)

    @contextmanager
    def _connect_ray(
        self, address: str
    ) -> Iterator[Callable[[Iterable[Entry]], Iterator[tuple[list[Entry], IndexReply]]]]:
        from likelens.cluster import IMAGES_A_BATCH, connected

        with connected(address, self) as cluster:

            def send(batch: list[Entry]) -> IndexReply:
                return send_batch(batch, cluster.index) if any(map(has_image, batch)) else self._upload(batch)

            yield lambda entries: overlapped(unread_batches(entries, IMAGES_A_BATCH), send, cluster.batches_at_once)
