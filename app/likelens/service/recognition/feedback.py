"""Stores users' labels for query images. Most feedback is training data; the rest is held out for evaluation."""

from collections.abc import Callable, Iterator
from functools import partial

from PIL import Image

from likelens.common.pipelines import ahead
from likelens.errors import NotFound
from likelens.filters import Condition
from likelens.images import decode
from likelens.schemas.identify import Feedback, FeedbackPage
from likelens.service.collections import until_fresh
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.recognition.query_ids import create_example, decode_example
from likelens.service.recognition.recent_images import RecentImageCache, create_stored_image
from likelens.service.search.terms import Terms, Upload
from likelens.store.protocol import Store
from likelens.store.records import Collection, Space
from likelens.store.tables.examples import Example

MAX_LOADED_EXAMPLES = 20_000  # the newest


class FeedbackService:
    def __init__(
        self,
        store: Store,
        create_terms: Callable[[Collection], Terms],
        images: ImageEmbedder,
        recent_images: RecentImageCache,
    ) -> None:
        self._store, self._catalog, self._examples = store, store.tables.catalog, store.tables.examples
        self._create_terms, self._images, self._recent_images = create_terms, images, recent_images

    def add_for_query(self, collection_name: str, query_id: str, label: str | None) -> Feedback:
        example = decode_example(collection := self._catalog.get(collection_name), query_id, label)
        return self._store_example(collection, example, self._recent_images.get_image(collection, example.id))

    def add_for_image(self, collection_name: str, data: bytes, label: str | None) -> Feedback:
        def add_feedback() -> Feedback:
            target = self._create_terms(collection := self._catalog.get(collection_name)).target(Upload(lambda: data))
            return self._store_example(
                collection, create_example(*target.untrained(collection), label), create_stored_image(data)
            )

        return until_fresh(add_feedback)

    def get_page(self, collection_name: str, offset: int, limit: int) -> FeedbackPage:
        examples = self._examples.page(collection := self._catalog.get(collection_name), "feedback", offset, limit)
        return FeedbackPage(feedback=[*map(_to_feedback, examples)], total=self._examples.count(collection, "feedback"))

    def delete(self, collection_name: str, feedback_id: str) -> int:
        self._recent_images.delete_images(collection := self._catalog.get(collection_name), feedback_id)
        if not self._examples.delete(collection, "feedback", feedback_id):
            raise NotFound("feedback_not_found", f"There is no feedback {feedback_id!r}.")
        return 1

    def iterate_examples(self, collection: Collection, space: Space, held_out: bool) -> Iterator[Example]:
        """Yield feedback with vectors in `space`. Feedback from another space is embedded again, if it has an image."""
        examples = self._examples.page(collection, "feedback", 0, MAX_LOADED_EXAMPLES)
        selected = [stored for stored in examples if stored.is_held_out == held_out]
        yield from (stored for stored in selected if stored.space == space.key)

        def load_image(example: Example) -> Image.Image:
            return decode(self._examples.image(collection, example.id) or b"").image

        other_space_examples = (
            stored for stored in selected if stored.space != space.key and stored.has_image and space.has_encoder
        )
        pending = ((stored, self._images.embed(space, partial(load_image, stored))) for stored in other_space_examples)
        for example, future in ahead(pending, self._images.look_ahead):
            yield example._replace(space=space.key, vector=self._images.heads.apply(space, future.result()))

    def _store_example(self, collection: Collection, example: Example, image: bytes | None) -> Feedback:
        if example.label and not self._store.select(
            collection.image_space, Condition("label", "$in", (example.label,)), 0, 1
        ):
            raise NotFound("label_not_found", f"No item has the label {example.label!r}. Index the product first.")
        return _to_feedback(example._replace(has_image=self._examples.put_feedback(collection, example, image)))


def _to_feedback(example: Example) -> Feedback:
    return Feedback(
        id=example.id,
        label=example.label,
        held_out=example.is_held_out,
        has_image=example.has_image,
        created=example.created,
    )
