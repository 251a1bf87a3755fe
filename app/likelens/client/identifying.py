"""Identifying products, and teaching the collection through feedback."""

from typing import Any

from likelens.client.base import Caller, Filter, path_to
from likelens.client.inputs import ImageLike, as_term, to_entry
from likelens.errors import InvalidInput
from likelens.schemas.identify import Feedback, FeedbackPage, IdentifyReply, Review, Suspect, SuspectList
from likelens.schemas.items import Deleted


class IdentifyCalls(Caller):
    def identify(self, /, image: ImageLike, k: int = 5, **options: Any) -> IdentifyReply:
        """Takes an image, a vector, or a dict with an `id`. Options: `filter`, `crop`."""
        entry, options = to_entry(image), {"k": k, **options}
        if entry.content is None or entry.fields:
            return self._call(IdentifyReply, "POST", "/identify", as_term(entry) | options, repeatable=True)
        return self._call(IdentifyReply, "POST", "/identify", content=entry.read(), params=options, repeatable=True)

    def feedback(self, image: ImageLike = None, label: str | None = None, *, query_id: str | None = None) -> Feedback:
        """Say what a photo shows, or with None that it is no product of ours. It may be a reply of `identify`."""
        query_id = image.query_id if isinstance(image, IdentifyReply) else query_id
        if query_id:
            return self._call(Feedback, "POST", "/feedback", {"query_id": query_id, "label": label}, repeatable=True)
        if image is None:
            raise InvalidInput("invalid_request", "Give an image, a reply of `identify`, or its `query_id`.")
        form = {"files": {"file": ("-", to_entry(image).read())}, "data": {"label": label or ""}}
        return self._call(Feedback, "POST", "/feedback", repeatable=True, **form)

    def feedback_page(self, offset: int = 0, limit: int = 100) -> FeedbackPage:
        """Return one page of the stored feedback."""
        return self._call(FeedbackPage, "GET", "/feedback", params={"offset": offset, "limit": limit})

    def delete_feedback(self, id: str) -> None:
        """Delete the feedback with this `id`."""
        self._call(Deleted, "DELETE", path_to("feedback", id))

    def review(self, limit: int = 20) -> Review:
        """The recent queries that have no feedback, the most doubtful first."""
        return self._call(Review, "GET", "/queries", params={"limit": limit})

    def query_image(self, id: str) -> bytes:
        """The photo of a query under review, or of feedback."""
        return self._transport.read("GET", path_to("queries", id) + "/image")

    def forget_queries(self) -> int:
        """Delete the recent queries, and return their count."""
        return self._call(Deleted, "DELETE", "/queries", repeatable=True).deleted

    def suspects(self, limit: int = 100, filter: Filter | None = None) -> list[Suspect]:
        """The items whose label is probably wrong."""
        return self._call(SuspectList, "GET", "/labels/suspects", params={"limit": limit, "filter": filter}).suspects
