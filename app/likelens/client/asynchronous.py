"""The client for asyncio. Each method runs the `Client` method of the same name in a thread, and has its signature.

These methods also read files and encode images, which would block the event loop even with asynchronous HTTP.
"""

import asyncio
import copy
import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, Concatenate, Self, overload

from likelens.client.client import Client
from likelens.common.process_local import ProcessLocal

MAX_CONCURRENT_CALLS = 64  # further calls are queued
ITERATION_BATCH_SIZE = 500
_END = object()


def _wrap_method[**Parameters, Result](
    method: Callable[Concatenate[Client, Parameters], Result],
) -> Callable[Concatenate[AsyncClient, Parameters], Coroutine[Any, Any, Result]]:
    @functools.wraps(method)
    async def call_method(self: AsyncClient, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        call = _CancellableCall(self)
        options = {name: call.wrap_argument(value) for name, value in kwargs.items()}
        return await call.run(functools.partial(method, call.client, *map(call.wrap_argument, args), **options))

    return call_method


def _wrap_generator[**Parameters, Value](
    method: Callable[Concatenate[Client, Parameters], Iterator[Value]],
) -> Callable[Concatenate[AsyncClient, Parameters], AwaitableIterable[Value]]:
    @functools.wraps(method)
    def call_method(
        self: AsyncClient, /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> AwaitableIterable[Value]:
        call = _CancellableCall(self)
        return AwaitableIterable(call, method(call.client, *args, **kwargs))

    return call_method


class AsyncClient:
    """Takes the arguments of `Client` and has its methods, to be awaited. A cancelled call sends no further request."""

    @overload
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        collection: str = "default",
        *,
        timeout: float | None = None,
        retries: int = 5,
        encoding: str | None = None,
    ) -> None: ...

    @overload
    def __init__(self, client: Client, /) -> None:
        """Wrap `client`, such as one from `likelens.open`. Closing this client closes it too."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        only_argument = args[0] if len(args) == 1 and not kwargs else None
        self._client = only_argument if isinstance(only_argument, Client) else Client(*args, **kwargs)
        self._executor = ProcessLocal(functools.partial(ThreadPoolExecutor, MAX_CONCURRENT_CALLS, "likelens"))

    @property
    def collection(self) -> str:
        return self._client.collection

    def using(self, collection: str) -> AsyncClient:
        """Return a new client for another collection of the same server."""
        return AsyncClient(self._client.using(collection))

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)
        self._executor.get().shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # Type checkers cannot see attributes that a loop sets. A test fails if a method of Client is missing here.
    search = _wrap_method(Client.search)
    search_objects = _wrap_method(Client.search_objects)
    search_text = _wrap_method(Client.search_text)
    search_query = _wrap_method(Client.search_query)
    search_batch = _wrap_method(Client.search_batch)
    facets = _wrap_method(Client.facets)
    verify = _wrap_method(Client.verify)
    thresholds = _wrap_method(Client.thresholds)
    fit_thresholds = _wrap_method(Client.fit_thresholds)
    embed = _wrap_method(Client.embed)
    get = _wrap_method(Client.get)
    page = _wrap_method(Client.page)
    items = _wrap_generator(Client.items)
    update = _wrap_method(Client.update)
    delete = _wrap_method(Client.delete)
    image = _wrap_method(Client.image)
    index = _wrap_method(Client.index)
    prune = _wrap_method(Client.prune)
    index_plan = _wrap_method(Client.index_plan)
    index_blob = _wrap_method(Client.index_blob)
    index_prepared = _wrap_method(Client.index_prepared)
    preview = _wrap_method(Client.preview)
    identify = _wrap_method(Client.identify)
    feedback = _wrap_method(Client.feedback)
    feedback_page = _wrap_method(Client.feedback_page)
    delete_feedback = _wrap_method(Client.delete_feedback)
    review = _wrap_method(Client.review)
    query_image = _wrap_method(Client.query_image)
    forget_queries = _wrap_method(Client.forget_queries)
    suspects = _wrap_method(Client.suspects)
    evaluate = _wrap_method(Client.evaluate)
    finetune = _wrap_method(Client.finetune)
    spaces = _wrap_method(Client.spaces)
    switch = _wrap_method(Client.switch)
    rollback = _wrap_method(Client.rollback)
    add_space = _wrap_method(Client.add_space)
    drop_space = _wrap_method(Client.drop_space)
    report = _wrap_method(Client.report)
    weights = _wrap_method(Client.weights)
    find_duplicates = _wrap_method(Client.find_duplicates)
    duplicate_page = _wrap_method(Client.duplicate_page)
    duplicates = _wrap_method(Client.duplicates)
    dismiss_duplicates = _wrap_method(Client.dismiss_duplicates)
    dismissals = _wrap_method(Client.dismissals)
    check_duplicates = _wrap_method(Client.check_duplicates)
    vectors = _wrap_method(Client.vectors)
    export = _wrap_method(Client.export)
    create_key = _wrap_method(Client.create_key)
    list_keys = _wrap_method(Client.list_keys)
    revoke_key = _wrap_method(Client.revoke_key)
    collections = _wrap_method(Client.collections)
    create = _wrap_method(Client.create)
    info = _wrap_method(Client.info)
    drop = _wrap_method(Client.drop)
    index_on_server = _wrap_method(Client.index_on_server)
    jobs = _wrap_method(Client.jobs)
    job = _wrap_method(Client.job)
    cancel = _wrap_method(Client.cancel)
    wait = _wrap_method(Client.wait)
    wait_until_idle = _wrap_method(Client.wait_until_idle)
    health = _wrap_method(Client.health)
    check_readiness = _wrap_method(Client.check_readiness)
    metrics = _wrap_method(Client.metrics)
    backup = _wrap_method(Client.backup)
    sources = _wrap_method(Client.sources)
    get_sync_state = _wrap_method(Client.get_sync_state)
    compare_items = _wrap_method(Client.compare_items)
    find_missing_items = _wrap_method(Client.find_missing_items)
    synced_files = _wrap_method(Client.synced_files)
    claim_source = _wrap_method(Client.claim_source)
    move_files = _wrap_method(Client.move_files)
    prune_files = _wrap_method(Client.prune_files)
    prune_delisted = _wrap_method(Client.prune_delisted)


class _CancellableCall:
    """One call, on a copy of the client. Once cancelled, it sends no request and reads no value of its arguments."""

    def __init__(self, owner: AsyncClient) -> None:
        self._executor, self.client = owner._executor.get(), copy.copy(owner._client)
        self._cancellation = Future[None]()  # unlike an event, it can be waited for together with another future
        self._pending_read: asyncio.Task[Any] | None = None
        self.client._transport = self.client._transport.with_cancellation(self._cancellation.done)

    async def run[Result](self, function: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function)
        except asyncio.CancelledError:
            if not self._cancellation.done():
                self._cancellation.set_result(None)
            if self._pending_read:
                self._pending_read.cancel()
            raise

    def wrap_argument(self, argument: Any) -> Any:
        """Turn a stream, such as of items to index, into an iterator that a thread can read until cancellation."""
        if isinstance(argument, AsyncIterable):
            return self._read_values(functools.partial(self._read_async, aiter(argument), asyncio.get_running_loop()))
        if isinstance(argument, Iterator) and not hasattr(argument, "read"):  # an open file is one image
            return self._read_values(functools.partial(next, argument, _END))
        return argument

    def _read_values(self, read_value: Callable[[], Any]) -> Iterator[Any]:
        while not self._cancellation.done() and (value := read_value()) is not _END:
            yield value
        if self._cancellation.done():
            raise asyncio.CancelledError  # on StopIteration, the caller would treat the partial input as complete

    def _read_async(self, values: AsyncIterator[Any], loop: asyncio.AbstractEventLoop) -> Any:
        async def read_value() -> Any:
            self._pending_read = asyncio.current_task()
            return _END if self._cancellation.done() else await anext(values, _END)

        # The loop may stop right after a cancellation, and then never completes the read.
        read = asyncio.run_coroutine_threadsafe(read_value(), loop)
        wait((read, self._cancellation), return_when=FIRST_COMPLETED)
        return _END if self._cancellation.done() else read.result()


class AwaitableIterable[Value]:
    """The result of a generator method: use it in `async for`, or await it for a list."""

    def __init__(self, call: _CancellableCall, values: Iterator[Value]) -> None:
        self._call, self._values = call, values

    async def __aiter__(self) -> AsyncIterator[Value]:
        while batch := await self._call.run(lambda: list(islice(self._values, ITERATION_BATCH_SIZE))):
            for value in batch:
                yield value

    def __await__(self) -> Generator[Any, None, list[Value]]:
        return self._call.run(lambda: list(self._values)).__await__()
