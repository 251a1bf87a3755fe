import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from likelens.common.arrays import unit
from likelens.recognition.head import Head
from likelens.service.embedding.recipes import identity_of
from tests.service.test_spaces import head_for
from tests.support import error_of, ids, picture, run_json

COUNT = 60


def fill(client):
    client.index([{"id": str(n), "label": str(n % 20), "image": picture(n)} for n in range(COUNT)])


@pytest.fixture(scope="module")
def live(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("terms")) as live:
        fill(live.client)
        yield live


@pytest.fixture(scope="module", params=["untrained", "head"])
def client(request, live):
    with live.client.using(request.param) as client:
        fill(client)
        if request.param == "head":
            rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(48, 48)))[0].astype(np.float32)
            mean = np.mean([client.get(str(n), vector=True).vector for n in range(COUNT)], axis=0, dtype=np.float32)
            backbone = live.service.store.tables.catalog.get("head").image_space
            client.wait(client.add_space(Head(rotation, -0.5 * rotation @ mean).to_weights(identity_of(backbone))))
            client.wait(client.switch("tuned-1"))
        yield client


def scores(client, *terms):
    found = {result.id: result.score for result in client.search_query(terms, COUNT).results}
    return np.array([found[str(n)] for n in range(COUNT)])


@pytest.mark.both_stores
@settings(max_examples=15)
@given(st.lists(st.floats(-0.9, 3), min_size=1, max_size=3))
def test_items_are_summed_by_weight_and_left_out(live, weights):
    terms = [{"id": str(n), "weight": weight} for n, weight in enumerate([4, *weights])]
    vectors = {term["id"]: np.array(live.client.get(term["id"], vector=True).vector) for term in terms}
    query = unit(sum(term["weight"] * vectors[term["id"]] for term in terms))
    reply = live.client.search_query(terms, COUNT)
    assert set(ids(reply)) == {str(n) for n in range(len(terms), COUNT)}
    best = reply.results[0]
    assert best.score == pytest.approx(query @ live.client.get(best.id, vector=True).vector, abs=1e-5)


@pytest.mark.parametrize("weight", [1, 0.5, -1])
def test_a_weight_is_a_share_of_the_say_in_any_space(client, weight):
    image, text = {"image": picture(99)}, {"text": "a red shoe"}
    alone = [scores(client, term) for term in (image, text)]
    expected = alone[0] / alone[0].std() + weight * alone[1] / alone[1].std()
    assert np.corrcoef(scores(client, image, text | {"weight": weight}), expected)[0, 1] > 0.97


@pytest.mark.both_stores
def test_a_mixed_query_filters_groups_and_pages(client):
    terms, options = [{"id": "0"}, {"text": "red"}], {"group": True, "filter": {"label": {"$ne": "3"}}}
    whole = client.search_query(terms, COUNT, **options)
    assert sorted(int(result.label) for result in whole.results) == [n for n in range(20) if n != 3]
    pages = [ids(client.search_query(terms, 7, offset=offset, **options)) for offset in (0, 7, 14)]
    assert [each for page in pages for each in page] == ids(whole)


@pytest.mark.both_stores
def test_a_backbone_s_vector_follows_the_head_unless_it_is_a_phrase_s(serve):
    live = serve()
    client = live.client
    fill(client)
    images, phrases = client.embed([picture(99), picture(3)]), client.embed(texts=["a red shoe", "dog"])
    backbone = live.service.store.tables.catalog.get("default").image_space
    client.wait(client.add_space(head_for(identity_of(backbone), 48)))
    stranger, third, shoe, dog = (
        {"vector": vector, "space": reply.space} for reply in (images, phrases) for vector in reply.vectors
    )
    assert client.search(stranger).space == backbone.name
    client.wait(client.switch("tuned-1"))

    def assert_same(reply, expected, space):
        assert (reply.space, ids(reply)) == (space, ids(expected))
        assert [each.score for each in reply.results] == pytest.approx(
            [each.score for each in expected.results], abs=0.01
        )

    assert_same(client.search(stranger, 1), client.search(picture(99), 1), "tuned-1")
    assert_same(client.search(third, 1, min_score="auto"), client.search(picture(3), 1, min_score="auto"), "tuned-1")
    assert_same(client.search(shoe, 1), client.search_text("a red shoe", 1), backbone.name)
    replies = client.search_batch([third, dog], 1).replies
    assert_same(replies[0], client.search(picture(3), 1), "tuned-1")
    assert_same(replies[1], client.search_text("dog", 1), backbone.name)
    mixed = scores(client, stranger, shoe)
    assert mixed == pytest.approx(scores(client, picture(99), {"text": "a red shoe"}), abs=0.02)

    assert client.search(shoe | {"kind": "image"}).space == "tuned-1"
    assert client.search(stranger | {"kind": "text"}).space == backbone.name

    client.rollback()
    assert client.search(stranger).space == backbone.name


def test_rerank_leaves_a_phrase_alone(live):
    assert ids(live.client.search_text("red", COUNT, rerank=True)) == ids(live.client.search_text("red", COUNT))


def test_a_plain_result_has_no_probability(live):
    reply = live.http.post("/search/text", json={"text": "red"}).json()
    assert reply["results"][0].keys() == {"id", "score", "label", "metadata", "original", "matched"}
    assert "min_score" not in reply


def test_the_command_takes_weights(live):
    reply = run_json("search", "--id", "1", "--text", "red::-0.5", "--url", live.url)
    expected = live.client.search_query([{"id": "1"}, {"text": "red", "weight": -0.5}])
    assert [result["id"] for result in reply["results"]] == ids(expected)


@pytest.mark.parametrize(
    ("terms", "error"),
    [
        ([{"id": "1", "weight": -1}], (422, "no_positive_term")),
        ([{"id": "1"}, {"id": "1", "weight": -1}], (422, "terms_cancel")),
        ([{"id": "1"}, {"id": "gone"}], (404, "item_not_found")),
        ([{"id": "1"}, {"image_base64": "AAAA"}], (422, "not_an_image")),
        ([{"id": "1"}, {"vector": [1, 2]}], (422, "wrong_dimension")),
        ([{"id": "1", "kind": "text"}], (422, "invalid_request")),
        ([{"id": "1"}] * 65, (422, "invalid_request")),
    ],
)
def test_bad_terms_are_refused(live, terms, error):
    assert error_of(live.http.post("/search/query", json={"terms": terms})) == error


def test_this_photo_but_another_colour(serve, data):
    client = serve(model="siglip2").client
    for label in ("Green-Bell-Pepper", "Red-Bell-Pepper", "Yellow-Bell-Pepper", "Lemon", "Red-Delicious", "Leek"):
        client.index(sorted((data / "grocery/gallery" / label).iterdir())[:16:4], label_from_folder=True)
    photo = sorted((data / "grocery/gallery/Green-Bell-Pepper").iterdir())[-1]
    assert client.search(photo).results[0].label == "Green-Bell-Pepper"
    for colour in ("Red", "Yellow"):
        terms = [photo, {"text": colour}, {"text": "green", "weight": -0.5}]
        assert client.search_query(terms).results[0].label == f"{colour}-Bell-Pepper"
    for result in client.search_text("a photo of lemons", 24).results:
        assert result.probability == pytest.approx(1 / (1 + np.exp(16.7717 - 112.6689 * result.score)), rel=1e-3)
