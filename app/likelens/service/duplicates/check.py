"""Looks for the duplicates of images that are not stored."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import get_args

from likelens.common.arrays import Vectors
from likelens.errors import InvalidInput, LikelensError
from likelens.images import decode, working_copy
from likelens.images.matching.comparison import Specimen, Verdict, compare
from likelens.limits import MAX_K
from likelens.schemas.duplicates import CheckedImage, CheckReply, DuplicateKind, Match
from likelens.schemas.items import Failure
from likelens.service.duplicates.closeness import CANDIDATES, least_similar_score
from likelens.service.duplicates.decisions import Decisions
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import ITEM_ERRORS, Incoming, content_of
from likelens.service.embedding.recipes import backbone_in_use, model_of
from likelens.store.protocol import Store
from likelens.store.records import Collection, Hit, Query

MOST_MATCHES = 100


class Check:
    def __init__(self, store: Store, embedder: ImageEmbedder, similar_within: float, collection: Collection) -> None:
        self._store, self._tables, self._embedder = store, store.tables, embedder
        self._collection, self._space = collection, backbone_in_use(collection)
        model_of(self._space)  # raises if the collection takes vectors only
        self._decisions = Decisions(self._tables, collection)
        self._least = (
            least_similar_score(self._tables, collection, self._space, similar_within) if similar_within else None
        )

    def of(self, loaded: Iterable[tuple[Incoming, bytes | LikelensError | None]]) -> CheckReply:
        embedder, reply = self._embedder, CheckReply()
        named = ((item.name, data) for item, data in loaded)
        started = embedder.decoders.map(
            lambda each: (each[0], self._start(each[1])), named, buffersize=embedder.look_ahead
        )
        for position, (name, work) in enumerate(started):
            if isinstance(work, LikelensError):
                reply.failed.append(Failure.of(position, name, work))
            else:
                matches = self._matches(work[0], work[1].result())
                reply.results.append(CheckedImage(position=position, id=name, matches=matches))
        return reply

    def _start(self, data: bytes | LikelensError | None) -> tuple[Specimen, Future[Vectors]] | LikelensError:
        if not isinstance(data, bytes):
            return data or InvalidInput("not_an_image", "A check needs the image itself, not a vector or a stamp.")
        try:
            picture = decode(data)
        except ITEM_ERRORS as error:
            return error
        specimen = Specimen(content_of(data), working_copy(picture), picture.taken)
        return specimen, self._embedder.embed(self._space, picture.image)

    def _matches(self, new: Specimen, vector: Vectors) -> list[Match]:
        # An approximate index may miss the very same file, so that is looked up by its hash.
        scores = self._candidates(vector) | {new.content: 1.0}
        kinds = {content: kind for content, score in scores.items() if (kind := self._kind(new, content, score))}
        ids = self._tables.duplicates.ids(self._collection, list(kinds))
        return [
            Match(id=item_id, kind=kind, score=scores[content])
            for kind in get_args(DuplicateKind)
            for content in kinds
            if kinds[content] == kind
            for item_id in ids.get(content, [])[:MOST_MATCHES]
        ][:MOST_MATCHES]

    def _candidates(self, vector: Vectors) -> dict[str, float]:
        """The nearest contents with their cosines. Items that share a placeholder make it look deeper."""
        hits: list[Hit] = []
        for k in (2 * CANDIDATES, 32 * CANDIDATES, MAX_K):
            [hits] = self._store.search(self._space, [Query(vector, k=k)])
            if len(hits) < k or len({hit.item.content for hit in hits}) >= CANDIDATES:
                break
        return dict(list({hit.item.content: hit.score for hit in hits}.items())[: 2 * CANDIDATES])

    def _kind(self, new: Specimen, content: str, score: float) -> DuplicateKind | None:
        if self._decisions.separate(new.content, content):
            return None
        if content == new.content:
            return "identical"
        stored = self._tables.duplicates.image(content)
        verdict = compare(new, Specimen(content, *stored)) if stored else Verdict()
        if verdict.is_copy:
            return "copy"
        return "similar" if self._least is not None and (verdict.same_scene or score >= self._least) else None
