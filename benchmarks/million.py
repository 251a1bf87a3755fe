"""A million realistic vectors: through HTTP with `auto`, and in-process beside other stores at equal recall."""

import argparse
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.catalogues import PHRASES, buckets, copy_of, parts, tokens_folder
from benchmarks.patch_tokens import DEFAULT_MODEL, TOKENS_A_PHOTO, patch_tokens
from benchmarks.timing import each_timed, header, median_ms, row
from benchmarks.vector_peers import PEERS
from harness.processes import resident_mb, server_process
from likelens import Client
from likelens.common.data_folder import DataFolder
from likelens.service.background.housekeeping import PAUSE_SECONDS
from likelens.store.embedded.store import EmbeddedStore
from likelens.store.records import Query, QueryKind

FEW = 150  # queries through HTTP; with more, the server would tune its index on them


class Truth:
    def __init__(self, vectors: np.ndarray, queries: np.ndarray) -> None:
        self.vectors, self.queries = vectors, queries
        self.bucket, self.part = buckets(len(vectors)), parts(len(vectors))

    def bars(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Each query's tenth best score, by brute force."""
        best = np.empty((len(self.queries), 0), np.float32)
        for start in range(0, len(self.vectors), 50_000):
            part = self.vectors[start : start + 50_000]
            best = np.hstack([best, self.queries @ (part if mask is None else part[mask[start : start + 50_000]]).T])
            best = np.partition(best, -10)[:, -10:] if best.shape[1] > 10 else best
        return best.min(axis=1) - 1e-6

    def recall(self, found: list[list[int]], bars: np.ndarray) -> float:
        pairs = zip(found, self.queries, bars, strict=False)
        return float(np.mean([np.sum(self.vectors[ids] @ query >= bar) / 10 for ids, query, bar in pairs]))


def searched(client: Client, queries: np.ndarray, where: dict | None = None) -> tuple[list[list[int]], float]:
    replies, times = each_timed(lambda query: client.search(query, filter=where), queries)
    return [[int(result.id) for result in reply.results] for reply in replies], float(np.median(times))


def over_http(folder: Path, truth: Truth, bars: np.ndarray) -> None:
    filters = {
        "50%": ({"bucket": {"$lt": 5000}}, truth.bucket < 5000),
        "1%": ({"bucket": {"$lt": 100}}, truth.bucket < 100),
        "0.01%": ({"bucket": 7}, truth.bucket == 7),
        "50%, by content": ({"part": {"$in": [f"p{n}" for n in range(50)]}}, truth.part < 50),
        "1%, by content": ({"part": "p40"}, truth.part == 40),
    }
    filter_bars = {name: truth.bars(mask) for name, (_, mask) in filters.items()}
    with server_process(folder) as server:
        client = server.client
        client.search(truth.queries[0])
        print(f"First search {time.perf_counter() - server.started:.1f} s after the start")
        client.wait_until_idle()
        reported = client.evaluate().index
        info, jobs = client.info(), {job.id for job in client.jobs()}
        measured = {name: searched(client, truth.queries[:FEW], where) for name, (where, _) in filters.items()}
        found, plain_ms = searched(client, truth.queries[:FEW])
        # Users' queries lead to a retune, which must not count here: these are the queries that we report on.
        print(
            "Retuned during the run, so run again!"
            if {job.id for job in client.jobs()} - jobs
            else "No retune during the run"
        )
        time.sleep(PAUSE_SECONDS + 1)  # the next round returns what the evaluation used
        memory = resident_mb(server.process.pid)
        print(f"{info.index_in_use}: index {info.index_bytes / 2**20:.0f} MB, server {memory:.0f} MB")
        print(f"/metrics/recall reports {reported.recall}")
        header("through HTTP", "recall@10", "median ms", "of unfiltered")
        row("auto", truth.recall(found, bars), plain_ms, 1.0)
        for name, (found, ms) in measured.items():
            row(f"auto, filter passes {name}", truth.recall(found, filter_bars[name]), ms, ms / plain_ms)
        client.create(index="flat")
        client.wait_until_idle()
        found, flat_ms = searched(client, truth.queries[:100])
        row("flat", truth.recall(found, bars), flat_ms, flat_ms / plain_ms)


def in_the_store(folder: Path, truth: Truth, bars: np.ndarray, kind: QueryKind, k: int = 10) -> tuple[float, float]:
    """The recall of the first ten, and the median milliseconds."""
    with closing(EmbeddedStore(DataFolder(folder))) as store, threadpool_limits(1, "blas"):  # as in a server
        space = store.tables.catalog.get("default").image_space
        for _ in range(2):  # as for the others, the first pass only brings the files into memory
            hits, times = each_timed(lambda query: store.search(space, [Query(query, kind, k)])[0], truth.queries)
    return truth.recall([[int(hit.item.id) for hit in each[:10]] for each in hits], bars), float(np.median(times))


def in_process(folder: Path, truth: Truth, bars: np.ndarray, peers: list[str]) -> None:
    with server_process(folder) as server:
        server.client.wait_until_idle()  # a folder that another release filled may need a new index
        has_text = "text" in server.client.spaces()[0].serves
        phrases = (
            Truth(truth.vectors, np.array(server.client.embed(texts=PHRASES).vectors, np.float32)) if has_text else None
        )
    header("in-process", "setting", "recall@10", "median ms", "of likelens")
    ours, our_ms = in_the_store(folder, truth, bars, "image")
    row("likelens", "auto; with labels and metadata", ours, our_ms, 1.0)
    row("likelens", "100 results", *in_the_store(folder, truth, bars, "image", k=100), None)
    if phrases:
        row("likelens", "phrases", *in_the_store(folder, phrases, phrases.bars(), "text"), None)
    for name in peers:
        for setting, search in PEERS[name](folder.parent, truth.vectors):  # noqa: B007
            if (recall := truth.recall([search(query) for query in truth.queries], bars)) >= ours - 0.002:
                break
        ms = median_ms(search, truth.queries)
        row(name, setting, recall, ms, ms / our_ms)
    if (graph := folder.with_name("hnsw.faiss")).exists():
        print(f"FAISS HNSW32 takes {graph.stat().st_size / 2**20:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--prepare", action="store_true", help="only build the stores, which later runs reuse")
    parser.add_argument("--model", choices=TOKENS_A_PHOTO, default=DEFAULT_MODEL)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    vectors, queries = patch_tokens(arguments.model)
    truth, folder = (
        Truth(np.array(vectors[: arguments.count]), queries),
        tokens_folder(arguments.count, arguments.model),
    )
    for name in arguments.peers:
        next(PEERS[name](folder.parent, truth.vectors))
    if not arguments.prepare:
        bars = truth.bars()
        in_process(folder, truth, bars, arguments.peers)
        with copy_of(folder) as copy:
            over_http(copy, truth, bars)


if __name__ == "__main__":
    main()
