"""The two ways to run an image tower: OpenVINO on the CPU, and torch in a child process, which reaches a GPU."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Protocol

from likelens.common.arrays import Pixels
from likelens.common.cores import available_cores
from likelens.common.progress import Watch
from likelens.encoding.compiled import CompiledModels, Graph
from likelens.encoding.devices import CPU, Device, detect_device
from likelens.encoding.int8 import INT8, is_made_here
from likelens.encoding.int8.convolutions import needs_convolutions
from likelens.encoding.processor import HALF, cpu_float, has_half, stream_count
from likelens.encoding.runners import LoadedRunner, OpenVinoRunner
from likelens.encoding.torch_runner import TorchProcess, TorchRunner

IMAGE_BATCH = 8
Archive = Callable[[], bytes]
"""Gives the files of an int8 build."""
Reduction = Callable[[], tuple[str, bytes]]
"""Makes a build of lower precision, and gives its name and its files as one archive."""
Ladder = list[Reduction]
"""Builds of one precision, from the fastest to the most cautious."""


class Runtime(Protocol):
    device: Device
    float_build: str
    streams: int  # batches that run side by side
    look_ahead: int  # images to decode ahead, so that it never waits for one

    def can_run(self, build: str) -> bool:
        """Data may move between a CPU and a GPU, and so hold the other runtime's build."""

    def is_outdated(self, build: str) -> bool:
        """Whether a new build would be much faster here than this one, which an earlier release made."""

    def runner(
        self, files: CompiledModels, build: str, archive: Archive, watch: Watch, norm: str | None
    ) -> LoadedRunner:
        """With a family's token `norm`, the runner gives the tokens too."""

    def reductions(self, files: CompiledModels, examples: Pixels, watch: Watch) -> list[Ladder]: ...

    def release(self, files: CompiledModels) -> None:
        """Free what a model holds besides its runners."""


class OpenVinoRuntime:
    device = CPU

    def __init__(self) -> None:
        self.float_build, self.streams, self.look_ahead = cpu_float(), stream_count(), 20 * available_cores()

    def can_run(self, build: str) -> bool:
        return build != HALF or has_half()

    def is_outdated(self, build: str) -> bool:
        return build != HALF and not is_made_here(build) and needs_convolutions()

    def runner(
        self, files: CompiledModels, build: str, archive: Archive, watch: Watch, norm: str | None
    ) -> LoadedRunner:
        graph = Graph.open(files.image(watch)) if build in (self.float_build, HALF) else files.unpacked(archive())
        return OpenVinoRunner(graph, IMAGE_BATCH, build, norm)

    def reductions(self, files: CompiledModels, examples: Pixels, watch: Watch) -> list[Ladder]:
        def quantised(is_cautious: bool) -> tuple[str, bytes]:
            return f"{INT8}-{secrets.token_hex(4)}", files.quantised(is_cautious, examples, watch)

        int8: Ladder = [partial(quantised, False), partial(quantised, True)]
        return [[_half], int8] if has_half() else [int8]

    def release(self, files: CompiledModels) -> None:
        """Its runners hold everything."""


class TorchRuntime:
    float_build, streams, look_ahead = "float32", 1, 256

    def __init__(self, device: Device) -> None:
        self.device = device
        self._processes: dict[CompiledModels, TorchProcess] = {}

    def can_run(self, build: str) -> bool:
        return build == HALF

    def is_outdated(self, build: str) -> bool:
        return False

    def runner(
        self, files: CompiledModels, build: str, archive: Archive, watch: Watch, norm: str | None
    ) -> LoadedRunner:
        process = self._processes.setdefault(files, TorchProcess(files.model, files.weights, self.device.type))
        return TorchRunner(process, build, norm)

    def reductions(self, files: CompiledModels, examples: Pixels, watch: Watch) -> list[Ladder]:
        return [[_half]]

    def release(self, files: CompiledModels) -> None:
        if process := self._processes.get(files):
            process.close()


def _half() -> tuple[str, bytes]:
    return HALF, b""


def runtime_named(name: str) -> Runtime:
    return TorchRuntime(detect_device()) if name == "torch" or training_device(name) == "cuda" else OpenVinoRuntime()


def training_device(runtime: str) -> str:
    return (CPU if runtime == "openvino" else detect_device()).type
