"""Ingest throughput, search latency and vector agreement on a CUDA GPU, beside plain torch on the same GPU."""

import argparse
import platform
import random
import tempfile
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.gpu_inputs import save_random_siglip2, write_camera_jpegs, write_small_jpegs
from benchmarks.timing import header, median_ms, row, seconds
from harness.processes import DATA, ServerProcess, server_process
from harness.reference import Reference
from likelens.common.cores import available_cores
from likelens.encoding.encoder import Encoder
from likelens.encoding.models import resolve
from likelens.encoding.rule import cosines_of
from likelens.encoding.runtimes import runtime_named
from likelens.encoding.torch_runner import TorchRunner

DEVICE = "cuda"
INPUT_SIDE = 224
REPEAT_COUNT = 3
WARM_UP_COUNT = 512  # enough images to start calibration
QUERY_COUNT = 200
AGREEMENT_COUNT = 64
BATCH_SIZES = (1, TorchRunner.batch_size, 256)
WORDS = ("red", "blue", "small", "old", "wooden", "striped", "shoe", "chair", "lamp", "bicycle", "teapot", "street")
PHRASES = [" ".join(random.Random(seed).sample(WORDS, 4 + seed % 5)) for seed in range(QUERY_COUNT)]


def load_pixels(path: Path, use_draft: bool = False) -> torch.Tensor:
    with Image.open(path) as image:
        if use_draft:
            image.draft("RGB", (INPUT_SIDE, INPUT_SIDE))
        resized = image.convert("RGB").resize((INPUT_SIDE, INPUT_SIDE), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(resized))


def load_batch(paths: list[Path], use_draft: bool) -> torch.Tensor:
    return torch.stack([load_pixels(path, use_draft) for path in paths])


@torch.inference_mode()
def embed_pixels(model: transformers.SiglipModel, pixels: torch.Tensor) -> torch.Tensor:
    inputs = pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2).to(model.dtype) / 127.5 - 1
    return model.get_image_features(pixel_values=inputs).pooler_output


def create_random_batches(batch_size: int) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.integers(0, 256, (batch_size, INPUT_SIDE, INPUT_SIDE, 3), np.uint8) for _ in range(21)]


def measure_model(model_directory: Path) -> None:
    """Each call ends by copying its vectors to the host, which synchronises the device."""
    header("model alone, ms a batch", *(f"batch of {size}" for size in BATCH_SIZES))
    batches = [create_random_batches(size) for size in BATCH_SIZES]
    device_batches = [[torch.from_numpy(batch).to(DEVICE) for batch in same_size] for same_size in batches]
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        model = transformers.SiglipModel.from_pretrained(model_directory, dtype=dtype).to(DEVICE)
        times = [
            median_ms(lambda batch, model=model: embed_pixels(model, batch).cpu(), each) for each in device_batches
        ]
        row(f"plain torch, {dtype}", *times)
    model_spec, runtime = resolve(str(model_directory)), runtime_named("torch")
    with closing(Encoder(model_spec, None, model_directory.with_name("models"), runtime, lambda: None)) as encoder:
        for precision in ("float32", "float16"):
            run_batch = partial(encoder.image_runner(precision).run, alone=False)
            row(f"likelens's model process, {precision}", *(median_ms(run_batch, each) for each in batches))


