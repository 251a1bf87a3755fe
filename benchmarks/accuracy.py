"""What users get with default settings, on public labelled photos, captions and handwriting."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import header, row
from harness.processes import DATA, server_process
from harness.reference import Reference

CAPTIONS = [json.loads(line) for line in (DATA / "captions/captions.jsonl").read_text().splitlines()]
CAPTIONED = [DATA / "captions" / each["path"] for each in CAPTIONS]
PHRASES = [phrase for each in CAPTIONS for phrase in each["captions"][:5]]


def cosines(first: Any, second: Any) -> tuple[float, float]:
    values = np.sum(np.array(first) * second, axis=1)
    return values.mean(), values.min()


def agreement(work: Path) -> None:
    header(
        "/embed against transformers",
        "images, mean",
        "lowest",
        "phrases, mean",
        "lowest",
        "caption Recall@1",
        "reference",
    )
    for model in ("siglip2", "siglip", "dinov2-small"):
        reference = Reference(model)
        images = reference.images(CAPTIONED)
        with server_process(work / model, model=model) as server:
            client = server.client
            cells = [*cosines(client.embed(CAPTIONED).vectors, images)]
            if reference.recipe.family.text_class:
                phrases = [*PHRASES, *(phrase.upper() for phrase in PHRASES[:10]), " ".join(PHRASES[:40])]
                texts, photo = reference.phrases(phrases), np.arange(len(PHRASES)) // 5
                client.index({"id": str(number), "image": path} for number, path in enumerate(CAPTIONED))
                found = [int(client.search_text(phrase, 1).results[0].id) for phrase in PHRASES]
                cells += cosines(client.embed(texts=phrases).vectors, texts)
                cells += np.mean(found == photo), np.mean((texts[: len(PHRASES)] @ images.T).argmax(axis=1) == photo)
        row(model, *cells)


def grocery(work: Path) -> None:
    queries = DATA / "grocery/queries.csv"
    with server_process(work / "grocery") as server:
        server.command("index", DATA / "grocery/gallery.csv")
        server.client.wait_until_idle()
        header(f"grocery, {server.client.info().precision}", "Recall@1", "Recall@5", "Recall@10", "MAP@R")

        def scores(name: str, *arguments: object) -> None:
            retrieval = server.command("eval", *arguments)["retrieval"]
            row(name, *(retrieval[key] for key in ("recall@1", "recall@5", "recall@10", "map@r")))

        scores("untrained", queries)
        scores("untrained, estimated from the gallery alone")
        by_text, start = server.client.search_text("a carton of milk").results, time.perf_counter()
        server.command("finetune", "--queries", queries, "--activate")
        server.client.wait_until_idle()
        scores(f"after `finetune --queries --activate`, {time.perf_counter() - start:.0f} s", queries)
        print("Text search is unchanged:", server.client.search_text("a carton of milk").results == by_text)


def handwriting(work: Path) -> None:
    drawings = sorted(DATA.glob("omniglot/train/*/*"))[::14]
    with server_process(work / "handwriting") as server:
        server.client.index(sorted(DATA.glob("grocery/gallery/*/*"))[::10])
        server.client.wait_until_idle()
        stored = server.client.index(drawings).ids
        server.client.wait_until_idle()
        vectors = [server.client.get(each, vector=True).vector for each in stored[::3]]
        mean, lowest = cosines(vectors, Reference("siglip2").images(drawings[::3]))
        print(
            f"{len(drawings)} drawings added: mean cosine {mean:.4f}, lowest {lowest:.4f},",
            server.client.info().precision,
        )
    print(*(json.loads(line)["message"] for line in server.log.read_text().splitlines() if "cosine" in line), sep="\n")


def omniglot(work: Path) -> None:
    unseen = DATA / "omniglot/unseen"
    with server_process(work / "omniglot", model="dinov2-small") as server:
        server.command("index", DATA / "omniglot/train", "--label-from-folder")
        server.client.wait_until_idle()
        header("omniglot/unseen", "Recall@1 before", "after", "seconds")
        for options in ([], ["--blocks", "6", "--epochs", "8"]):
            start = time.perf_counter()
            result = server.command("finetune", "--gallery", unseen, *options)
            [table] = [each for each in result["report"]["tables"] if each["name"] == "gallery"]
            figures = [each["values"]["recall@1"] for each in table["rows"]]
            row(" ".join(["finetune", *options]), figures[0], figures[-1], time.perf_counter() - start)
        print("Precision of each space:", {space.name: space.precision for space in server.client.spaces()})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agreement, handwriting, grocery, omniglot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
