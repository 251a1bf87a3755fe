"""How the time of a duplicate scan grows with the collection, on realistic vectors with planted near-twins.

python -m benchmarks.duplicates_scale [--sizes 50000 500000] [--data FOLDER]
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.patch_tokens import patch_tokens
from likelens.common.arrays import unit
from likelens.common.pipelines import batched
from likelens.schemas.duplicates import ScanRequest
from likelens.service.collections import NO_MODEL, untrained_space
from likelens.service.service import Service
from likelens.settings import Settings
from likelens.store.records import VECTOR_CONTENT, StoredVector, Write

TWIN_EVERY = 100
TWIN_NOISE = 0.1  # a cosine of 0.995


def fill(service: Service, vectors: np.ndarray, size: int) -> None:
    """Straight into the store, as ingest is not what is measured. Each hundredth item is followed by its twin."""
    catalog, random = service.context.catalog, np.random.default_rng(0)
    if catalog.create(str(size), "flat", untrained_space(NO_MODEL)).count == size:
        return
    for rows in batched(range(size), 200 * TWIN_EVERY):
        collection, part = catalog.get(str(size)), unit(vectors[rows])
        twins = part[1::TWIN_EVERY]
        twins[:] = unit(part[::TWIN_EVERY] + TWIN_NOISE * unit(random.normal(size=twins.shape)))
        writes = [
            Write(str(row), f"{VECTOR_CONTENT}{row:064}", {}, {collection.image_space.key: StoredVector(vector, None)})
            for row, vector in zip(rows, part, strict=True)
        ]
        service.context.items.upsert(collection, writes)


def timed_scan(service: Service, size: int) -> float:
    started = time.perf_counter()
    job = service.duplicates.start(str(size), ScanRequest())
    while (job := service.context.store.tables.jobs.get(job.id)).active:
        time.sleep(0.02)
    seconds = time.perf_counter() - started
    groups = [{*map(int, group.ids)} for group in service.duplicates.page(str(size), None, 0, size).groups]
    found = sum(row % TWIN_EVERY == 0 and row + 1 in group for group in groups for row in group)
    print(f"{size:,} items: {seconds:.2f} s, twins grouped {found * TWIN_EVERY / size:.3f}, {job.result}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[50_000, 500_000])
    parser.add_argument("--data", type=Path, help="Keep the store here for the next run.")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Service(Settings(data=options.data or Path(scratch)))) as service,
    ):
        for size in options.sizes:
            fill(service, patch_tokens()[0], size)
        small, large = (timed_scan(service, size) for size in options.sizes)
    print(f"{options.sizes[1] / options.sizes[0]:.0f} times the items took {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
