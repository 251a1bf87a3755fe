"""Sends any number of images that are asked about and not stored, a batch at a time."""

from collections.abc import Callable, Iterator
from typing import Any

from likelens.client.inputs import read_queries
from likelens.client.progress import progress_bar
from likelens.client.uploading import in_flight, request_for
from likelens.schemas.duplicates import CheckedImage, CheckReply
from likelens.schemas.evaluation import RecallReply
from likelens.schemas.sources import SyncOptions
from likelens.sources.entries import Entry
from likelens.sources.sending import Sendable


def replies_to[Reply: (CheckReply, RecallReply)](
    images: Any, options: SyncOptions, post: Callable[..., Reply], empty: Reply, title: str, progress: bool | None
) -> Iterator[Reply]:
    """Each batch's reply, with positions that count from the first of all the images."""

    def send(batch: list[Entry]) -> tuple[Sendable, Reply]:
        sendable = Sendable(batch)
        return sendable, post(**request_for(sendable.entries)) if sendable.entries else empty.model_copy()

    entries, total = read_queries(images, options)
    done = 0
    with progress_bar(title, progress) as report:
        for batch, (sendable, reply) in in_flight(entries, send):
            reply.failed = sendable.failures(reply.failed, done)
            for answer in reply.results if isinstance(reply, CheckReply) else reply.outcomes:
                if isinstance(answer, CheckedImage):
                    answer.id = sendable.entries[answer.position].name
                answer.position = done + sendable.positions[answer.position]
            yield reply
            report(done := done + len(batch), total)
