"""The image tower in a child process that has torch, which is the way to a GPU."""

import contextlib
import threading
import time
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from likelens.common.arrays import Vectors, unit
from likelens.common.children import Child, ChildDied
from likelens.encoding.models import Model
from likelens.encoding.runners import IDLE_SECONDS


class TorchProcess:
    """Holds the weights once for every precision. It starts when it is needed, and again if it has died."""

    def __init__(self, model: Model, weights: Path | None, device: str) -> None:
        self._tower = (model, weights, device)
        self._child: Child | None = None
        self._turn = threading.Lock()

    def embed(self, precision: str, batch: NDArray[Any], token_norm: str | None) -> Vectors:
        call = ("likelens.encoding.reference:embed", *self._tower, precision, batch, token_norm)
        with self._turn:
            if self._child:
                with contextlib.suppress(ChildDied):
                    return unit(self._child.call(*call))
                self._child.close()
            self._child = Child()
            return unit(self._child.call(*call))

    def close(self) -> None:
        with self._turn:
            if self._child:
                self._child.close()
            self._child = None


class TorchRunner:
    batch_size = 64

    def __init__(self, process: TorchProcess, precision: str, token_norm: str | None) -> None:
        self._process, self._precision, self._token_norm = process, precision, token_norm
        self._used = time.monotonic()

    def run(self, batch: NDArray[Any], alone: bool) -> Vectors:
        self._used = time.monotonic()
        return self._process.embed(self._precision, batch, self._token_norm)

    def rest(self) -> bool:
        return time.monotonic() - self._used > IDLE_SECONDS
