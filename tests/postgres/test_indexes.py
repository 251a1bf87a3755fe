import numpy as np

from likelens.store.postgres import indexes
from tests.postgres.support import query
from tests.store.test_durability import items
from tests.support import clustered, eventually, ids


def index_names(database):
    return [name for (name,) in query(database, "SELECT indexname FROM pg_indexes WHERE indexname ~ '^nearest'")]


def test_an_index_follows_its_collection_and_leaves_nothing_behind(replica, database, monkeypatch):
    monkeypatch.setattr(indexes, "EXACT_UP_TO", 500)
    client = replica().client

    def settled():
        client.wait_until_idle()
        return client.info().index_in_use, index_names(database)

    client.index(items(500))
    assert settled() == ("flat", [])
    client.index(items(100, seed=1))
    assert settled() == ("hnsw", ["nearest_1_1"])
    client.create(index="ivf")
    assert settled() == ("ivf", ["nearest_1_2"])
    client.index(items(700, seed=2))
    assert settled() == ("ivf", ["nearest_1_3"])
    client.create(index="ivfpq")
    assert settled() == ("ivf", ["nearest_1_3"])
    client.drop()
    eventually(lambda: not index_names(database))


def test_identical_vectors_stay_in_the_index_when_the_first_is_deleted(replica):
    client, vector = replica().client, clustered(1, seed=5)[0][0]
    client.create(index="hnsw")
    client.index([{"id": f"twin/{number}", "vector": vector} for number in range(4)] + items(600))
    client.wait_until_idle()
    client.delete(["twin/0", "twin/1"])
    assert ids(client.search(vector, 2)) == ["twin/2", "twin/3"]
    client.index({"id": "twin/2", "vector": -vector})
    assert ids(client.search(vector, 1)) == ["twin/3"]


def test_vectors_too_long_for_pgvector_s_indexes_are_searched_exactly(replica):
    client, vectors = replica().client, np.eye(260, 4001, dtype=np.int8)
    client.create(index="hnsw")
    client.index({"id": f"{number}", "vector": vector} for number, vector in enumerate(vectors))
    client.wait_until_idle()
    assert (client.info().index_in_use, ids(client.search(vectors[7], 1))) == ("flat", ["7"])
