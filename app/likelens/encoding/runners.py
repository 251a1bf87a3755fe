"""What runs one build of one tower, and OpenVINO's way of doing so."""

import ctypes
import mmap
import threading
import time
from collections import deque
from typing import Any, Protocol

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from numpy.typing import NDArray

from likelens.common.arrays import Vectors, unit
from likelens.encoding.compiled import Graph, damaged
from likelens.encoding.int8 import is_made_here
from likelens.encoding.int8.convolutions import needs_convolutions, prefers_convolutions, use_convolutions
from likelens.encoding.processor import HALF, compile_options, core, stream_count

IDLE_SECONDS = 30


class Runner(Protocol):
    @property
    def batch_size(self) -> int: ...

    def run(self, batch: NDArray[Any], alone: bool) -> Vectors:
        """`alone` gives this call every core; otherwise it runs beside others, each on its share."""


class LoadedRunner(Runner, Protocol):
    def rest(self) -> bool:
        """Free what only bulk work needs, if there has been none for a while. True if there has been no work at all."""


def return_free_memory() -> None:
    """glibc keeps what compiling freed unless it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _with_tokens(model: Any, norm: str) -> Any:
    """After each vector, it gives what enters the last layer norm of that name."""
    norms = (node for node in model.get_ordered_ops() if node.get_type_name() == "MVN")
    tokens = [node for node in norms if f".{norm}/" in node.friendly_name][-1].input_value(0)
    if tokens.node.get_type_name() == "Slice":  # a shortcut has left the norm only the pooled token
        tokens = tokens.node.input_value(0)
    both = ops.concat([model.get_results()[0].input_value(0), ops.reshape(tokens, [0, -1], True)], 1)
    return ov.Model([both], model.get_parameters())


class _Compiled:
    def __init__(self, graph: Graph, streams: int, build: str, token_norm: str | None) -> None:
        self._file = graph.weights
        self._weights = ov.Tensor(np.frombuffer(self._file, np.uint8), shared_memory=True)
        model = core().read_model(graph.xml, self._weights)
        model = _with_tokens(model, token_norm) if token_norm else model
        self._one_at_a_time = is_made_here(build) and prefers_convolutions()
        if self._one_at_a_time:
            use_convolutions(model)
        options = compile_options(streams, HALF if build == HALF else None)
        # A thread that is done helps the others. Only the short steps of VNNI convolutions lose by that.
        if streams == 1 and (needs_convolutions() if self._one_at_a_time else True):
            options["TBB_PARTITIONER"] = "AUTO"
        self._model = core().compile_model(model, "CPU", options)
        self._idle_requests: deque[Any] = deque()
        self._settled = False
        self.used = time.monotonic()

    def run(self, batch: NDArray[Any]) -> Vectors:
        self.used = time.monotonic()
        try:
            request = self._idle_requests.pop()
        except IndexError:
            request = self._model.create_infer_request()
        parts = batch[:, None] if self._one_at_a_time else [batch]
        vectors = unit(np.concatenate([request.infer([part.copy()], share_inputs=True)[0] for part in parts]))
        self._idle_requests.append(request)
        if not self._settled:
            # OpenVINO has repacked the weights by now, so the file's pages need not stay in memory.
            self._settled = True
            self._file.madvise(mmap.MADV_DONTNEED)
            return_free_memory()
        return vectors


class OpenVinoRunner:
    """Compiled twice, on demand: for the least wait and for the most throughput."""

    def __init__(self, graph: Graph, batch_size: int, build: str, token_norm: str | None = None) -> None:
        self.batch_size = batch_size
        self._graph, self._build, self._token_norm = graph, build, token_norm
        self._compiled: dict[int, _Compiled] = {}
        self._compiling = threading.Lock()

    def run(self, batch: NDArray[Any], alone: bool) -> Vectors:
        streams = 1 if alone else stream_count()
        compiled = self._compiled.get(streams)
        if compiled is None:
            with self._compiling:
                compiled = self._compiled.get(streams) or self._compile(streams)
        return compiled.run(batch)

    def _compile(self, streams: int) -> _Compiled:
        try:
            self._compiled[streams] = compiled = _Compiled(self._graph, streams, self._build, self._token_norm)
        except RuntimeError as error:
            raise damaged(self._graph.folder) from error
        return compiled

    def rest(self) -> bool:
        with self._compiling:
            idle = {streams for streams, each in self._compiled.items() if time.monotonic() - each.used > IDLE_SECONDS}
            unused = bool(idle) and idle == self._compiled.keys()
            if idle - {1} and 1 in self._compiled:
                del self._compiled[stream_count()]
            return unused
