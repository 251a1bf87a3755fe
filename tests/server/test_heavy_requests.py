import json
import socket
import time
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import heavy
from likelens.errors import TooLarge
from likelens.server import admission
from likelens.server.json_size import OBJECT_COST, JsonMeter
from likelens.store.embedded.filtering import Filtering
from tests.support import error_of, eventually

texts = st.text('\\",:[{a', max_size=6)
documents = st.recursive(
    texts | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=20
)


def cost_of(value):
    if not isinstance(value, list | dict):
        return 0
    parts = [*value.values()] if isinstance(value, dict) else value
    return OBJECT_COST * (1 + isinstance(value, dict) * len(parts)) + max(0, len(parts) - 1) + sum(map(cost_of, parts))


@given(documents, st.integers(1, 9))
def test_json_is_measured_exactly_wherever_it_is_cut(document, step):
    def measure(limit):
        meter, text = JsonMeter(limit), json.dumps(document).encode()
        for start in range(0, len(text), step):
            meter.add(text[start : start + step])

    measure(cost_of(document))
    with pytest.raises(TooLarge):
        measure(cost_of(document) - 1)


@pytest.mark.both_stores
def test_a_costly_request_is_answered_or_refused_with_its_reason(serve):
    live = serve(model="none")
    heavy.fill(live.client, 300, large_count=1100)
    for name, (path, collection, body) in heavy.requests(scale=0.05).items():
        reply = live.http.post(path, content=body, params={"collection": collection})
        if "filter" in name:
            assert reply.json()["failed"] == []
        elif "large" in name:
            assert error_of(reply) == (413, "reply_too_large")
        else:
            assert error_of(reply) in ((413, "body_too_large"), (422, "invalid_request")), name
    with live.client.using("large") as large:
        assert len(large.page(limit=10_000).items) < len(list(large.items())) == 1100


def test_a_batch_evaluates_its_shared_filter_once(serve, monkeypatch):
    live, sizes, passing = serve(model="none"), [], Filtering._passing
    heavy.fill(live.client, 300, large_count=1)
    monkeypatch.setattr("likelens.store.embedded.filtering.FILTERING_SECONDS", 99)
    monkeypatch.setattr(
        Filtering, "_passing", lambda *given: sizes.append(len(getattr(given[1], "operands", ""))) or passing(*given)
    )
    path, collection, body = heavy.requests(scale=0.05)["a shared filter of ids"]
    assert len(live.http.post(path, content=body, params={"collection": collection}).json()["replies"]) == 5
    assert sizes.count(5000) == 1


def test_a_download_that_nobody_reads_gives_up_its_place(serve, monkeypatch):
    live = serve(model="none", max_waiting=8)
    heavy.fill(live.client, 1, large_count=600)
    monkeypatch.setattr(admission, "UNREAD_SECONDS", 2)
    with socket.create_connection(("127.0.0.1", int(live.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"GET /export?collection=large HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert error_of(live.http.post("/index", json={"items": []})) == (429, "overloaded")
        eventually(lambda: live.http.post("/index", json={"items": []}).is_success)
        assert not connection.makefile("rb").read().endswith(b"0\r\n\r\n")
    assert len(live.http.get("/export?collection=large").text.splitlines()) == 600


def test_stalled_uploads_take_no_place_and_are_cut_off_but_a_slow_one_is_not(serve, monkeypatch):
    monkeypatch.setattr(admission, "STALL_SECONDS", 2)
    live = serve(model="none", max_waiting=8)
    with ExitStack() as stack:
        address = ("127.0.0.1", int(live.url.rpartition(":")[2]))
        stalled = [stack.enter_context(socket.create_connection(address)) for _ in range(9)]
        for connection in stalled:
            connection.sendall(b"POST /index HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        slowly = (time.sleep(0.25) or bytes([each]) for each in b'{"items":[]}')
        assert live.http.post("/index", content=slowly).status_code == 200
        assert {connection.recv(12) for connection in stalled} == {b"HTTP/1.1 408"}
