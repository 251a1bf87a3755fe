"""Other vector stores, in this process. Each is built once and kept, and gives searchers from cheap to thorough."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np

Searcher = Callable[[np.ndarray], list[int]]
Settings = Iterator[tuple[str, Searcher]]
EF_SEARCH = (16, 24, 32, 48, 64, 80, 96, 128, 192, 256, 384, 512)


def faiss_hnsw(folder: Path, vectors: np.ndarray) -> Settings:
    file = folder / "hnsw.faiss"
    if not file.exists():
        index = faiss.index_factory(vectors.shape[1], "HNSW32", faiss.METRIC_INNER_PRODUCT)
        index.add(vectors)
        faiss.write_index(index, str(file))
    index = faiss.read_index(str(file))
    faiss.omp_set_num_threads(1)
    for width in EF_SEARCH:
        index.hnsw.efSearch = width
        yield f"efSearch {width}", lambda query: index.search(query[None], 10)[1][0].tolist()


def lance(folder: Path, vectors: np.ndarray) -> Settings:
    import lancedb
    import pyarrow as pa

    database, built = lancedb.connect(folder / "lance"), folder / "lance.built"
    if not built.exists():
        column = pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(vectors)), vectors.shape[1])
        table = database.create_table(
            "items", pa.table({"id": np.arange(len(vectors)), "vector": column}), mode="overwrite"
        )
        table.create_index(metric="cosine", index_type="IVF_SQ", num_partitions=round(len(vectors) ** 0.5))
        built.touch()
    table = database.open_table("items")

    def search(probes: int, query: np.ndarray) -> list[int]:
        found = table.search(query).distance_type("cosine").nprobes(probes).refine_factor(2).select(["id", "_distance"])
        return found.limit(10).to_arrow()["id"].to_pylist()

    for probes in (8, 12, 16, 24, 32, 48, 64, 96, 128):
        yield f"IVF_SQ, {probes} probes, refined", partial(search, probes)


def chroma(folder: Path, vectors: np.ndarray) -> Settings:
    import chromadb

    def opened():
        chromadb.api.client.SharedSystemClient.clear_system_cache()  # a loaded index keeps its old ef_search
        client = chromadb.PersistentClient(folder / "chroma", chromadb.Settings(anonymized_telemetry=False))
        shape = {"hnsw": {"space": "ip", "sync_threshold": 50_000}}
        return client.get_or_create_collection("items", configuration=shape, embedding_function=None)

    items = opened()
    for start in range(items.count(), len(vectors), 5000):
        part = np.array(vectors[start : start + 5000])
        items.add(ids=[str(start + number) for number in range(len(part))], embeddings=part)

    def search(items, query: np.ndarray) -> list[int]:
        return [int(each) for each in items.query(query[None], n_results=10, include=["distances"])["ids"][0]]

    for width in EF_SEARCH[2::2]:
        items.modify(configuration={"hnsw": {"ef_search": width}})
        items = opened()
        yield f"ef_search {width}", partial(search, items)


PEERS = {"FAISS HNSW32": faiss_hnsw, "LanceDB": lance, "Chroma": chroma}
