import json
import signal
import socket
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.processes import server_process
from likelens import limits
from tests.support import error_of, eventually, picture

PADDING = b" " * 2**18  # a request takes its place in a queue once much of it has come


def half_sent(url, path, body):
    """A connection on which all of a request but its last byte has been sent."""
    address = urlsplit(url)
    connection = socket.create_connection((address.hostname, address.port))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body[:-1])
    return connection


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(serve):
    live = serve(max_body_mb=1)
    for path in ("/search", "/search/text", "/index"):
        assert error_of(live.http.post(path, content=bytes(2**20 + 1))) == (413, "body_too_large")
        assert error_of(live.http.post(path, content=(bytes(2**16) for _ in range(17)))) == (413, "body_too_large")


def nested(depth):
    return {"$not": nested(depth - 1)} if depth else {"a": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"k": limits.MAX_K + 1},
        {"k": 0},
        {"offset": limits.MAX_OFFSET + 1},
        {"text": "x" * (limits.MAX_TEXT_LENGTH + 1)},
        {"text": "  "},
        {"text": "\ud800"},
        {"min_score": float("nan")},
        {"filter": nested(limits.MAX_NESTING)},
        {"filter": {f"field-{n}": 1 for n in range(limits.MAX_FILTER_CONDITIONS + 1)}},
        {"topk": 5},
    ],
    ids=range(10),
)
def test_a_search_past_a_limit_is_refused(live, options):
    live.client.create()
    assert error_of(live.http.post("/search/text", content=json.dumps({"text": "x"} | options)))[0] == 422


def test_the_framework_s_own_errors_have_our_shape(live):
    assert error_of(live.http.get("/nowhere")) == (404, "not_found")
    assert error_of(live.http.put("/search")) == (405, "method_not_allowed")
    assert error_of(live.http.post("/search/text", content=picture(1), headers={"Content-Type": "image/png"}))[0] == 422
    assert (
        error_of(
            live.http.post("/index", content=b"junk", headers={"Content-Type": "multipart/form-data; boundary=x"})
        )[0]
        == 400
    )


def test_overload_says_when_to_retry_and_spares_searches(serve):
    live = serve(model="none", max_waiting=8)
    live.client.index({"id": "a", "vector": [1]})
    with half_sent(live.url, "/index", PADDING + b'{"items": []}'):
        eventually(lambda: live.metric('likelens_queue_depth{queue="bulk"}'))
        refused = live.http.post("/index", json={"items": []})
        assert (error_of(refused), refused.headers["Retry-After"]) == ((429, "overloaded"), "1")
        assert live.client.search([1.0]).results
        assert live.client.health().status == "ok"
    eventually(lambda: live.http.post("/index", json={"items": []}).is_success)


def test_shutdown_finishes_the_requests_under_way(tmp_path):
    body = PADDING + b'{"items": [{"id": "last", "vector": [1]}]}'
    with server_process(tmp_path / "data", model="none") as server, half_sent(server.url, "/index", body) as connection:
        eventually(lambda: 'queue="bulk"} 1' in server.client.metrics())
        server.process.send_signal(signal.SIGTERM)
        address = connection.getpeername()

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex(address)

        eventually(refuses_connections)
        connection.sendall(body[-1:])
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        assert server.process.wait() == 0
    with server_process(tmp_path / "data") as server:
        assert server.client.get("last")


def test_prometheus_can_read_the_metrics(live):
    live.client.index({"label": "x", "image": picture(seed)} for seed in range(3))
    live.client.search(picture(1))
    live.client.evaluate()
    samples = [sample for family in text_string_to_metric_families(live.client.metrics()) for sample in family.samples]
    values = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert values["likelens_items", "default"] == 3
    assert values["likelens_requests_total", "/search", "200", "POST"] == 1
    assert values["likelens_index_recall", "default", "image"] == 1
    assert values["likelens_precision", *sorted(["default", live.client.info().precision])] == 1
    assert values["likelens_queue_depth", "encoder"] == 0
    assert all(values["likelens_stage_seconds_count", stage] for stage in ("decode", "embed", "search", "commit"))
