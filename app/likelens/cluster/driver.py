"""Takes a batch through the cluster to the server: hash, ask what is needed, embed that, store."""

import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import ray

from likelens.cluster.actors import BATCHES_AN_ACTOR, Actors
from likelens.cluster.worker import Blobs
from likelens.errors import LikelensError, Unavailable
from likelens.schemas.items import IndexReply
from likelens.schemas.prepared import OUTDATED, Plan, PreparedImage, PreparedItem, PreparedRequest
from likelens.sources.entries import Entry, printable
from likelens.sources.sending import send_batch

IMAGES_A_BATCH = 32
REQUESTS_AT_ONCE = 4  # however large the cluster, the server has one writer
PLANS_A_BATCH = 10
PLAN_CHANGED = (OUTDATED, "not_stored", "space_not_found")  # the last two mean that a planned blob is gone


class Server(Protocol):
    def index_plan(self, contents: Iterable[str] = ()) -> Plan: ...
    def index_blob(self, space: str, name: str) -> bytes: ...
    def index_prepared(self, request: PreparedRequest) -> IndexReply: ...


class Driver:
    def __init__(self, server: Server, actors: Actors) -> None:
        self._server, self._actors = server, actors
        self.batches_at_once = (BATCHES_AN_ACTOR + 1) * len(actors)  # the extra one is on its way to the server
        self._blobs: Blobs = {}
        self._downloading = threading.Lock()
        self._requests = threading.Semaphore(REQUESTS_AT_ONCE)

    def index(self, entries: list[Entry]) -> IndexReply:
        """Start over if the collection's spaces or builds changed meanwhile."""
        entries = [_for_worker(entry) for entry in entries]
        for _ in range(PLANS_A_BATCH):
            try:
                prepared, images = self._actors.run(partial(self._prepare, entries))
                return send_batch(prepared, partial(self._store, images), PreparedItem)
            except LikelensError as error:
                if error.code not in PLAN_CHANGED:
                    raise
        raise Unavailable("collection_changing", "The collection's spaces kept changing. Run this again to resume.")

    def _prepare(self, entries: list[Entry], actor: Any) -> tuple[list[Entry], dict[str, PreparedImage]]:
        hashing, files = actor.read.options(num_returns=2).remote(entries)
        read: list[dict[str, Any] | LikelensError] = ray.get(hashing)
        with self._requests:
            plan = self._server.index_plan({fields["content"] for fields in read if isinstance(fields, dict)})
        results = ray.get(actor.embed.remote(files, plan.known, plan.encoders, self._blobs_of(plan)))
        prepared = []
        for entry, fields in zip(entries, read, strict=True):
            if isinstance(
                outcome := results.get(fields["content"]) if isinstance(fields, dict) else fields, LikelensError
            ):
                prepared.append(replace(entry, problem=outcome))
            elif isinstance(fields, dict):
                prepared.append(Entry(_item_fields(fields, entry.filename)))
        return prepared, {content: image for content, image in results.items() if isinstance(image, PreparedImage)}

    def _blobs_of(self, plan: Plan) -> Blobs:
        wanted = {(encoder.key, name): encoder.space for encoder in plan.encoders for name in encoder.blobs}
        with self._downloading:
            for key, name in wanted.keys() - self._blobs.keys():
                self._blobs[key, name] = ray.put(self._server.index_blob(wanted[key, name], name))
            return {blob: self._blobs[blob] for blob in wanted}

    def _store(self, images: dict[str, PreparedImage], entries: list[Entry]) -> IndexReply:
        request = PreparedRequest(items=[PreparedItem(**entry.fields) for entry in entries], images=images)
        with self._requests:
            return self._server.index_prepared(request)


@contextmanager
def connected(address: str, server: Server) -> Iterator[Driver]:
    """A program that is connected to Ray already keeps that connection."""
    rules = server.index_plan()
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(address)
            stack.callback(ray.shutdown)
        actors = stack.enter_context(closing(Actors(rules)))
        actors.wait_for_one()  # in this thread, where Ctrl-C reaches
        yield Driver(server, actors)


def _connect(address: str) -> None:
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if host:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError, ValueError, RuntimeError) as error:
        raise Unavailable("ray_unreachable", f"Cannot join a Ray cluster at {address}: {error}") from error


def _for_worker(entry: Entry) -> Entry:
    """A worker has another working folder."""
    if not entry.path:
        return entry
    return replace(entry, content=entry.path.absolute(), filename=printable(entry.path.name) or None)


def _item_fields(fields: dict[str, Any], filename: str | None) -> dict[str, Any]:
    kept = {name: value for name, value in fields.items() if name in PreparedItem.model_fields}
    return {"original": fields.get("url")} | kept | {"filename": filename}
