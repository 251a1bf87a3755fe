"""Large data folders that several benchmarks use. Each is filled once, through HTTP, and then kept."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.patch_tokens import CACHE, DEFAULT_MODEL, TOKENS_A_PHOTO, patch_tokens
from benchmarks.timing import seconds
from harness.postgres_server import PostgresServer, installation
from harness.processes import COMMAND, DATA, ServerProcess, environment, server_process
from likelens import Client
from likelens.common.arrays import unit

BLENDS_A_LABEL = 20
STORES = ("embedded", "postgres")
PHRASES = [json.loads(line)["captions"][0] for line in (DATA / "captions/captions.jsonl").read_text().splitlines()]
_phrase_numbers = itertools.count()


def buckets(count: int) -> np.ndarray:
    """A field from 0 to 9,999 that has nothing to do with content."""
    return np.random.default_rng(1).integers(10_000, size=count)


def parts(count: int) -> np.ndarray:
    """A field from 0 to 99 that follows the order of arrival, and so the content."""
    return np.arange(count) * 100 // count


def tokens_folder(count: int, model: str = DEFAULT_MODEL) -> Path:
    """Patch tokens, labelled by their photo."""
    vectors, bucket, part = patch_tokens(model)[0], buckets(count), parts(count)
    items = (
        {
            "id": str(number),
            "label": f"photo-{number // TOKENS_A_PHOTO[model]}",
            "metadata": {"bucket": bucket[number], "part": f"p{part[number]}"},
            "vector": vectors[number],
        }
        for number in range(count)
    )
    return _kept(CACHE / f"stores-{count}-{model}/likelens", model, lambda client: client.index(items))


def photos_folder(count: int, model: str) -> Path:
    """Real photos, which calibrate the encoder, and then blends of their vectors. Good for times, not for recall."""

    def fill(client: Client) -> None:
        photos = sorted(DATA.glob("grocery/gallery/*/*"))[::3][:count]
        client.index(
            {"id": f"photo-{number}", "label": path.parent.name, "metadata": {"bucket": bucket}, "image": path}
            for number, (path, bucket) in enumerate(zip(photos, buckets(len(photos)), strict=True))
        )
        client.wait_until_idle()
        vectors = np.array([client.get(item.id, vector=True).vector for item in client.items()], np.float32)
        client.index(_blends(vectors, count - len(photos)))

    return _kept(CACHE / f"photos-{count}/{model}", model, fill)


@contextmanager
def copy_of(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        copy = shutil.copytree(folder, Path(scratch, "data"))
        os.sync()  # or the first commit would wait for the whole copy
        yield copy


@contextmanager
def in_store(store: str, folder: Path) -> Iterator[Callable[[], AbstractContextManager[ServerProcess]]]:
    """A way to start servers on a copy of the folder's data. PostgreSQL gets it as a user's would: from a backup."""
    with ExitStack() as stack:
        data, arguments = stack.enter_context(copy_of(folder)), []
        if store == "postgres":
            programs = installation()
            if not programs:
                raise SystemExit("No PostgreSQL with pgvector was found. See docs/contributing.md.")
            settings = ("shared_buffers = 4GB", "maintenance_work_mem = 3GB", "max_wal_size = 8GB")
            arguments = ["--database-url", stack.enter_context(PostgresServer(programs, *settings)).new_database()]
            backup = data.with_name("backup")
            subprocess.run([COMMAND, "backup", backup, "--data", data], env=environment(), check=True)
            shutil.rmtree(data)
            subprocess.run([COMMAND, "restore", backup, "--data", data, *arguments], env=environment(), check=True)
            backup.unlink()
        with server_process(data, *arguments) as server:
            server.client.wait_until_idle()
        yield partial(server_process, data, *arguments)


def new_files(paths: Sequence[Path], count: int) -> list[bytes]:
    """Bytes after a JPEG's end make it a new file to likelens, which would otherwise embed a repeat only once."""
    return [paths[number % len(paths)].read_bytes() + os.urandom(8) for number in range(count)]


def new_phrases(count: int) -> list[str]:
    """A number makes each new to likelens, which would otherwise embed a repeat only once."""
    return [f"{PHRASES[number % len(PHRASES)]} {number}" for number in itertools.islice(_phrase_numbers, count)]


def new_folder(folder: Path, files: Sequence[bytes]) -> Path:
    folder = Path(tempfile.mkdtemp(dir=folder))
    for number, file in enumerate(files):
        (folder / f"{number}.jpg").write_bytes(file)
    return folder


def _blends(vectors: np.ndarray, count: int) -> Iterator[dict]:
    random = np.random.default_rng(0)
    for number, bucket in enumerate(buckets(count)):
        label, member = divmod(number, BLENDS_A_LABEL)
        if not member:
            centre = vectors[random.integers(len(vectors), size=2)].sum(0)
        vector = unit(centre + 0.5 * vectors[random.integers(len(vectors), size=2)].sum(0))
        yield {"id": str(number), "label": f"blend-{label}", "metadata": {"bucket": bucket}, "vector": vector}


def _kept(folder: Path, model: str, fill: Callable[[Client], object]) -> Path:
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}-partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        with server_process(unfinished, model=model) as server:
            took = seconds(lambda: (fill(server.client), server.client.wait_until_idle()))
            print(f"Stored {server.client.info().count:,} items, index builds included, in {took:.0f} s", flush=True)
        unfinished.rename(folder)
    return folder
