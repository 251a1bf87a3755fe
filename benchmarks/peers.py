"""likelens beside its peers, on the same model and photos. Peers only embed; likelens also stores or searches.

All are started first and then take turns at each figure, since a shared machine's speed drifts from minute to minute.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.catalogues import PHRASES, new_files, new_phrases
from benchmarks.encoder_peers import Peer, onnx_runtime, plain_openvino, plain_torch, reference_of
from benchmarks.infinity_peer import infinity
from benchmarks.own_figures import (
    CAMERA,
    CAMERA_PHOTOS,
    CLIENTS,
    COLUMNS,
    FIRST,
    IMAGE,
    LATER,
    MEMORY,
    PHRASE,
    SMALL,
    Measures,
    after_a_restart,
    ingest_rate,
    own_measures,
    rate,
)
from benchmarks.timing import header, median_ms, row, seconds
from harness.processes import server_process
from likelens.common.cores import available_cores
from likelens.common.pipelines import batched
from likelens.encoding.models import resolve
from likelens.encoding.processor import cpu_float
from likelens.encoding.rule import cosines_of, passes

Table = dict[str, dict[str, float]]
ROUNDS, TURN_SECONDS = 3, 2.5
CHECKED = LATER[:48]
FAR_BEHIND = 0.7  # a peer with less than this share of the best one's rate gets one turn
PEERS: dict[str, Callable] = {
    "transformers, float32": partial(plain_torch, precision=torch.float32),
    "transformers, bfloat16": partial(plain_torch, precision=torch.bfloat16),
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": partial(plain_openvino, streams=1),
    "OpenVINO, a stream a core": partial(plain_openvino, streams=available_cores()),
    "Infinity": infinity,
    "torch dynamic int8": partial(plain_torch, precision=torch.qint8),
    "ONNX Runtime dynamic int8": partial(onnx_runtime, int8=True),
    "Infinity, int8": partial(infinity, int8=True),
}


@cache
def reference_vectors(model: str) -> np.ndarray:
    return reference_of(model).images(CHECKED)


def peer_measures(peer: Peer, count: int) -> Measures:
    def in_batches(paths: Sequence[Path], size: int) -> float:
        size = max(1, round(size / (step := 8 * peer.requests_at_once))) * step  # no stream is left idle at the end
        return rate(peer.images, list(batched(new_files(paths, size), 8)), size, peer.requests_at_once)

    def one(file: bytes) -> object:
        return peer.images([file])

    measures: Measures = {
        SMALL: lambda: in_batches(LATER, count),
        CAMERA: lambda: in_batches(CAMERA_PHOTOS, count // 4),
        IMAGE: lambda: median_ms(one, new_files(LATER, max(4, count // 2))),
    }
    if peer.phrases:
        measures[PHRASE] = lambda: median_ms(lambda phrase: peer.phrases([phrase]), new_phrases(max(4, count)))
    if peer.memory_mb:
        measures |= {CLIENTS: lambda: rate(one, new_files(LATER, 32), 32, 16), MEMORY: peer.memory_mb}
    return measures


def column_of(figure: str) -> str | None:
    """The peers' figure that one of ours is compared to."""
    return figure if figure in COLUMNS else SMALL if "photos/s" in figure else None


def take_turns(contenders: dict[str, Measures], rounds: dict[str, int], table: Table) -> None:
    for column in (*COLUMNS, None):
        samples = defaultdict(list)
        for turn in range(ROUNDS):
            for name, measures in contenders.items():
                for figure, measure in measures.items():
                    if column == column_of(figure) and turn < rounds.get(name, ROUNDS):
                        samples[name, figure].append(measure())
        for (name, figure), values in samples.items():
            table[name][figure] = float(np.median(values))


def report(model: str, table: Table, cosines: dict[str, np.ndarray]) -> None:
    ours, peers = table["likelens"], [name for name in cosines if name != "likelens"]
    groups = {"the peer": [name for name in peers if passes(cosines[name])]}
    groups["the best int8 peer"] = [name for name in peers if "int8" in name]

    def times_better(figure: str, names: list[str]) -> float | None:
        theirs = [table[name][column] for name in names if (column := column_of(figure)) in table[name]]
        if not theirs or figure not in ours:
            return None
        return ours[figure] / max(theirs) if figure.endswith("/s") else min(theirs) / ours[figure]

    header(model, *COLUMNS, "mean cosine", "lowest")
    for name in [*peers, "likelens"]:
        row(name, *map(table[name].get, COLUMNS), cosines[name].mean(), cosines[name].min())
    for title, names in groups.items():
        row(f"times better than {title}", *(times_better(column, names) for column in COLUMNS), None, None)
    header("likelens", "figure", *(f"times {title}" for title in groups))
    for name in sorted(ours.keys() - set(COLUMNS)):
        row(name, ours[name], *(times_better(name, names) for names in groups.values()))


def can_run(name: str, has_text: bool) -> bool:
    """Infinity serves no model without a text tower, and torch only imitates bfloat16 where the processor lacks it."""
    return has_text if "Infinity" in name else "bfloat16" not in name or cpu_float() == "bfloat16"


def compare(model: str, work: Path) -> None:
    has_text, table = bool(resolve(model).family.text_class), defaultdict(dict)
    with ExitStack() as stack:
        server = stack.enter_context(server_process(work / "data", model=model, models=work / "models"))
        client, contenders, cosines, rates = server.client, {}, {}, {}
        table["likelens"]["first ingest of 3,000, photos/s"] = first_rate = ingest_rate(client, FIRST)
        for name, start in PEERS.items():
            if can_run(name, has_text):
                peer, found = stack.enter_context(start(model)), []
                peer.images(new_files(FIRST, 8))
                batches = map(peer.images, batched(new_files(CHECKED, len(CHECKED)), 8))
                rates[name] = peer.requests_at_once * len(CHECKED) / seconds(partial(found.extend, batches))
                cosines[name] = cosines_of(np.concatenate(found), reference_vectors(peer.model))
                contenders[name] = peer_measures(peer, round(TURN_SECONDS * rates[name]))
        stored = [client.get(each, vector=True).vector for each in client.index(CHECKED).ids]
        cosines["likelens"] = cosines_of(np.array(stored), reference_vectors(model))
        contenders["likelens"] = own_measures(server, work, stack, first_rate, has_text)
        best = max(each for name, each in rates.items() if passes(cosines[name]))
        take_turns(contenders, {name: 1 for name, each in rates.items() if each < FAR_BEHIND * best}, table)
        print("Precisions:", [each.precision for each in client.collections()])
        if has_text:
            of_phrases = cosines_of(np.array(client.embed(texts=PHRASES).vectors), reference_of(model).phrases(PHRASES))
            print(f"Phrases: mean cosine {of_phrases.mean():.4f}, lowest {of_phrases.min():.4f}")
    table["likelens"] |= after_a_restart(work, first_rate, has_text)
    report(model, table, cosines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="siglip2")
    parser.add_argument("--avx2", action="store_true", help="hide newer instructions from all; needs Linux and cc")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.avx2:
            compare(arguments.model, Path(scratch))
            return
        source, library = Path(__file__).with_name("hide_avx512.c"), f"{scratch}/hide.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
        again = [sys.executable, "-m", "benchmarks.peers", "--model", arguments.model]
        subprocess.run(again, env=os.environ | {"LD_PRELOAD": library}, check=True)


if __name__ == "__main__":
    main()
