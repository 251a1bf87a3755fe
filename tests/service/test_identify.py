"""Uses a synthetic catalogue with clusters of similar products, and a domain shift between items and queries."""

import base64

import numpy as np
import pytest

from likelens.common.arrays import unit
from likelens.errors import LikelensError, NotFound
from likelens.store.tables import examples
from tests.support import error_of, ids, picture, run, run_json

pytestmark = pytest.mark.both_stores

DIMENSION, PRODUCT_COUNT = 96, 40
_rng = np.random.default_rng(0)
PRODUCT_VECTORS = _rng.normal(size=(8, DIMENSION)).repeat(6, axis=0) + 0.6 * _rng.normal(size=(48, DIMENSION))
ITEM_VECTORS = unit(PRODUCT_VECTORS + 2 * _rng.normal(size=DIMENSION) + 0.9 * _rng.normal(size=PRODUCT_VECTORS.shape))
QUERY_MEANS = PRODUCT_VECTORS + 2 * _rng.normal(size=DIMENSION)


def make_queries(count, seed, products=range(PRODUCT_COUNT)):
    rng = np.random.default_rng(seed)
    labels = rng.choice(products, count)
    return unit(QUERY_MEANS[labels] + 0.6 * rng.normal(size=(count, DIMENSION))), labels


def index_vectors(client, vectors, labels, prefix=""):
    items = enumerate(zip(vectors, labels, strict=True))
    entries = [
        {"id": f"{prefix}{n}", "label": f"p{label}", "vector": vector, "space": "vectors"}
        for n, (vector, label) in items
    ]
    assert not client.index(entries).failed


def identify_vectors(client, vectors):
    return [client.identify({"vector": vector, "space": "vectors"}) for vector in vectors]


def compute_accuracy(client, vectors, true_labels):
    return np.mean(
        [
            reply.candidates[0].label == f"p{n}"
            for reply, n in zip(identify_vectors(client, vectors), true_labels, strict=True)
        ]
    )


@pytest.fixture
def catalogue_client(serve):
    client = serve(model="none").client
    index_vectors(client, ITEM_VECTORS[:PRODUCT_COUNT], range(PRODUCT_COUNT))
    return client


def test_identify_works_from_the_first_item_and_reflects_every_write(live):
    client = live.client
    client.index({"id": "a", "label": "apple", "image": picture(0)})
    assert client.identify(picture(0)).match.label == "apple"
    assert client.identify(picture(1)).match is None
    client.index([{"id": f"{n}", "label": f"p{n}", "metadata": {"n": n}, "image": picture(n)} for n in range(1, 12)])
    client.index({"id": "no label", "image": picture(50)})
    smaller = picture(3, (90, 60), "JPEG")
    reply = client.identify(smaller, k=3)
    assert (reply.match, len(reply.candidates)) == (reply.candidates[0], 3)
    assert (reply.match.label, reply.match.id) == ("p3", "3")
    assert 0.5 < reply.match.confidence <= sum(candidate.confidence for candidate in reply.candidates) <= 1 + 1e-6
    assert ids(client.search(smaller, min_score="auto")) == ["3"]
    as_json = live.http.post("/identify?k=3", json={"image_base64": base64.b64encode(smaller).decode()}).json()
    assert as_json == live.http.post("/identify?k=3", files={"file": smaller}).json() == reply.model_dump()
    filtered = client.identify(smaller, filter={"n": {"$gt": 9}})
    assert (filtered.match, {candidate.label for candidate in filtered.candidates}) == (None, {"p10", "p11"})
    client.update("3", label="renamed")
    assert client.identify(smaller).match.label == "renamed"
    assert "renamed" not in [candidate.label for candidate in client.identify({"id": "3"}, k=20).candidates]
    client.delete("3")
    assert "renamed" not in [candidate.label for candidate in client.identify(smaller, k=20).candidates]
    assert error_of(live.http.post("/identify", json={"id": "1", "url": "x"})) == (422, "invalid_request")
    assert error_of(live.http.post("/identify", content=b"[" * 10**6)) == (422, "not_an_image")


def test_impostors_are_rejected_with_a_one_shot_catalogue(catalogue_client):
    genuine, impostors = (
        identify_vectors(catalogue_client, make_queries(100, 1, products)[0])
        for products in (range(PRODUCT_COUNT), range(PRODUCT_COUNT, 48))
    )
    matched = [np.mean([reply.match is not None for reply in replies]) for replies in (genuine, impostors)]
    assert matched[1] <= 0.1
    assert matched[0] > 2 * matched[1]


