"""What a route needs to call the service: the collection, the caller's rights, and a thread from its queue."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Depends, Query, Request

from likelens.schemas.fields import COLLECTION_NAME
from likelens.server.access import Caller
from likelens.server.routing import Role
from likelens.service.service import Service


class Call:
    def __init__(self, request: Request, collection: str) -> None:
        """`collection` is empty for a route that is not about one collection, or that reads its name itself."""
        self.request, self.collection = request, collection
        self.caller: Caller = request.scope["caller"]
        self._service: Service = request.app.state.service
        grant = self.caller.grant
        grant.check_collections(collection or None)
        # A write key has no restriction within a collection that it may use.
        self.service: Service = self._service if collection and grant.can_write else self._service.restrict_to(grant)

    @property
    def readable_paths(self) -> Sequence[Path] | None:
        """The server's folders that this caller may name. None means any."""
        return None if self.caller.role is Role.OWNER else self._service.settings.allowed_paths

    async def run[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        threads = self.request.app.state.threads[self.request.scope["rule"].queue]
        return await to_thread.run_sync(function, *arguments, limiter=threads)


async def _on_collection(
    request: Request,
    collection: Annotated[str, Query(pattern=COLLECTION_NAME, description="The collection.")] = "default",
) -> Call:
    return Call(request, collection)


async def _on_server(request: Request) -> Call:
    return Call(request, "")


CollectionCall = Annotated[Call, Depends(_on_collection)]
ServerCall = Annotated[Call, Depends(_on_server)]
After = Annotated[int, Query(ge=0, lt=2**62, description="`next` of the page before.")]
CollectionKey = Annotated[
    int | None,
    Query(
        ge=1, lt=2**62, description="The collection's `key`. If it was deleted since, this fails and creates nothing."
    ),
]
