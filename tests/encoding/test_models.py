"""What the model hub may answer. It is replaced here, so that no test depends on a repository."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError

from likelens.errors import LikelensError


class Gated(GatedRepoError):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        (Gated(), "model_gated", "HF_TOKEN"),
        (RuntimeError("the download was cut"), "model_unavailable", "network"),
        ("no safetensors", "unsupported_model", "safetensors"),
        ("timm", "unsupported_model", "its type is"),
        ("no config", "unsupported_model", "no config.json"),
    ],
)
def test_a_model_that_cannot_be_had_makes_no_collection(live, tmp_path, tiny_clip, monkeypatch, fault, code, words):
    def download(*_, **__):
        if isinstance(fault, Exception):
            raise fault
        (folder := tmp_path / "revision").mkdir()
        if fault == "timm":
            (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
        elif fault == "no safetensors":
            for path in Path(tiny_clip).glob("*config.json"):
                shutil.copy(path, folder)
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: ["pytorch_model.bin"])
    with pytest.raises(LikelensError, match=words) as caught:
        live.client.create("some/model")
    assert (caught.value.code, live.client.collections()) == (code, [])