def test_kept_queries_adapt_a_space_that_search_gains_by_and_new_products_lose_nothing(live_server, tmp_path):
    asked, new = make_queries(150, seed=1), make_queries(40, 2, range(PRODUCT_COUNT, 48))

    def share_found(client):
        replies = client.search_batch([{"vector": vector, "space": "vectors"} for vector in asked[0]], 1).replies
        return np.mean([reply.results[0].label == f"p{n}" for reply, n in zip(replies, asked[1], strict=True)])

    with live_server(tmp_path, model="none") as live:
        client = live.client
        index_vectors(client, ITEM_VECTORS[:PRODUCT_COUNT], range(PRODUCT_COUNT))
        before = compute_accuracy(client, *asked), share_found(client)
        assert client.review().kept == 0
        client.create(keep_queries=True)
        client.search_batch([*make_queries(300, seed=3)[0]] * 2)
    with live_server(tmp_path) as live:
        client = live.client
        assert client.review().kept == 300
        result = client.wait(client.finetune(activate=True)).result
        assert result["activated"]
        assert "adapted to 300 photos" in client.report(result["space"])
        assert not client.create(keep_queries=False).keep_queries
        after = compute_accuracy(client, *asked), share_found(client)
        assert min(after) > max(before) + 0.05
        assert client.review().kept == 0
        assert client.thresholds().space == result["space"]
        index_vectors(client, ITEM_VECTORS[PRODUCT_COUNT:], range(PRODUCT_COUNT, 48), "new")
        adapted = compute_accuracy(client, *new)
        client.rollback()
        assert adapted >= compute_accuracy(client, *new) > 0.3


@pytest.mark.parametrize(
    ("traffic", "reason"),
    [(make_queries(10, 1)[0], "too few"), (np.random.default_rng(1).normal(size=(200, DIMENSION)), "hardly resemble")],
    ids=["few", "unrelated"],
)
@pytest.mark.embedded_only
def test_activate_declines_traffic_that_cannot_help(catalogue_client, traffic, reason):
    with catalogue_client.using("photos") as scratch:
        scratch.create(scratch_of="default")
        scratch.index(list(traffic))
    result = catalogue_client.wait(catalogue_client.finetune(traffic="photos", activate=True)).result
    assert (result["activated"], reason in result["report"]["explanation"]) == (False, True)


@pytest.mark.embedded_only
def test_a_few_kept_queries_do_not_replace_a_space_that_learnt_from_many(catalogue_client):
    with catalogue_client.using("photos") as scratch:
        scratch.create(scratch_of="default")
        scratch.index(list(make_queries(300, seed=3)[0]))
    assert catalogue_client.wait(catalogue_client.finetune(traffic="photos", activate=True)).result["activated"]
    catalogue_client.create(keep_queries=True)
    identify_vectors(catalogue_client, make_queries(60, seed=4)[0])
    result = catalogue_client.wait(catalogue_client.finetune(activate=True)).result
    assert (result["activated"], "has learnt from 300" in result["report"]["explanation"]) == (False, True)


def test_feedback_trains_the_next_fine_tune_and_a_part_of_it_tests(catalogue_client):
    asked, (vectors, true_labels) = make_queries(150, seed=1), make_queries(200, seed=2)
    before = compute_accuracy(catalogue_client, *asked)
    feedback_entries = [
        catalogue_client.feedback(reply, f"p{n}")
        for reply, n in zip(identify_vectors(catalogue_client, vectors), true_labels, strict=True)
    ]
    catalogue_client.feedback(identify_vectors(catalogue_client, make_queries(1, 3, [45])[0])[0], None)
    tests = catalogue_client.evaluate().feedback
    assert tests.queries == sum(entry.held_out for entry in feedback_entries) == pytest.approx(40, abs=15)
    result = catalogue_client.wait(catalogue_client.finetune(activate=True)).result
    assert (result["activated"], result["report"]["tables"][0]["queries"]) == (True, tests.queries)
    assert result["report"]["images"] in (200 - tests.queries, 201 - tests.queries)
    assert catalogue_client.evaluate().feedback.recall_at_1 > tests.recall_at_1
    assert compute_accuracy(catalogue_client, *asked) > before + 0.1
    assert catalogue_client.info().count == PRODUCT_COUNT


