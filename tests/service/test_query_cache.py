"""A query's vector is computed once, and never stands in for another query's."""

import pytest

from likelens.encoding.runners import OpenVinoRunner
from likelens.service.embedding import cache
from tests.support import picture


@pytest.fixture
def passes(monkeypatch):
    """Has an entry for each input that an encoder has taken."""
    run, inputs = OpenVinoRunner.run, []

    def counting(self, batch, alone):
        inputs.extend(batch)
        return run(self, batch, alone)

    monkeypatch.setattr(OpenVinoRunner, "run", counting)
    return inputs


@pytest.fixture
def client(serve, monkeypatch):
    monkeypatch.setattr("likelens.service.background.housekeeping.Housekeeping._warm", lambda *_: True)
    client = serve().client
    client.index({"id": f"{seed}", "label": f"label-{seed % 3}", "image": picture(seed)} for seed in range(30))
    client.wait_until_idle()
    return client


def test_pages_filters_and_refinements_run_no_encoder(client, passes):
    first, phrase = client.search(picture(99), k=20).results, client.search_text("red").results
    assert len(passes) == 2
    assert client.search(picture(99), offset=10).results == first[10:]
    assert {each.label for each in client.search(picture(99), filter={"label": "label-1"}).results} == {"label-1"}
    assert client.search_text("Red").results == phrase
    assert client.search_batch([picture(99), picture(99)], k=20).replies[1].results == first
    assert len(passes) == 2


def test_another_crop_or_model_is_another_query(client, passes, tmp_path):
    whole = client.search(picture(5)).results
    assert client.search(picture(5), crop=(0, 0, 0.3, 0.3)).results != whole
    assert client.search(picture(5), crop=(0.5, 0.5, 1, 1)).results != whole
    assert len(passes) == 3
    client.switch(model="dinov2-small")
    best = client.search(picture(5)).results[0]
    assert (best.id, best.score > 0.95) == ("5", True)


def test_the_cache_forgets_the_query_that_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(cache, "MAX_VECTORS", 2)
    vectors = cache.VectorCache()
    for key in "ab":
        vectors.put(key, [key])
    vectors.get("a").clear()
    vectors.put("c", ["c"])
    assert [vectors.get(key) for key in "abc"] == [["a"], None, ["c"]]


def test_measuring_an_exact_index_embeds_no_phrase(client, passes):
    assert (client.evaluate().index.recall.text, passes) == (1, [])
