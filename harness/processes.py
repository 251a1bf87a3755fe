"""A likelens server in a process of its own, as users run it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from likelens import Client

ROOT = Path(__file__).parent.parent
MODELS = Path(os.environ.get("LIKELENS_MODELS", ROOT / "models"))
DATA = Path(os.environ.get("LIKELENS_TEST_DATA", ROOT.parent / "shared/data")).resolve()
COMMAND = str(Path(sys.executable).with_name("likelens"))


def environment(**settings: object) -> dict[str, str]:
    """Ours, without the user's own settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LIKELENS_")}
    return kept | {f"LIKELENS_{name.upper()}": str(value) for name, value in {"models": MODELS, **settings}.items()}


def resident_mb(pid: int) -> float:
    """With child processes."""
    process = psutil.Process(pid)
    return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]) / 2**20


@dataclass
class ServerProcess:
    process: subprocess.Popen[str]
    url: str
    client: Client
    started: float
    log: Path

    def command(self, *arguments: object) -> Any:
        """Run the command line against this server."""
        words = [COMMAND, *map(str, arguments), "--json", "--url", self.url]
        printed = subprocess.run(words, env=environment(), check=True, stdout=subprocess.PIPE).stdout
        return json.loads(printed)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def server_process(data: Path, *arguments: str, **settings: object) -> Iterator[ServerProcess]:
    started, log = time.perf_counter(), data.with_name(f"{data.name}.log")
    command = [COMMAND, "serve", "--json", "--port", "0", "--data", str(data), *arguments]
    with (
        log.open("a") as errors,
        subprocess.Popen(
            command, env=environment(**settings), stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process,
    ):
        try:
            assert process.stdout
            greeting = json.loads(process.stdout.readline() or "{}")
            if "url" not in greeting:
                raise RuntimeError(f"The server did not start: {log.read_text()}")
            key = settings.get("api_key")
            with Client(greeting["url"], str(key) if key else None) as client:
                yield ServerProcess(process, greeting["url"], client, started, log)
        finally:
            process.terminate()
