"""How builds of lower precision came out on this machine. Kernels, and so speed and rounding, differ by processor."""

import hashlib
import os
import re
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from likelens.common.arrays import Vectors
from likelens.encoding.devices import CPU, Device
from likelens.encoding.processor import core

CHOOSE_THE_KERNELS = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "OV_CPU_MAX_ISA")


class Proof(BaseModel):
    """The figures, and nothing of the images or phrases that gave them."""

    cosines: list[float]
    is_slower: bool = False

    @classmethod
    def of(cls, cosines: Vectors, is_slower: bool = False) -> Proof:
        return cls(cosines=np.nan_to_num(cosines).tolist(), is_slower=is_slower)


def machine() -> str:
    """All that decides the CPU's arithmetic: the processor, its instructions, and OpenVINO."""
    parts = [core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    parts += [version("openvino"), *map(os.environ.get, CHOOSE_THE_KERNELS)]
    with suppress(OSError):  # a virtual machine may hide instructions from a processor that keeps its name
        parts += re.findall(r"^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    return repr(parts)


class Proofs:
    """Kept in the models folder, and found only by a machine like the one that made them."""

    def __init__(self, models_folder: Path, device: Device = CPU) -> None:
        self._folder, self._device = models_folder / "proofs", device

    def find(self, subject: str) -> Proof | None:
        with suppress(OSError, ValidationError):  # one that is damaged or half written is made again
            return Proof.model_validate_json(self._file(subject).read_bytes())
        return None

    def keep(self, subject: str, proof: Proof) -> None:
        with suppress(OSError):  # with a read-only folder, each process makes its own
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file(subject).write_text(proof.model_dump_json())

    @cached_property
    def _machine(self) -> str:
        return machine() + self._device.description

    def _file(self, subject: str) -> Path:
        return self._folder / f"{hashlib.sha256(f'{self._machine} {subject}'.encode()).hexdigest()[:32]}.json"
