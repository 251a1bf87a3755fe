import numpy as np
import pytest

from tests.support import clustered, picture

pytestmark = pytest.mark.both_stores


def labelled(count, seed):
    vectors, centres = clustered(count, seed=seed, spread=1.3)
    items = [
        {"label": f"{centre}", "metadata": {"category": f"{centre // 5}"}, "vector": vector}
        for vector, centre in zip(vectors, centres, strict=True)
    ]
    return items, vectors, centres


@pytest.mark.parametrize(("field", "coarseness"), [("label", 1), ("category", 5)])
def test_scores_match_a_plain_computation_across_batches(serve, field, coarseness):
    client = serve(model="none").client
    (items, stored, stored_labels), (queries, vectors, labels) = labelled(300, 1), labelled(1100, 2)
    client.index(items)
    unknown = {"label": "new", "metadata": {"category": "new"}, "vector": vectors[0]}
    reply = client.evaluate([*queries, unknown, {"vector": vectors[0]}], label_field=field)

    hits = (stored_labels // coarseness)[np.argsort(-vectors @ stored.T)] == (labels // coarseness)[:, None]
    precisions = [(row[: row.sum()] * row[: row.sum()].cumsum() / np.arange(1, row.sum() + 1)).mean() for row in hits]
    scores = reply.retrieval
    assert (scores.queries, scores.skipped, scores.estimate) == (1100, 1, False)
    assert [(each.position, each.error.code) for each in reply.failed] == [(1101, "no_label")]
    assert [
        scores.recall_at_1,
        scores.recall_at_5,
        scores.recall_at_10,
        scores.precision_at_5,
        scores.map_at_r,
    ] == pytest.approx(
        [*(hits[:, :k].any(axis=1).mean() for k in (1, 5, 10)), hits[:, :5].mean(), np.mean(precisions)], abs=1e-3
    )
    assert scores.intervals["recall@1"][0] < scores.recall_at_1 < scores.intervals["recall@1"][1]
    assert "fine-tune" in scores.advice
    assert client.info().count == 300


def test_repeated_shots_do_not_flatter_the_estimate(serve):
    client = serve(model="none").client
    items = labelled(400, 1)[0]
    noise = np.random.default_rng(0).normal(scale=0.002, size=(400, 16))
    client.index(items + [item | {"vector": item["vector"] + shake} for item, shake in zip(items, noise, strict=True)])
    estimate, truth = client.evaluate().retrieval, client.evaluate(labelled(800, 2)[0]).retrieval
    assert estimate.estimate
    assert "estimate" in estimate.advice
    assert estimate.recall_at_1 < truth.recall_at_1 + 0.05 < 0.9


def test_the_reply_has_the_documented_names_and_nulls_for_what_is_unknown(live):
    live.client.create()
    empty = live.http.get("/metrics/recall").json()
    assert (empty["index"]["recall"], empty["retrieval"]) == ({"image": None, "text": None, "filtered": None}, None)
    live.client.index({"label": f"{seed}", "image": picture(seed)} for seed in range(4))
    assert live.http.get("/metrics/recall").json()["index"]["recall"]["text"] == 1
    reply = live.http.post("/metrics/recall", files={"files": picture(2)}, data={"items": '[{"label": "2"}]'}).json()
    expected = {"queries": 1, "recall@1": 1, "recall@5": 1, "recall@10": 1, "precision@5": 0.2, "map@r": 1}
    assert expected.items() <= reply["retrieval"].items()


def test_text_queries_are_tuned_for_on_their_own(live):
    """Phrases lie far from the stored vectors, so the effort that suits images would miss their matches."""
    client = live.client
    client.create(index="ivf")
    vectors = clustered(6000, dimension=48, clusters=100)[0]
    client.index(vectors)
    phrases = [f"phrase number {n} {'xyz'[n % 3] * (n % 7)}" for n in range(60)]
    bars = np.sort(np.array(client.embed(texts=phrases).vectors) @ vectors.T)[:, -10] - 1e-3
    reported = client.evaluate()
    client.wait_until_idle()
    found = np.array([[result.score for result in client.search_text(phrase).results] for phrase in phrases])
    assert client.info().index_in_use == "ivf"
    assert np.mean(found >= bars[:, None]) >= 0.97
    assert reported.index.recall.text >= 0.97


def test_a_query_in_an_unknown_space_fails_alone(serve):
    client = serve(model="none").client
    items = labelled(50, 1)[0]
    client.index(items)
    reply = client.evaluate([items[0], items[1] | {"space": "gone"}, items[2]])
    assert [(each.position, each.error.code) for each in reply.failed] == [(1, "space_not_found")]
    assert reply.retrieval.queries == 2


def test_one_label_has_no_score(serve):
    live = serve(model="none")
    items = [item | {"label": "mug"} for item in labelled(30, 1)[0]]
    live.client.index([*items, {"vector": np.ones(16)}])
    over_http = live.http.get("/metrics/recall").json()["retrieval"]
    assert (over_http["queries"], over_http["recall@1"], over_http["map@r"]) == (0, None, None)
    own = live.client.evaluate(items[:3]).retrieval
    assert (own.recall_at_1, own.advice) == (None, over_http["advice"])
    assert "only one label" in own.advice
    live.client.index({"label": "cup", "vector": -np.ones(16)})
    assert live.client.evaluate(items[:3]).retrieval.recall_at_1 == 1


@pytest.mark.parametrize(("every", "least"), [(75, 40), (2, 450)])
def test_the_estimate_is_made_on_the_items_that_have_a_label(serve, every, least):
    client = serve(model="none").client
    client.index(item | {"label": None} if row % every else item for row, item in enumerate(labelled(3000, 1)[0]))
    scores = client.evaluate().retrieval
    assert least <= scores.queries + scores.skipped <= 550


def test_queries_whose_label_no_item_has_are_named(serve):
    client = serve(model="none").client
    items = labelled(50, 1)[0]
    client.index(items)
    advice = client.evaluate([items[0], items[1] | {"label": "Mugs"}, items[2] | {"label": "Mugs"}]).retrieval.advice
    assert "2 of 3 queries are left out, as no item has their label: 'Mugs'." in advice
