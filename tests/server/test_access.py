import json

import httpx
import pytest

from harness.processes import server_process
from likelens.server import app
from likelens.server.routes import search
from likelens.server.routing import Role, Router, Rules
from tests.support import error_of, picture, run

ITEMS = {"items": [{"id": "a", "vector": [1, 0]}]}
QUERY = {"terms": [{"vector": [1, 0]}]}
RULES = {
    (Role.NOBODY, "quick"): "GET /, GET /static/{name:path}",
    (Role.NOBODY, "health"): "GET /health, GET /ready",
    (Role.READER, "health"): "GET /metrics",
    (Role.SEARCHER, "quick"): """
        POST /search, POST /search/text, POST /search/query, POST /facets, POST /identify, GET /images/{id:any}
    """,
    (Role.SEARCHER, "bulk"): "POST /search/objects, POST /search/batch",
    (Role.READER, "quick"): """
        POST /verify, GET /items, GET /items/{id:any}, GET /collections, GET /collections/{name}, GET /spaces,
        GET /spaces/{name}/report, GET /spaces/{name}/weights, GET /jobs, GET /jobs/{id}, GET /duplicates,
        GET /duplicates/dismissed, GET /v1/models, GET /v1/models/{model:path}, POST /preview/image
    """,
    (Role.READER, "bulk"): """
        GET /thresholds, POST /embed, GET /metrics/recall, POST /metrics/recall,
        POST /duplicates/check, GET /export, GET /labels/suspects, GET /vectors, POST /v1/embeddings
    """,
    (Role.WRITER, "quick"): """
        POST /index/plan, GET /index/blobs/{space}/{name}, POST /items/delete, PATCH /items/{id:any},
        DELETE /items/{id:any}, POST /sources, POST /sources/moves, POST /sources/prune, PUT /collections/{name},
        DELETE /collections/{name}, POST /spaces, POST /spaces/switch, POST /spaces/rollback, DELETE /spaces/{name},
        POST /jobs/index, POST /jobs/finetune, POST /jobs/duplicates, DELETE /jobs/{id}, POST /duplicates/dismiss,
        POST /feedback, GET /feedback, DELETE /feedback/{id}, GET /queries, DELETE /queries, GET /queries/{id}/image,
        GET /sources, GET /sources/files, GET /sources/state
    """,
    (Role.WRITER, "bulk"): """
        POST /index, POST /index/prepared, POST /index/vectors, POST /thresholds, GET /backup, POST /sources/delist,
        POST /preview/manifest, POST /sources/compare, POST /sources/missing
    """,
    (Role.ADMIN, "quick"): "POST /keys, GET /keys, DELETE /keys/{id}",
}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_route_has_its_role_and_its_queue():
    routes = [route for group in app.GROUPS for route in group.router.routes]
    rules = Rules(routes)
    found = {(method, route.path): rules.find(method, route.path)[:2] for route in routes for method in route.methods}
    assert found == {tuple(name.split()): rule for rule, names in RULES.items() for name in names.split(",")}


def test_a_route_without_a_role_and_a_queue_stops_the_start(serve, monkeypatch):
    with pytest.raises(TypeError, match="'role' and 'queue'"):
        Router().on("POST", "/search/new")
    monkeypatch.setattr(search, "router", Router())
    search.router.post("/search/new")(lambda: None)
    with pytest.raises(TypeError, match="/search/new declares no role"):
        serve(model="none")


def test_a_new_route_takes_no_role_from_its_path(serve, monkeypatch):
    monkeypatch.setattr(search, "router", Router())
    search.router.on("POST", "/search/new", Role.WRITER, "quick")(lambda: None)
    live = serve(model="none", api_key="write", read_only_key="read")
    assert [live.http.post("/search/new", headers=bearer(key)).status_code for key in ("read", "write")] == [403, 200]


