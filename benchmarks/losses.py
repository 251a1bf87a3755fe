"""Fine-tune a head with every loss on the grocery gallery, and score each on the grocery queries.

python -m benchmarks.losses [--model siglip2] [--vectors FOLDER] [--seeds 1]
"""

import argparse
import csv
import os
from pathlib import Path
from typing import get_args

import numpy as np

from likelens.encoding.models import resolve
from likelens.schemas.training import LossName, TrainingOptions
from likelens.training.backbone import create_embedder
from likelens.training.finetune import finetune
from likelens.training.task import Examples, TrainingTask

GROCERY = Path(os.environ.get("LIKELENS_TEST_DATA", "../shared/data")) / "grocery"
COLUMNS = ("recall@1", "recall@10", "map@r", "tar@far=0.1%")
VARIANTS = {
    **{f"--loss {name}": TrainingOptions(loss=name) for name in get_args(LossName)},
    "--loss triplet --miner batch-hard": TrainingOptions(loss="triplet", miner="batch-hard"),
    "--loss triplet --miner all": TrainingOptions(loss="triplet", miner="all"),
    "--loss arcface --sub-centres 3": TrainingOptions(loss="arcface", sub_centres=3),
    "--preset arcface": TrainingOptions(preset="arcface"),
    "--loss arcface --dimension 64": TrainingOptions(loss="arcface", dimension=64),
}


def examples(part: str, model: str, cache: Path) -> Examples:
    file = cache / f"{Path(model).name}-{part}.npz"
    if not file.exists():
        with (GROCERY / f"{part}.csv").open() as manifest:
            paths, labels = zip(*((row["path"], row["label"]) for row in csv.DictReader(manifest)), strict=True)
        images = [(GROCERY / path).read_bytes() for path in paths]
        examples = Examples(list(paths), list(labels), np.empty(0, np.float32), None, images)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(
            file, vectors=create_embedder(resolve(model), "cpu")(examples, lambda _: None), labels=labels, paths=paths
        )
    saved = np.load(file)
    ids = saved["paths"].tolist()
    return Examples(ids, saved["labels"].tolist(), saved["vectors"], None, [None] * len(ids))


def print_row(name: str, runs: list[dict[str, float | None]]) -> None:
    means = np.array([[run[column] for column in COLUMNS] for run in runs]).mean(0)
    print(f"| {name} | " + " | ".join(f"{mean:.3f}" for mean in means) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="siglip2")
    parser.add_argument("--vectors", type=Path, default=Path("index_data/vectors"), help="where embeddings are cached")
    parser.add_argument("--seeds", type=int, default=1, help="report the mean of this many runs")
    arguments = parser.parse_args()
    gallery, queries = (examples(part, arguments.model, arguments.vectors) for part in ("gallery", "queries"))

    print("| options | " + " | ".join(COLUMNS) + " |\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for index, (name, options) in enumerate(VARIANTS.items()):
        tables = []
        for seed in range(arguments.seeds):
            seeded = options.model_copy(update={"seed": seed})
            task = TrainingTask(None, arguments.model, seeded, gallery, queries, None, arguments.vectors, "cpu")
            tables.append(finetune(task, lambda done, total: None).report.tables[-1])
        if index == 0:
            print_row("untrained", [tables[0].rows[0].values])
        print_row(f"`{name}`", [table.rows[-1].values for table in tables])


if __name__ == "__main__":
    main()
