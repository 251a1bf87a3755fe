"""How `peers` measures likelens: as a whole server, through HTTP."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.catalogues import PHRASES, new_files, new_folder, new_phrases
from benchmarks.timing import each_timed, median_ms, seconds
from harness.processes import DATA, ServerProcess, resident_mb, server_process
from likelens import Client
from likelens.service.embedding.builds import Builds
from likelens.service.embedding.encoders import Encoders
from likelens.service.embedding.recipes import model_of
from likelens.settings import Settings
from likelens.store.records import Space

Measures = dict[str, Callable[[], float]]
SMALL, CAMERA, IMAGE, PHRASE, CLIENTS, MEMORY = COLUMNS = (
    *("small photos/s", "camera photos/s", "one image, ms", "one phrase, ms", "16 clients, images/s", "memory, MB"),
)
PHOTOS = sorted(DATA.glob("grocery/*/*/*.jpg"))
np.random.default_rng(0).shuffle(PHOTOS)
FIRST, LATER = PHOTOS[:3000], PHOTOS[3000:]  # calibration sees none of the later ones
CAMERA_PHOTOS = sorted(DATA.glob("camera/*"))
INGEST_SECONDS = 12


def rate(function: Callable[[Any], object], inputs: Sequence[Any], count: int, threads: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return count / seconds(lambda: list(pool.map(function, inputs)))


def ingest_rate(client: Client, images: Sequence[Any]) -> float:
    """Until the last image is acknowledged, so durable and searchable. Only the last spot check comes after."""
    took = seconds(lambda: client.index(images))
    client.wait_until_idle()
    return len(images) / took


@contextmanager
def encoder_alone(client: Client, models: Path, count: int) -> Iterator[Callable[[], float]]:
    """The collection's own build on pixels that are ready, in this process."""
    [planned] = client.index_plan().encoders
    space = Space(planned.key, planned.space, planned.space, planned.model, None, build=planned.build)
    steps = model_of(space).preprocessing
    pixels = np.random.default_rng(0).integers(0, 256, (steps.height, steps.width, 3), np.uint8)
    with closing(Encoders(Settings(models=models), lambda _, name: client.index_blob(space.name, name))) as encoders:
        build = Builds(encoders).in_use(space)

        def embed(size: int) -> object:
            return encoders.submit_validation_batch(space, build, [pixels] * size).result()

        embed(16)
        yield lambda: count / seconds(lambda: embed(count))


def own_measures(server: ServerProcess, work: Path, stack: ExitStack, per_second: float, has_text: bool) -> Measures:
    client, count = server.client, round(INGEST_SECONDS * per_second)

    def through_the_command() -> float:
        folder = new_folder(work, new_files(LATER, count))
        took = seconds(lambda: server.command("index", folder))
        client.wait_until_idle()
        return count / took

    def second_page() -> float:
        files = new_files(LATER, 30)
        times = each_timed(
            lambda ask: ask(), [partial(client.search, each, offset=at) for each in files for at in (0, 10)]
        )[1]
        return np.median(times[1::2]) / np.median(times[::2])

    camera = stack.enter_context(client.using("camera"))
    ingest_rate(camera, new_files(CAMERA_PHOTOS, 256))
    measures: Measures = {
        SMALL: lambda: ingest_rate(client, new_files(LATER, count)),
        "`likelens index`, photos/s": through_the_command,
        "encoder alone, photos/s": stack.enter_context(encoder_alone(client, work / "models", count // 4)),
        CAMERA: lambda: ingest_rate(camera, new_files(CAMERA_PHOTOS, count // 2)),
        IMAGE: lambda: median_ms(client.search, new_files(LATER, max(20, count // 8))),
        CLIENTS: lambda: rate(client.search, new_files(LATER, count // 2), count // 2, 16),
        "second page, as a share of the first's time": second_page,
    }
    return measures | {PHRASE: lambda: median_ms(client.search_text, new_phrases(60))} if has_text else measures


def under_ingest(server: ServerProcess, count: int) -> dict[str, float]:
    client, pauses = server.client, np.random.default_rng(0)

    def search_after_a_pause() -> float:
        time.sleep(pauses.uniform(0.05, 0.15))
        [query] = new_files([pauses.choice(LATER)], 1)
        return 1000 * seconds(lambda: client.search(query))

    idle, busy = [search_after_a_pause() for _ in range(60)], []
    with ThreadPoolExecutor(1) as pool:
        ingest = pool.submit(client.index, new_files(LATER, count))
        while not ingest.done():
            busy.append(search_after_a_pause())
    client.wait_until_idle()
    return {"idle p95, ms": np.percentile(idle, 95), "p95 during an ingest, ms": np.percentile(busy, 95)}


def after_a_restart(work: Path, per_second: float, has_text: bool) -> dict[str, float]:
    """Offline, and without the downloaded weights."""
    with (
        patch.dict(os.environ, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(work / "empty")),
        server_process(work / "data", models=work / "models") as server,
    ):
        server.client.search(LATER[0])
        figures = {"first search after a start, s": time.perf_counter() - server.started}
        if has_text:
            server.client.search_text(PHRASES[0])
        figures["`likelens search`, s"] = np.median(each_timed(partial(server.command, "search"), LATER[1:9])[1]) / 1000
        figures |= under_ingest(server, round(INGEST_SECONDS * per_second))
        return figures | {MEMORY: resident_mb(server.process.pid)}
