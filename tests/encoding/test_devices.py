"""Device selection and CUDA failures, on a machine without a GPU."""

import logging
from functools import cache

import numpy as np
import pytest
import torch

from likelens.common.children import Child
from likelens.encoding import devices, reference, runtimes
from likelens.encoding.devices import CPU, Device
from likelens.encoding.proofs import Proof, Proofs

GPU = Device("cuda", "Test GPU, torch 2")


@pytest.fixture
def cuda_driver(monkeypatch, caplog):
    """The driver library loads, `nvidia-smi` is not on the PATH, and no GPU is visible."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(devices, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(runtimes, "detect_device", cache(devices.detect_device.__wrapped__))
    caplog.set_level(logging.INFO, "likelens")


def test_a_gpu_is_selected_and_logged_without_nvidia_smi(cuda_driver, monkeypatch, caplog):
    monkeypatch.setattr(Child, "call", lambda *_: GPU.description)
    assert runtimes.runtime_named("auto").device == GPU
    assert runtimes.training_device("auto") == "cuda"
    assert GPU.description in caplog.text


def test_falling_back_to_the_cpu_logs_the_reason(cuda_driver, caplog):
    assert isinstance(runtimes.runtime_named("auto"), runtimes.OpenVinoRuntime)
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert f"torch {torch.__version__}: " in record.message


def test_the_openvino_runtime_starts_no_probe(cuda_driver, monkeypatch):
    monkeypatch.setattr(devices, "Child", None)
    assert runtimes.runtime_named("openvino").device == CPU
    assert runtimes.training_device("openvino") == "cpu"


def test_a_machine_without_a_cuda_driver_starts_no_probe(cuda_driver, monkeypatch, caplog):
    monkeypatch.setattr(devices, "has_cuda_driver", lambda: False)
    monkeypatch.setattr(devices, "Child", None)
    assert runtimes.runtime_named("auto").device == CPU
    assert not caplog.records


@pytest.mark.parametrize(
    ("error_type", "expected"), [(torch.AcceleratorError, SystemExit), (torch.OutOfMemoryError, torch.OutOfMemoryError)]
)
def test_only_a_cuda_context_error_ends_the_model_process(monkeypatch, error_type, expected):
    def raise_error(*_):
        raise error_type("simulated failure")

    monkeypatch.setattr(reference, "_load_tower", lambda *_: raise_error)
    with pytest.raises(expected, match="simulated failure"):
        reference.embed(None, None, "cpu", "float32", np.zeros((1, 8, 8, 3), np.uint8), None)


def test_a_precision_proof_applies_only_to_its_device(tmp_path):
    proof = Proof(cosines=[1.0])
    Proofs(tmp_path, GPU).keep("float16", proof)
    candidates = (GPU, Device("cuda", "Other GPU, torch 2"), CPU)
    assert [Proofs(tmp_path, device).find("float16") for device in candidates] == [proof, None, None]
