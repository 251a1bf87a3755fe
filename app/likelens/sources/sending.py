"""Sends a batch of entries, and gives one reply for all of them, though some are held back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from pydantic import ValidationError

from likelens.common.pipelines import batched
from likelens.errors import InvalidInput, invalid_request
from likelens.schemas.items import Failure, IndexReply, ItemFields, ItemInput, Outcome
from likelens.sources.entries import Entry

VALUES_A_BATCH = 1000
Send = Callable[[list[Entry]], IndexReply]


class Sendable:
    """The entries of a batch that are worth sending, without those that would have the whole request refused."""

    def __init__(self, batch: Sequence[Entry], form: type[ItemFields] | None = ItemInput) -> None:
        self._batch = batch
        self._held_back: list[Failure] = []
        self.positions: list[int] = []
        for position, entry in enumerate(batch):
            if problem := entry.problem or (form and _invalid(entry, form)):
                self._held_back.append(Failure.of(position, entry.name, problem))
            elif not entry.settled:
                self.positions.append(position)
        self.entries = [batch[position] for position in self.positions]

    def failures(self, reported: Sequence[Failure], start: int = 0) -> list[Failure]:
        """Those held back and those that the server reported, by their places in a list with the batch at `start`."""
        failures = list(self._held_back)
        for failure in reported:
            position = self.positions[failure.position]
            failures.append(Failure(position=position, id=self._batch[position].name, error=failure.error))
        return [failure.shifted(start) for failure in sorted(failures, key=lambda failure: failure.position)]


def _invalid(entry: Entry, form: type[ItemFields]) -> InvalidInput | None:
    try:
        if not entry.settled:
            fields = entry.fields | {"vector": [0.0]} if entry.has_array else entry.fields  # its numbers are floats
            (form if entry.content is None else ItemFields).model_validate(fields)
    except ValidationError as error:
        return invalid_request(error.errors())
    return None


def send_batch(batch: Sequence[Entry], send: Send, form: type[ItemFields] = ItemInput) -> IndexReply:
    sendable = Sendable(batch, form)
    reply = send(sendable.entries) if sendable.entries else IndexReply()
    answers = dict(zip(sendable.positions, reply.each(), strict=True))
    errors = {each.position: each.error for each in sendable.failures(reply.failed)}
    whole = IndexReply()
    for position, entry in enumerate(batch):
        outcome, item_id, _ = answers.get(position, (None, entry.name, None))
        error = errors.get(position)
        whole.add(_combined(entry.outcome, outcome), entry.name if error else item_id, error)
    return whole


def values_first(entries: Iterable[Entry], send: Send) -> Iterator[Entry]:
    """Send values and stamps ahead of images. An image that is unchanged or deleted is then not read or downloaded."""
    for batch in batched(entries, VALUES_A_BATCH):
        early = {place: entry.early_fields for place, entry in enumerate(batch) if entry.early_fields}
        values = [Entry(fields | ({"revalidate": True} if "url" in fields else {})) for fields in early.values()]
        for place, (outcome, _, error) in zip(early, send(values).each() if values else (), strict=True):
            entry = batch[place]
            problem = None if outcome == "skipped" else entry.problem
            batch[place] = replace(entry, outcome=_combined(entry.outcome, outcome), settled=not error, problem=problem)
        yield from batch


def _combined(earlier: Outcome | None, later: Outcome | None) -> Outcome | None:
    by_weight: tuple[Outcome, ...] = ("skipped", "indexed", "updated", "unchanged")
    return next((outcome for outcome in by_weight if outcome in (earlier, later)), None)
