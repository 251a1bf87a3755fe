import threading
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from likelens import Client
from likelens.client import transport
from likelens.errors import LikelensError, Overloaded, Unavailable
from tests.service.test_spaces import head_for
from tests.store.test_durability import items

ONCE = {
    "rollback": lambda client: client.rollback(),
    "switch": lambda client: client.switch("tuned-1"),
    "add_space": lambda client: client.add_space(head_for("vectors of 16", 16)),
    "drop_space": lambda client: client.drop_space("tuned-3"),
    "finetune": lambda client: client.finetune(),
    "scan": lambda client: client.find_duplicates(),
    "index job": lambda client: client.index_on_server(urls=["not a URL"]),
    "scratch": lambda client: client.using("scratch").create(scratch_of="default"),
    "delete": lambda client: client.delete("0/1"),
    "drop": lambda client: client.drop(),
}
REPEATABLE = {
    "index": lambda client: client.index({"id": "new", "vector": np.ones(16), "space": "vectors"}),
    "update": lambda client: client.update("0/2", label="new"),
    "create": lambda client: client.create(index="flat"),
    "dismiss": lambda client: client.dismiss_duplicates(["0/2", "0/3"]),
}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(transport, "sleep", (pauses := []).append)
    return pauses


@pytest.fixture
def client(serve):
    """Of a collection with two switches behind it, and a space to spare."""
    live = serve(model="none")
    live.client.index(items(5))
    for _ in range(3):
        live.client.wait(live.client.add_space(head_for("vectors of 16", 16)))
    for space in ("tuned-1", "tuned-2"):
        live.client.wait(live.client.switch(space))
    with Client(live.url) as client:
        client.database = live.service.context.catalog._database
        yield client


def fail_once(patch, database, when, error):
    write, left = database.write, [error]

    @contextmanager
    def failing():
        is_request = threading.current_thread().name.startswith("AnyIO")
        if is_request and left and when == "before":
            raise left.pop()
        with write() as sql:
            yield sql
        if is_request and left:
            raise left.pop()

    patch.setattr(database, "write", failing)


@pytest.mark.both_stores
@pytest.mark.parametrize("kind", [Unavailable, Overloaded])
def test_a_write_that_may_have_been_stored_is_sent_again_only_if_that_is_harmless(client, pauses, monkeypatch, kind):
    for name, call in (REPEATABLE | ONCE).items():
        with monkeypatch.context() as patch:
            fail_once(patch, client.database, "after", kind("lost", "The commit's reply was lost."))
            if name in REPEATABLE:
                call(client)
                assert pauses.pop()
            else:
                with pytest.raises(kind, match="may have taken effect"):
                    call(client)
        assert pauses == [], name
        if name == "rollback":
            assert [space.name for space in client.spaces() if space.serves] == ["tuned-1"]


@pytest.mark.both_stores
def test_a_write_that_stored_nothing_is_sent_again(client, pauses, monkeypatch):
    for name in ("rollback", "drop_space", "scan", "scratch", "delete", "drop"):
        with monkeypatch.context() as patch:
            fail_once(patch, client.database, "before", Unavailable("away", "The database is away."))
            reply = ONCE[name](client)
        assert pauses.pop(), name
    assert reply == 4


@pytest.mark.parametrize(("status", "tries"), [(429, 3), (503, 1), (504, 1)])
def test_after_a_proxy_s_answer_only_what_it_held_back_is_sent_again(monkeypatch, status, tries):
    sent = []
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda *_: sent.append(1) or httpx.Response(status))
    with Client(retries=2) as client, pytest.raises(LikelensError) as raised:
        client.rollback()
    assert (len(sent), "may have taken effect" in raised.value.message) == (tries, tries == 1)
