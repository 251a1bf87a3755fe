import io

import numpy as np
import pytest
from PIL import Image

from likelens import LikelensError
from tests.support import clustered, error_of, picture, run, run_json

pytestmark = pytest.mark.both_stores


@pytest.fixture(scope="module")
def live(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("thresholds")) as live:
        yield live


@pytest.fixture
def client(live, request):
    with live.client.using(request.node.originalname[-60:].lstrip("_")) as client:
        yield client


def make_vectors(count, seed, spread=0.8):
    return clustered(count, 48, seed, clusters=80, spread=spread)


def index_vectors(client, vectors, labels, prefix=""):
    items = enumerate(zip(vectors, labels, strict=True))
    client.index({"id": f"{prefix}{n}", "label": str(label), "vector": vector} for n, (vector, label) in items)


def make_shifted_image(seed, shift):
    pixels = np.asarray(Image.open(io.BytesIO(picture(seed))))
    return np.roll(pixels, shift, axis=1)


def test_auto_rejects_impostors_at_the_fitted_rate(client):
    vectors, labels = make_vectors(600, seed=0)
    index_vectors(client, vectors[labels < 60], labels[labels < 60])
    queries, true_labels = make_vectors(800, seed=1)
    for rate in (0.05, 0.3):
        fitted = client.fit_thresholds(rate).search
        replies = client.search_batch(queries, 1, min_score="auto").replies
        predicted_labels = np.array([int(reply.results[0].label) if reply.results else -1 for reply in replies])
        assert (predicted_labels[true_labels >= 60] >= 0).mean() == pytest.approx(rate, rel=0.6)
        assert fitted.false_match_rate == pytest.approx(rate, rel=0.3)
        assert (predicted_labels != true_labels)[true_labels < 60].mean() == pytest.approx(fitted.miss_rate, abs=0.05)


def test_auto_returns_the_items_of_the_matching_label_and_their_lowest_cosine(client):
    vectors, labels = make_vectors(600, seed=0)
    vectors, labels = vectors[labels < 60], labels[labels < 60]
    index_vectors(client, vectors, labels)
    queries, _ = make_vectors(40, seed=1)
    matches = [client.identify(query).match for query in queries]
    assert 0 < matches.count(None) < len(matches)
    replies = client.search_batch(queries, 50, min_score="auto").replies
    for query, match, reply in zip(queries, matches, replies, strict=True):
        expected_rows = np.flatnonzero(labels == (int(match.label) if match else -1))
        assert sorted(int(result.id) for result in reply.results) == expected_rows.tolist()
        assert reply.min_score == pytest.approx(min(vectors[expected_rows] @ query, default=1), abs=2e-3)


def test_near_duplicates_do_not_lower_the_miss_rate(client):
    vectors, labels = make_vectors(300, seed=0, spread=1.8)
    index_vectors(client, vectors, labels)
    original = client.thresholds()
    index_vectors(client, vectors + np.random.default_rng(0).normal(0, 0.02, vectors.shape), labels, "again")
    assert original.search.miss_rate > 0.5
    assert client.thresholds().search.miss_rate >= original.search.miss_rate


def test_it_fits_again_after_much_change_and_keeps_the_rate(client):
    vectors, labels = make_vectors(200, seed=0)
    index_vectors(client, vectors, labels)
    first = client.fit_thresholds(0.1)
    index_vectors(client, *make_vectors(5, seed=1), "few")
    assert client.thresholds() == first
    index_vectors(client, vectors, np.roll(labels, 1))
    assert client.thresholds().search.miss_rate > 0.5 > first.search.miss_rate
    assert client.thresholds().false_match_rate == 0.1


def test_verify(live, tmp_path):
    live.client.index(
        {"label": str(seed), "image": make_shifted_image(seed, shift)} for seed in range(25) for shift in (0, 2, 4)
    )
    replies = [
        live.client.verify(make_shifted_image(n, 0), make_shifted_image(other, 1))
        for n in range(50, 60)
        for other in (n, n + 20)
    ]
    assert all(pair_reply.same for pair_reply in replies[::2])
    assert sum(pair_reply.same for pair_reply in replies[1::2]) <= 2
    (tmp_path / "a.png").write_bytes(picture(1))
    reply = run_json("verify", tmp_path / "a.png", tmp_path / "a.png", "--url", live.url)
    assert reply == {"score": pytest.approx(1), "same": True, "threshold": live.client.thresholds().pair.threshold}
    assert "20% false matches on 25 labels" in run("thresholds", "--false-match-rate", 0.2, "--url", live.url).stdout
    assert error_of(live.http.post("/verify", files=[("files", picture(1))])) == (422, "two_files_needed")
    assert error_of(live.http.post("/thresholds", json={"false_match_rate": 0})) == (422, "invalid_request")
    response = live.http.post("/search/text", json={"text": "red", "min_score": "auto"})
    assert error_of(response) == (422, "auto_needs_one_image")


def test_without_enough_labels_it_says_so(client):
    for labels in ([None] * 4, "aabb"):
        client.index({"id": str(n), "label": label, "image": picture(n)} for n, label in enumerate(labels))
        for send_request in (
            lambda: client.search(picture(0), min_score="auto"),
            lambda: client.verify(picture(0), picture(1)),
        ):
            with pytest.raises(LikelensError, match="No threshold can be fitted") as caught:
                send_request()
            assert (caught.value.status, caught.value.code) == (409, "no_threshold")
