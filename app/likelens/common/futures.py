"""Combinators for `Future`. None blocks: a callback runs in the thread that completes its input."""

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Future


def create_completed_future[Value](value: Value) -> Future[Value]:
    future: Future[Value] = Future()
    future.set_result(value)
    return future


def map_future[In, Out](source: Future[In], transform: Callable[[In], Out]) -> Future[Out]:
    """`transform` must be fast and do no I/O, since it may run in an encoder thread."""
    target: Future[Out] = Future()
    source.add_done_callback(lambda done: _complete_future(target, lambda: transform(done.result())))
    return target


def flatten_future[Value](outer: Future[Future[Value]]) -> Future[Value]:
    target: Future[Value] = Future()

    def forward_result(done: Future[Future[Value]]) -> None:
        if done.cancelled() or done.exception():
            _complete_future(target, lambda: done.result().result())
        else:
            done.result().add_done_callback(lambda inner: _complete_future(target, inner.result))

    outer.add_done_callback(forward_result)
    return target


def gather_futures[Value](futures: Iterable[Future[Value]]) -> Future[list[Value]]:
    """Complete when all `futures` have, with their results in order or with the first one's error."""
    sources = list(futures)
    if not sources:
        return create_completed_future([])
    target: Future[list[Value]] = Future()
    source_count, done_counter = len(sources), itertools.count(1)

    def count_done(_: Future[Value]) -> None:
        if next(done_counter) == source_count:
            _complete_future(target, lambda: [source.result() for source in sources])
            sources.clear()  # break the reference cycle, so that results are freed without the garbage collector

    for source in tuple(sources):
        source.add_done_callback(count_done)
    return target


def _complete_future[Value](target: Future[Value], compute: Callable[[], Value]) -> None:
    try:
        value = compute()
    except BaseException as error:
        target.set_exception(error)
    else:
        target.set_result(value)