def measure_data_loader(model: transformers.SiglipModel, paths: list[Path], use_draft: bool) -> list[float]:
    """Return images per second for each pass but the first, which starts the workers."""
    loader = torch.utils.data.DataLoader(
        paths,
        batch_size=max(1, min(TorchRunner.batch_size, len(paths) // (3 * available_cores()))),  # no idle worker
        collate_fn=partial(load_batch, use_draft=use_draft),
        num_workers=available_cores(),
        persistent_workers=True,
        pin_memory=True,
    )

    def embed_all() -> None:
        torch.cat([embed_pixels(model, batch) for batch in loader]).cpu()

    return [len(paths) / seconds(embed_all) for _ in range(REPEAT_COUNT + 1)][1:]


def measure_plain_torch(reference: Reference, datasets: dict[str, list[list[Path]]], query_paths: list[Path]) -> None:
    model = transformers.SiglipModel.from_pretrained(reference.recipe.source, dtype=torch.float16).to(DEVICE)
    header("DataLoader and float16 model, images/s", "median", "min", "max")
    for name, repeats in datasets.items():
        paths = [path for repeat in repeats for path in repeat]
        for use_draft in (False, True):
            rates = measure_data_loader(model, paths, use_draft)
            row(f"{name}{', with Image.draft' if use_draft else ''}", np.median(rates), min(rates), max(rates))

    @torch.inference_mode()
    def embed_phrase(phrase: str) -> None:
        model.get_text_features(input_ids=reference.tokens([phrase]).to(DEVICE)).pooler_output.cpu()

    header("plain torch in float16, one query without a search", "median ms")
    row("image", median_ms(lambda path: embed_pixels(model, load_pixels(path)[None]).cpu(), query_paths))
    row("text", median_ms(embed_phrase, PHRASES))


def read_counters(server: ServerProcess) -> Counter[str]:
    """Return the cumulative seconds of each server stage, and the CPU seconds of each process."""
    counters = Counter(
        {
            sample.labels["stage"]: sample.value
            for family in text_string_to_metric_families(server.client.metrics())
            for sample in family.samples
            if sample.name == "likelens_stage_seconds_sum"
        }
    )
    process = psutil.Process(server.process.pid)
    groups = {"server CPU": [process], "model process CPU": process.children(), "client CPU": [psutil.Process()]}
    counters.update({name: sum(sum(each.cpu_times()[:2]) for each in group) for name, group in groups.items()})
    return counters


def measure_ingest(server: ServerProcess, datasets: dict[str, list[list[Path]]]) -> None:
    columns = ("decode", "commit", "server CPU", "model process CPU", "client CPU")
    header("likelens ingest", "median images/s", "min", "max", *(f"{column}, ms an image" for column in columns))
    client = server.client
    for name, repeats in datasets.items():
        rates, totals = [], Counter[str]()
        for paths in repeats:
            item_count, counters = client.info().count, read_counters(server)
            rates.append(len(paths) / seconds(partial(client.index, paths[0].parent, progress=False)))
            totals += read_counters(server) - counters
            assert client.info().count == item_count + len(paths)
            client.wait_until_idle(progress=False)
        costs = (1000 * totals[column] / sum(map(len, repeats)) for column in columns)
        row(name, np.median(rates), min(rates), max(rates), *costs)


def measure_search(server: ServerProcess, query_paths: list[Path]) -> None:
    stages, client = ("decode", "embed", "embed_text", "search"), server.client
    header(f"likelens search of {client.info().count:,} items", "median ms", *(f"{each}, mean ms" for each in stages))
    for name, search, queries in (("image", client.search, query_paths), ("text", client.search_text, PHRASES)):
        search(queries[0])
        client.wait_until_idle(progress=False)
        counters = read_counters(server)
        latency = median_ms(search, queries[1:])
        totals = read_counters(server) - counters
        row(name, latency, *(1000 * totals[stage] / len(queries[1:]) for stage in stages))


def measure_agreement(server: ServerProcess, reference: Reference, paths: list[Path]) -> None:
    """The last column is a control: with random weights, the vectors of different inputs are similar too."""
    client, phrases = server.client, PHRASES[:AGREEMENT_COUNT]
    client.index(({"id": f"agreement/{path.name}", "image": path} for path in paths), progress=False)
    stored = client.vectors()
    stored_vectors = stored.vectors[[stored.ids.index(f"agreement/{path.name}") for path in paths]]
    expected_images = reference.images(paths)
    header("cosine to transformers in float32 on the CPU", "mean", "min", "mean to another input")
    for name, actual, expected in (
        (f"stored images, {client.info().precision}", stored_vectors, expected_images),
        ("/embed, images", np.array(client.embed(paths).vectors), expected_images),
        ("/embed, text", np.array(client.embed(texts=phrases).vectors), reference.phrases(phrases)),
    ):
        cosines, control = cosines_of(actual, expected), cosines_of(actual, np.roll(expected, 1, axis=0))
        row(name, *(f"{value:.5f}" for value in (cosines.mean(), cosines.min(), control.mean())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, default=DATA / "camera", help="a directory of camera-size *.jpg files")
    parser.add_argument("--small-count", type=int, default=4096, help="small JPEGs in each repeat")
    parser.add_argument("--camera-count", type=int, default=1024, help="camera-size JPEGs in each repeat")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    if not (photo_paths := sorted(arguments.photos.glob("*.jpg"))):
        parser.error(f"--photos {arguments.photos} contains no *.jpg file")
    print(f"{torch.cuda.get_device_name()}, {available_cores()} cores, Python {platform.python_version()}, ", end="")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model_directory = save_random_siglip2(directory / "model")
        reference = Reference(str(model_directory))
        datasets = {
            name: [write_jpegs(photo_paths, directory / f"{name}-{index}", count) for index in range(REPEAT_COUNT)]
            for name, write_jpegs, count in (
                ("small", write_small_jpegs, arguments.small_count),
                ("camera", write_camera_jpegs, arguments.camera_count),
            )
        }
        warm_up_paths, query_paths, agreement_paths = (
            write_small_jpegs(photo_paths, directory / name, count)
            for name, count in (("warm-up", WARM_UP_COUNT), ("queries", QUERY_COUNT), ("agreement", AGREEMENT_COUNT))
        )
        with server_process(directory / "data", model=model_directory, models=directory / "models") as server:
            server.client.index(warm_up_paths, progress=False)
            server.client.search_text("convert the text model")
            server.client.wait_until_idle(progress=False)
            measure_ingest(server, datasets)
            measure_search(server, query_paths)
            measure_agreement(server, reference, agreement_paths)
        measure_model(model_directory)
        measure_plain_torch(reference, datasets, query_paths)


if __name__ == "__main__":
    main()
