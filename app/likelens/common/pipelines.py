"""Small pieces for streaming work through threads in order and in bounded memory."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def batched[In](values: Iterable[In], size: int) -> Iterator[list[In]]:
    """As lists, since NumPy and SQL read a tuple in another way."""
    return map(list, itertools.batched(values, size, strict=False))


def ahead[In](values: Iterable[In], distance: int) -> Iterator[In]:
    """Draw `distance` values early, so that work which drawing starts is under way before its result is wanted."""
    drawn: deque[In] = deque()
    for value in values:
        drawn.append(value)
        if len(drawn) > distance:
            yield drawn.popleft()
    while drawn:
        yield drawn.popleft()


def in_background[Out](values: Iterator[Out]) -> Iterator[Out]:
    """Draw each value in another thread, while the caller works on the one before."""
    with ThreadPoolExecutor(1, "ahead") as pool:
        for drawn in pool.map(lambda _: list(itertools.islice(values, 1)), itertools.count(), buffersize=1):
            if not drawn:
                return
            yield drawn[0]
