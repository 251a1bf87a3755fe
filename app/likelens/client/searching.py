"""Searching, verifying and embedding."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from likelens.client.base import Filter
from likelens.client.inputs import ImageLike, as_term, each_input, to_entry
from likelens.client.items import ItemCalls
from likelens.client.notebook import ShownReply
from likelens.client.uploading import BATCH_BYTES, batches, files_of
from likelens.common.pipelines import batched
from likelens.errors import InvalidInput
from likelens.limits import FACET_VALUES_OF_A_SEARCH, MAX_BATCH_RESULTS, MAX_BATCH_TERMS
from likelens.schemas.facets import FacetReply
from likelens.schemas.search import BatchReply, EmbedReply, ObjectsReply, SearchReply, Thresholds, VerifyReply
from likelens.sources.entries import Entry
from likelens.sources.sending import Sendable


class SearchCalls(ItemCalls):
    def search(self, /, image: ImageLike, k: int = 10, **options: Any) -> SearchReply:
        """Search by image or vector. Options: `offset`, `filter`, `min_score`, `group`, `facets`, `exact`, `rerank`,
        `crop`."""
        entry = to_entry(image)
        if entry.content is None or entry.fields:
            return self._search("/search/query", {"terms": [as_term(entry)], "k": k, **options})
        return self._search("/search", content=entry.read(), params={"k": k, **options})

    def search_objects(self, /, image: ImageLike, k: int = 10, **options: Any) -> ObjectsReply:
        """Each thing in a photo that the catalogue has, with its box and its results. Options are as for `search`."""
        data, params = to_entry(image).read(), {"k": k, **options}
        return self._call(ObjectsReply, "POST", "/search/objects", content=data, params=params, repeatable=True)

    def search_text(self, /, text: str, k: int = 10, **options: Any) -> SearchReply:
        """Search by text. Options are as for `search`, and `mode`: hybrid, visual or keyword."""
        return self._search("/search/text", {"text": text, "k": k, **options})

    def search_query(self, /, terms: Sequence[ImageLike], k: int = 10, **options: Any) -> SearchReply:
        """A term is an image, or a dict with one of `id`, `text`, `image`, `url`, `image_base64` and `vector`, and
        optionally `weight` and `crop`."""
        return self._search("/search/query", {**_query({"terms": terms}), "k": k, **options})

    def search_batch(self, /, queries: Any, k: int = 10, **options: Any) -> BatchReply:
        """Any number of queries. Each is a term, or a dict with `terms` and options of its own."""
        whole, empty = (BatchReply(replies=[], failed=[], took_ms=0) for _ in range(2))
        options = {"k": k, **options}
        for batch in _requests(map(_query_entry, each_input(queries)), options):
            sendable = Sendable(batch, form=None)
            reply = self._send_batch(sendable.entries, options) if sendable.entries else empty
            replies = dict(zip(sendable.positions, reply.replies, strict=True))
            whole.took_ms += reply.took_ms
            whole.failed += sendable.failures(reply.failed, len(whole.replies))
            whole.replies += map(replies.get, range(len(batch)))
        return whole

    def facets(self, /, fields: str | Iterable[str], filter: Filter | None = None, **options: Any) -> FacetReply:
        """The most common values of these fields, with their counts. Options: `group`, `limit`."""
        body = {"fields": list(each_input(fields)), "filter": filter, **options}
        return self._call(FacetReply, "POST", "/facets", body, repeatable=True)

    def verify(self, first: ImageLike, second: ImageLike) -> VerifyReply:
        """Whether two images show the same identity."""
        return self._call(
            VerifyReply, "POST", "/verify", files=files_of(map(to_entry, (first, second))), repeatable=True
        )

    def thresholds(self) -> Thresholds:
        """The thresholds that `min_score="auto"` and `verify` use, with their error rates."""
        return self._call(Thresholds, "GET", "/thresholds")

    def fit_thresholds(self, false_match_rate: float) -> Thresholds:
        """Fit the thresholds for this `false_match_rate`."""
        return self._call(Thresholds, "POST", "/thresholds", {"false_match_rate": false_match_rate}, repeatable=True)

    def embed(self, images: Any = (), *, texts: Iterable[str] = ()) -> EmbedReply:
        """Vectors for images or for phrases, which are not stored."""
        requests = [{"body": {"texts": batch}} for batch in batched(each_input(texts), 1000)]
        files = ({"files": files_of(batch)} for batch in batches(map(to_entry, each_input(images))))
        replies = [self._call(EmbedReply, "POST", "/embed", repeatable=True, **each) for each in requests or files]
        if not replies:
            raise InvalidInput("invalid_request", "Give images or texts to embed.")
        vectors = [vector for reply in replies for vector in reply.vectors]
        return EmbedReply(vectors=vectors, space=replies[0].space, truncated=any(reply.truncated for reply in replies))

    def _search(self, path: str, body: Any = None, **options: Any) -> SearchReply:
        return self._call(ShownReply, "POST", path, body, repeatable=True, **options).showing(self.image)

    def _send_batch(self, batch: list[Entry], options: dict[str, Any]) -> BatchReply:
        post = partial(self._call, BatchReply, "POST", "/search/batch", repeatable=True)
        if batch[0].content is not None:
            return post(files=files_of(batch), params=options)
        return post({"queries": [each.fields for each in batch], **options})


def _query(query: Mapping[str, Any]) -> dict[str, Any]:
    return {**query, "terms": [as_term(to_entry(term)) for term in each_input(query["terms"])]}


def _query_entry(query: Any) -> Entry:
    """A plain image, which goes as a file, or the fields of a JSON query."""
    if isinstance(query, Mapping) and "terms" in query:
        return Entry(_query(query))
    entry = to_entry(query)
    return Entry({"terms": [as_term(entry)]}) if entry.content is None or entry.fields else entry


def _requests(entries: Iterable[Entry], options: dict[str, Any]) -> Iterator[list[Entry]]:
    """Runs of files or of JSON queries, each within the limits of one request."""
    for batch in batches(entries):
        run: list[Entry] = []
        terms = wanted = size = 0
        for entry in batch:
            query = options | entry.fields
            own_terms, depth = query.get("terms", [{}]), query["k"] + query.get("offset", 0)
            depth += FACET_VALUES_OF_A_SEARCH * len(query.get("facets", ()))
            if run and (
                terms + len(own_terms) > MAX_BATCH_TERMS or wanted + depth > MAX_BATCH_RESULTS or size >= BATCH_BYTES
            ):
                yield run
                run, terms, wanted, size = [], 0, 0, 0
            run.append(entry)
            terms, wanted = terms + len(own_terms), wanted + depth
            size += sum(len(term.get("image_base64") or "") for term in own_terms)
        yield run
