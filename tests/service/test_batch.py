import pytest

from tests.support import error_of, ids, picture, run_json

pytestmark = pytest.mark.both_stores


@pytest.fixture(scope="module")
def live(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("batch")) as live:
        live.client.index([{"id": str(n), "label": str(n % 4), "image": picture(n)} for n in range(20)])
        yield live


def test_a_batch_answers_as_single_queries_do(live):
    mixed = [{"id": "2"}, {"text": "blue", "weight": 0.5}]
    queries = [picture(1), picture(7), {"id": "3"}, {"text": "red"}, {"text": "long " * 99}, {"terms": mixed, "k": 2}]
    options = {"filter": {"label": {"$ne": "0"}}}
    singles = [live.client.search(query, 4, **options) for query in queries[:-1]]
    singles.append(live.client.search_query(mixed, 2, **options))
    for single, reply in zip(singles, live.client.search_batch(queries, 4, **options).replies, strict=True):
        assert [each.score for each in reply.results] == pytest.approx([e.score for e in single.results], abs=0.01)
        assert {"0"}.isdisjoint(result.label for result in reply.results)
        assert reply.truncated == single.truncated


def test_a_query_fails_alone(live, tmp_path):
    batch = live.client.search_batch([picture(1), b"junk", tmp_path / "gone.png", picture(2), {"id": "gone"}])
    assert [reply and ids(reply)[0] for reply in batch.replies] == ["1", None, None, "2", None]
    failures = [(failure.position, failure.error.code) for failure in batch.failed]
    assert failures == [(1, "not_an_image"), (2, "unreadable_file"), (4, "item_not_found")]


def test_the_client_splits_what_one_request_may_not_hold(live):
    queries = [{"id": str(n)} for n in range(12)]
    body = {"queries": [{"terms": [term]} for term in queries], "k": 10_000}
    assert error_of(live.http.post("/search/batch", json=body)) == (413, "batch_too_large")
    assert [len(reply.results) for reply in live.client.search_batch(queries, 10_000).replies] == [19] * 12


def test_options_in_the_wrong_place_are_refused(live):
    response = live.http.post("/search/batch?k=1", json={"queries": [{"terms": [{"id": "1"}]}]})
    assert error_of(response) == (422, "invalid_request")
    assert error_of(live.http.post("/search/batch", json={"queries": []})) == (422, "invalid_request")


def test_the_command_searches_for_each(live, tmp_path):
    for seed in (4, 5):
        (tmp_path / f"{seed}.png").write_bytes(picture(seed))
    batch = run_json("search", tmp_path / "4.png", tmp_path / "5.png", "--each", "--url", live.url)
    assert [reply["results"][0]["id"] for reply in batch["replies"]] == ["4", "5"]
