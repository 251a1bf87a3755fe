"""Other runtimes for the same model, each as a user would set it up, with transformers' own preprocessing."""

import io
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import openvino as ov
import torch
import transformers
from PIL import Image

from harness.reference import Reference
from likelens.common.arrays import unit
from likelens.encoding.export import state_known_sizes

Run = Callable[[torch.Tensor], np.ndarray]
reference_of = cache(Reference)
transformers.logging.set_verbosity_error()


@dataclass
class Peer:
    model: str
    images: Callable[[Sequence[bytes]], np.ndarray]
    phrases: Callable[[Sequence[str]], np.ndarray] | None = None
    memory_mb: Callable[[], float] | None = None
    requests_at_once: int = 1


class _Tower(torch.nn.Module):
    def __init__(self, model: str, class_name: str) -> None:
        super().__init__()
        self.inner = getattr(transformers, class_name).from_pretrained(reference_of(model).recipe.folder())
        self.eval()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.inner(inputs).pooler_output


def _exported(tower: _Tower, example: torch.Tensor) -> torch.export.ExportedProgram:
    program = torch.export.export(tower, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    state_known_sizes(program)  # without it, OpenVINO cannot convert SigLIP's text tower
    return program


def _peer(model: str, runner_for: Callable[[_Tower, torch.Tensor], Run], requests_at_once: int = 1) -> Peer:
    """`runner_for` is given each tower and an example of its input."""
    reference = reference_of(model)
    family, steps = reference.recipe.family, reference.recipe.preprocessing

    def pixels(files: Sequence[bytes]) -> torch.Tensor:
        images = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
        return reference.processor(images=images, return_tensors="pt").pixel_values

    with warnings.catch_warnings(action="ignore"):
        see = runner_for(_Tower(model, family.image_class), torch.zeros(2, 3, steps.height, steps.width))
        read = family.text_class and runner_for(_Tower(model, family.text_class), reference.tokens(["a", "b"]))
    phrases = (lambda phrases: unit(read(reference.tokens(phrases)))) if read else None
    return Peer(model, lambda files: unit(see(pixels(files))), phrases, requests_at_once=requests_at_once)


@contextmanager
def plain_torch(model: str, precision: torch.dtype) -> Iterator[Peer]:
    def runner(tower: _Tower, _: torch.Tensor) -> Run:
        if precision == torch.qint8:
            torch.ao.quantization.quantize_dynamic(tower, {torch.nn.Linear}, inplace=True)
        else:
            tower.to(precision)
        return torch.inference_mode()(lambda inputs: tower(inputs).float().numpy())

    yield _peer(model, runner)


@contextmanager
def plain_openvino(model: str, streams: int) -> Iterator[Peer]:
    """In its default precision, which is bfloat16 where the processor has that."""

    def runner(tower: _Tower, example: torch.Tensor) -> Run:
        converted = ov.convert_model(_exported(tower, example), input=[[-1, *example.shape[1:]]])
        compiled, own = ov.compile_model(converted, "CPU", {"NUM_STREAMS": streams}), threading.local()

        def run(inputs: torch.Tensor) -> np.ndarray:
            if not hasattr(own, "request"):
                own.request = compiled.create_infer_request()
            return own.request.infer([inputs.numpy()])[0]

        return run

    yield _peer(model, runner, requests_at_once=streams)


@contextmanager
def onnx_runtime(model: str, int8: bool = False) -> Iterator[Peer]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    def runner(tower: _Tower, example: torch.Tensor) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/model.onnx"
            torch.onnx.export(_exported(tower, example), f=file, input_names=["x"], external_data=False, verbose=False)
            if int8:
                quantize_dynamic(file, file := f"{folder}/int8.onnx", op_types_to_quantize=["MatMul"])
            session = onnxruntime.InferenceSession(file)
        return lambda inputs: session.run(None, {"x": inputs.numpy()})[0]

    yield _peer(model, runner)