def test_the_docs_are_open_and_other_requests_without_a_route_need_a_key(serve):
    live = serve(model="none", api_key="write", read_only_key="read")
    for request, statuses in {
        "GET /docs": [200, 200, 200],
        "HEAD /openapi.json": [200, 200, 200],
        "GET /static-offline-docs/swagger-ui.css": [200, 200, 200],
        "POST /docs": [401, 403, 405],
        "HEAD /backup": [401, 403, 200],
        "GET /nowhere": [401, 404, 404],
        "POST /nowhere": [401, 403, 404],
        "GET /search": [401, 405, 405],
        "PUT /search": [401, 403, 405],
        "POST /search/": [401, 307, 307],
        "POST /search/nowhere": [401, 404, 404],
        "GET /index/plan": [401, 403, 405],
    }.items():
        replies = [live.http.request(*request.split(), headers=bearer(key)) for key in ("wrong", "read", "write")]
        assert [reply.status_code for reply in replies] == statuses, request


def test_another_address_needs_a_key(tmp_path):
    done = run("serve", "--host", "0.0.0.0", "--port", 0, "--data", tmp_path / "data")
    assert done.returncode == 1
    assert "LIKELENS_API_KEY" in done.stderr
    assert not (tmp_path / "data").exists()


def test_every_route_asks_for_the_right_key(serve):
    live = serve(model="none", api_key="write", read_only_key="read")
    live.http.post("/index", json=ITEMS, headers={"X-API-Key": "write"}).raise_for_status()
    reading = set()
    for path, methods in live.http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            url = path.replace("{name}", "x").replace("{id}", "x")
            for headers in ({}, bearer("wrong"), bearer("writ")):
                assert live.http.request(method, url, headers=headers).status_code == (
                    200 if path in ("/health", "/ready") else 401
                )
            if live.http.request(method, url, headers=bearer("read")).status_code != 403:
                reading.add((method, path))
    assert ("get", "/backup") not in reading
    assert {path for method, path in reading if method != "get"} <= {
        "/search/objects",
        "/v1/embeddings",
        "/preview/image",
        "/facets",
        "/identify",
        *(
            "/search",
            "/search/text",
            "/search/query",
            "/search/batch",
            "/embed",
            "/verify",
            "/metrics/recall",
            "/duplicates/check",
        ),
    }
    assert live.http.post("/search/query", json=QUERY, headers=bearer("read")).json()["results"][0]["id"] == "a"


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "https://other.example"}, "origin_not_allowed"),
        ({"Origin": "null"}, "origin_not_allowed"),
        ({"Origin": "http://127.0.0.1:1"}, "origin_not_allowed"),
        ({"Sec-Fetch-Site": "cross-site"}, "origin_not_allowed"),
        ({"Host": "rebound.example"}, "host_not_allowed"),
        ({"Host": "localhost.other.example", "Origin": "http://localhost.other.example"}, "host_not_allowed"),
    ],
)
def test_without_a_key_other_sites_can_neither_read_nor_write(serve, headers, code):
    live = serve(model="none")
    assert error_of(live.http.post("/index", content=json.dumps(ITEMS), headers=headers)) == (403, code)
    assert error_of(live.http.get("/collections", headers=headers)) == (403, code)
    assert live.client.collections() == []


def test_our_own_page_and_named_hosts_are_let_in(serve):
    live = serve(model="none", allowed_hosts="search.internal")
    for headers in (
        {"Origin": live.url, "Sec-Fetch-Site": "same-origin"},
        {"Host": "search.internal:80"},
        {"Host": "[::1]:80"},
    ):
        assert live.http.post("/index", json=ITEMS, headers=headers).status_code == 200


def test_logs_are_json_with_the_request_id_and_no_url(tmp_path):
    with server_process(tmp_path / "data", api_key="hush") as server:
        reply = httpx.post(f"{server.url}/search?key=hush", content=picture(1), headers={"X-Request-Id": "trace-1"})
    assert reply.headers["X-Request-Id"] == "trace-1"
    [line] = map(json.loads, server.log.read_text().splitlines())
    assert (line["request_id"], line["status"], line["method"]) == ("trace-1", 401, "POST")
    assert "hush" not in server.log.read_text()
