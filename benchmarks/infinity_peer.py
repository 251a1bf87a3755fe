"""The Infinity server, as a user would set it up."""

import base64
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

from benchmarks.encoder_peers import Peer
from harness.processes import ROOT, resident_mb
from likelens.common.arrays import unit
from likelens.encoding.models import resolve

INFINITY = ROOT / ".venv-infinity"
PYTHON = os.environ.get("INFINITY_PYTHON", "python3.11")  # it does not install on 3.14


def _install_infinity() -> None:
    if not (INFINITY / "bin/infinity_emb").exists():
        subprocess.run([PYTHON, "-m", "venv", "--clear", INFINITY], check=True)
        subprocess.run(
            [INFINITY / "bin/pip", "install", "-qr", Path(__file__).with_name("infinity-requirements.txt")], check=True
        )


@contextmanager
def infinity(model: str, int8: bool = False) -> Iterator[Peer]:
    """It cannot load SigLIP2, so it gets SigLIP, whose image tower has the same shape."""
    _install_infinity()
    model = "siglip" if model == "siglip2" else model
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        "--model-id",
        resolve(model).folder(),
        "--served-model-name",
        "peer",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    options += [
        "--engine",
        "torch",
        "--device",
        "cpu",
        "--no-bettertransformer",
        "--no-model-warmup",
        "--no-trust-remote-code",
    ]
    with (
        tempfile.TemporaryDirectory() as home,
        Path(home, "log").open("w") as log,
        subprocess.Popen(
            [INFINITY / "bin/infinity_emb", "v2", *options, *(["--dtype", "int8"] if int8 else [])],
            env=os.environ | {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_OFFLINE": "1"},
            cwd=home,
            stdout=log,
            stderr=log,
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as http,
    ):

        def embed(inputs: Sequence[str], modality: str) -> np.ndarray:
            reply = http.post("/embeddings", json={"model": "peer", "input": list(inputs), "modality": modality})
            return unit(np.array([each["embedding"] for each in reply.raise_for_status().json()["data"]]))

        def images(files: Sequence[bytes]) -> np.ndarray:
            return embed([f"data:image/jpeg;base64,{base64.b64encode(file).decode()}" for file in files], "image")

        try:
            while not _answers(http):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.2)
            yield Peer(
                model,
                images,
                lambda phrases: embed(phrases, "text"),
                lambda: resident_mb(process.pid),
                requests_at_once=2,
            )
        finally:
            process.kill()


def _answers(http: httpx.Client) -> bool:
    try:
        return http.get("/health").is_success
    except httpx.TransportError:
        return False