@pytest.mark.embedded_only
def test_a_many_shot_catalogue_trains_on_feedback_and_pseudo_labels(serve):
    client = serve(model="none").client
    index_vectors(client, *make_queries(200, 1, range(0, 48, 4)))
    client.create(keep_queries=True)
    vectors, true_labels = make_queries(60, 2, range(0, 48, 4))
    feedback_entries = [
        client.feedback(reply, f"p{n}")
        for reply, n in zip(identify_vectors(client, vectors)[:30], true_labels, strict=False)
    ]
    report = client.wait(client.finetune()).result["report"]
    assert 250 < report["images"] + sum(entry.held_out for entry in feedback_entries) <= 260


@pytest.mark.embedded_only
@pytest.mark.parametrize(("unlabelled", "adapts"), [(20, False), (300, True)])
def test_a_few_unlabelled_items_do_not_turn_training_into_adapting(serve, unlabelled, adapts):
    client = serve(model="none").client
    index_vectors(client, *make_queries(200, 1, range(0, 48, 4)))
    client.index({"vector": vector} for vector in make_queries(unlabelled, 2)[0])
    client.create(keep_queries=True)
    identify_vectors(client, make_queries(40, 3, range(0, 48, 4))[0])
    assert ("was adapted" in client.wait(client.finetune()).result["report"]["explanation"]) == adapts


def test_feedback_is_reviewed_kept_backed_up_and_removed(live_server, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(picture(100))
    with live_server(tmp_path / "data") as live:
        client = live.client
        client.index({"label": f"p{n}", "image": picture(n)} for n in range(6))
        confident, uncertain = client.identify(picture(1)), client.identify(picture(99, (900, 600)))
        assert [entry.query_id for entry in client.review().queries] == [uncertain.query_id, confident.query_id]
        assert client.feedback(uncertain, "p1").has_image
        corrected = client.feedback(query_id=uncertain.query_id, label=None)
        assert "taken for" in run("review", "--save", tmp_path / "seen", url=live.url).stdout
        assert [entry.stem for entry in tmp_path.glob("seen/*")] == [entry.id for entry in client.review().queries]
        assert run_json("identify", photo, url=live.url)["candidates"]
        given = run_json("feedback", photo, "--label", "p2", url=live.url)
        client.forget_queries()
        assert client.review().queries == []
        for wrong in ({"query_id": "nonsense!", "label": "p1"}, {"query_id": confident.query_id, "label": "never"}):
            assert error_of(live.http.post("/feedback", json=wrong))[0] == 404
        assert error_of(live.http.post("/feedback", json={"query_id": confident.query_id})) == (422, "invalid_request")
        assert len(client.search(photo, 99).results) == 6
        client.backup(tmp_path / "all.backup")
    run_json("restore", tmp_path / "all.backup", data=tmp_path / "restored")
    with live_server(tmp_path / "restored", database_url=None) as live:
        client = live.client
        page = client.feedback_page()
        assert [(entry.id, entry.label) for entry in page.feedback] == [(given["id"], "p2"), (corrected.id, None)]
        assert not client.feedback(confident, "p1").has_image
        image = client.query_image(given["id"])
        assert run_json("feedback", "--delete", given["id"], url=live.url)["total"] == 2
        with pytest.raises(NotFound):
            client.query_image(given["id"])
        assert not any(image[100:200] in file.read_bytes() for file in tmp_path.glob("restored/likelens.db*"))


def test_only_the_newest_queries_are_kept(catalogue_client, monkeypatch):
    monkeypatch.setattr(examples, "MOST_QUERIES", 5)
    catalogue_client.create(keep_queries=True)
    catalogue_client.search_batch(make_queries(9, seed=1)[0])
    assert (catalogue_client.review().kept, catalogue_client.forget_queries(), catalogue_client.review().kept) == (
        5,
        5,
        0,
    )


def test_wrong_labels_are_listed_with_the_label_that_fits(serve, monkeypatch):
    client, (vectors, true_labels) = serve(model="none").client, make_queries(400, seed=1)
    index_vectors(client, vectors, np.where(np.arange(400) < 20, (true_labels + 1) % PRODUCT_COUNT, true_labels))
    found = {suspect.id: suspect.fits for suspect in client.suspects(40)}
    assert sum(found.get(f"{n}") == f"p{true_labels[n]}" for n in range(20)) >= 18
    monkeypatch.setattr("likelens.service.recognition.identification.MAX_CHECKED_ITEMS", 100)
    with pytest.raises(LikelensError, match="with a filter"):
        client.suspects()
    assert client.suspects(filter={"label": "p1"}) == []
