"""The client: one method for each route, grouped by topic."""

from functools import partial
from typing import Self

from likelens.client.duplicates import DuplicateCalls
from likelens.client.identifying import IdentifyCalls
from likelens.client.indexing import IndexCalls
from likelens.client.items import ItemCalls
from likelens.client.keys import KeyCalls
from likelens.client.learning import LearningCalls
from likelens.client.operations import OperationCalls
from likelens.client.previews import PreviewCalls
from likelens.client.searching import SearchCalls
from likelens.client.transport import Transport
from likelens.client.vectors import VectorCalls


class Client(
    SearchCalls,
    ItemCalls,
    IdentifyCalls,
    IndexCalls,
    PreviewCalls,
    LearningCalls,
    DuplicateCalls,
    VectorCalls,
    KeyCalls,
    OperationCalls,
):
    """Talks to one collection of a running server. Errors are `LikelensError`s with the server's `code`."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        collection: str = "default",
        *,
        timeout: float | None = None,
        retries: int = 5,
        encoding: str | None = None,
    ) -> None:
        """`timeout` is in seconds. `encoding` is the character encoding of manifests that are not UTF-8."""
        self.collection, self.encoding = collection, encoding
        self._transport = Transport(url, api_key, collection, timeout, retries)
        self._create_client = partial(Client, url, api_key, timeout=timeout, retries=retries, encoding=encoding)

    def using(self, collection: str) -> Client:
        """Return a new client for another collection of the same server."""
        return self._create_client(collection)

    def close(self) -> None:
        """Close the client's connections."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
