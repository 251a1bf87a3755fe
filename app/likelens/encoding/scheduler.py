"""Shares the cores among all models: batches inputs across requests, and runs searches before ingest."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Vectors
from likelens.common.futures import create_completed_future
from likelens.encoding.runners import Runner
from likelens.errors import Unavailable

MAX_CONSECUTIVE_URGENT_BATCHES = 8  # then one background batch runs, so that searches cannot starve ingest
SMALL_BATCH_SECONDS = 3  # for this long after a search, background batches are small, to bound the next one's latency


class Priority(Enum):
    INLINE = auto()
    """The only input of a search. It runs in the caller's thread on all cores, or as URGENT if another search runs."""
    URGENT = auto()
    """One of several inputs of a search."""
    VALIDATION = auto()
    """A precision check. It runs before BULK, since its result selects the build that BULK uses."""
    BULK = auto()
    """Ingest and batch requests."""


class _Task(NamedTuple):
    runner: Runner
    input: NDArray[Any]
    future: Future[Vectors]


class Scheduler:
    def __init__(self, stream_count: int) -> None:
        self._stream_count = stream_count
        self._queues: dict[Priority, deque[_Task]] = {
            priority: deque() for priority in (Priority.URGENT, Priority.VALIDATION, Priority.BULK)
        }
        self._condition = threading.Condition()
        self._search_count = 0  # INLINE inputs that are queued or running
        self._is_running_inline = False
        self._consecutive_urgent_batches = 0
        self._background_stream_count = 0  # streams that are running VALIDATION or BULK batches
        self._reserved_stream_count = 0
        self._last_search_time = -float(SMALL_BATCH_SECONDS)
        self._is_closed = False
        self._workers = [threading.Thread(target=self._run_batches, name="encode") for _ in range(stream_count)]
        for worker in self._workers:
            worker.start()

    @property
    def queue_depth(self) -> int:
        return sum(map(len, self._queues.values()))

    def submit(self, runner: Runner, model_input: NDArray[Any], priority: Priority = Priority.BULK) -> Future[Vectors]:
        """With `Priority.INLINE`, block until the output is ready, and raise any error in this call."""
        if priority is Priority.INLINE:
            return create_completed_future(self._run_inline(runner, model_input))
        task = _Task(runner, model_input, Future())
        with self._condition:
            if self._is_closed:
                raise Unavailable("shutting_down", "The server is shutting down.")
            self._queues[priority].append(task)
            self._condition.notify()
        return task.future

    @contextmanager
    def reserve_stream(self) -> Iterator[None]:
        """Within this context, background batches use one stream fewer, but at least one."""
        with self._condition:
            self._reserved_stream_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._reserved_stream_count -= 1
                self._condition.notify_all()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for worker in self._workers:
            worker.join()

    def _run_inline(self, runner: Runner, model_input: NDArray[Any]) -> Vectors:
        with self._condition:
            self._search_count += 1
            self._last_search_time = time.monotonic()
            is_only_search = self._search_count == 1
            self._is_running_inline |= is_only_search
        try:
            if is_only_search:
                vector: Vectors = runner.run(model_input[None], alone=True)[0]
                return vector
            return self.submit(runner, model_input, Priority.URGENT).result()
        finally:
            with self._condition:
                self._search_count -= 1
                if is_only_search:
                    self._is_running_inline = False
                    self._condition.notify_all()

    def _run_batches(self) -> None:
        while True:
            batch, is_background = self._take_batch()
            if not batch:
                return
            try:
                vectors = batch[0].runner.run(np.stack([task.input for task in batch]), alone=False)
            except Exception as error:
                for task in batch:
                    task.future.set_exception(error)
            else:
                for task, vector in zip(batch, vectors, strict=True):
                    task.future.set_result(vector)
            with self._condition:
                self._background_stream_count -= is_background

    def _get_background_queue(self) -> deque[_Task]:
        return self._queues[Priority.VALIDATION] or self._queues[Priority.BULK]

    def _can_start_background_batch(self) -> bool:
        has_free_stream = self._background_stream_count < max(1, self._stream_count - self._reserved_stream_count)
        return bool(self._get_background_queue()) and has_free_stream and not self._is_running_inline

    def _take_batch(self) -> tuple[list[_Task], bool]:
        """Return the next batch and whether it is background work. The batch is empty once closed and drained."""
        with self._condition:
            urgent = self._queues[Priority.URGENT]
            self._condition.wait_for(lambda: urgent or self._can_start_background_batch() or self._is_closed)
            background = self._get_background_queue()
            is_starved = bool(background) and self._consecutive_urgent_batches >= MAX_CONSECUTIVE_URGENT_BATCHES
            is_background = not urgent or is_starved
            self._consecutive_urgent_batches = 0 if is_background else self._consecutive_urgent_batches + 1
            queue = background if is_background else urgent
            if not queue:
                return [], False
            first = queue[0]
            size = min(first.runner.batch_size, -(-len(queue) // self._stream_count))  # divide it among the streams
            if is_background and time.monotonic() - self._last_search_time < SMALL_BATCH_SECONDS:
                size = -(-size // 8)
            batch: list[_Task] = []
            while len(batch) < size and queue[0].runner == first.runner and queue[0].input.shape == first.input.shape:
                batch.append(queue.popleft())
            self._background_stream_count += is_background
            return batch, is_background
