"""Stored API keys: their life cycle, their roles and their limits."""

import asyncio
import json
import threading
import time
from random import Random

import pytest

from harness.shop import Host
from likelens import AsyncClient, Client, LikelensError
from likelens.errors import RateLimited, Unavailable
from likelens.schemas.fields import COLLECTION_NAME
from likelens.schemas.keys import KeyInfo
from likelens.server.calls import CollectionCall
from likelens.server.routes import search
from likelens.server.routing import Role, Router
from likelens.service.access import keys
from likelens.service.access.grants import Grant
from likelens.service.background.housekeeping import Housekeeping
from likelens.service.embedding.recipes import identity_of
from likelens.service.recognition.thresholds import ThresholdFitter
from likelens.service.spaces.reports import REPORT, StoredReport
from tests.service.test_spaces import head_for
from tests.support import clustered, error_of, eventually, ids, picture, run, run_json

ADMIN = {"X-API-Key": "admin"}
ITEMS = [{"id": "a", "vector": [1, 0], "metadata": {"cost": 1}}, {"id": "b", "vector": [0, 1]}]
QUERY = {"terms": [{"vector": [1, 0]}]}


def create_headers(live, role, **options):
    return {"X-API-Key": live.client.create_key(role, **options).key}


@pytest.fixture(scope="module")
def shop(live_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys") / "data"
    with live_server(folder, api_key="admin", read_only_key="reads", allow_private_urls=True) as live:
        live.client.index({"id": f"{seed}", "label": f"{seed % 4}", "image": picture(seed)} for seed in range(12))
        yield live


@pytest.mark.both_stores
def test_keys_rotate_expire_and_survive_a_restart_and_a_backup(live_server, tmp_path):
    def get_status(key):
        return live.http.post("/search/query", json=QUERY, headers={"X-API-Key": key.key}).status_code

    with live_server(tmp_path / "data", model="none", api_key="admin") as live:
        live.client.index(ITEMS)
        live.client.create(private_fields="cost", public_filter={"id": "a"})
        old, new = (live.client.create_key("search", name=name, expires_at="2999-01-01") for name in ("old", "new"))
        expired = live.client.create_key("read", expires_at=time.time() - 1)
        assert [get_status(key) for key in (old, new, expired)] == [200, 200, 401]
        assert error_of(live.http.get("/items", headers={"X-API-Key": expired.key})) == (401, "key_expired")
        live.client.revoke_key(old.id)
        assert [get_status(key) for key in (old, new)] == [401, 200]
        assert error_of(live.http.delete(f"/keys/{old.id}", headers=ADMIN)) == (404, "key_not_found")
        assert [key.id for key in live.client.list_keys()] == [new.id, expired.id]
        assert new.key not in live.http.get("/keys", headers=ADMIN).text
        live.client.backup(backup := tmp_path / "all.backup")
    assert new.key.encode() not in backup.read_bytes()

    database_url = live.service.settings.database_url
    run_json("restore", backup, data=tmp_path / "restored")
    for folder, url in ((tmp_path / "data", database_url), (tmp_path / "restored", None)):
        with live_server(folder, model="none", api_key="admin", database_url=url) as live:
            assert get_status(old) == 401
            with Client(live.url, new.key) as client:
                assert [(each.id, each.metadata) for each in client.search_query(QUERY["terms"]).results] == [("a", {})]


def test_replicas_share_keys_and_a_backup_brings_them_to_postgres(postgres, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "CACHE_SECONDS", 0.2)
    source, url = serve(model="none", api_key="admin"), postgres.new_database()
    source.client.index(ITEMS)
    restored = create_headers(source, "read", fields=[])
    source.client.backup(tmp_path / "all.backup")
    run_json("restore", tmp_path / "all.backup", data=tmp_path / "unused", database_url=url)
    first, second = (serve(tmp_path / name, model="none", api_key="admin", database_url=url) for name in "12")
    assert second.http.get("/items/a", headers=restored).json()["metadata"] == {}

    key = first.client.create_key("read")
    assert second.http.get("/items", headers={"X-API-Key": key.key}).status_code == 200
    first.client.revoke_key(key.id)
    eventually(lambda: second.http.get("/items", headers={"X-API-Key": key.key}).status_code == 401, seconds=30)


def test_only_the_admin_key_manages_keys(shop):
    for headers, code in (
        (create_headers(shop, "write"), "admin_key_required"),
        ({"X-API-Key": "reads"}, "read_only_key"),
        (create_headers(shop, "search"), "search_only_key"),
    ):
        for method, path in (("GET", "/keys"), ("POST", "/keys"), ("DELETE", "/keys/x")):
            assert error_of(shop.http.request(method, path, json={"role": "read"}, headers=headers)) == (403, code)


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"role": "admin"},
        {"role": "read", "filter": {"price": {"$near": 1}}},
        {"role": "read", "collections": []},
        {"role": "read", "rate_limit": 0},
        {"role": "read", "expires_at": "soon"},
        {"role": "write", "filter": {"brand": "acme"}},
        {"role": "write", "fields": []},
    ],
)
def test_an_invalid_key_is_not_stored(shop, body):
    before = shop.client.list_keys()
    assert shop.http.post("/keys", json=body, headers=ADMIN).status_code == 422
    assert shop.client.list_keys() == before


def test_the_command_manages_keys_and_a_stored_key_closes_an_open_server(serve, tmp_path):
    live, data = serve(model="none"), tmp_path / "data"
    live.client.index(ITEMS)
    assert error_of(live.http.post("/keys", json={"role": "read"})) == (403, "admin_key_required")
    done = run("keys", "--create", "read", "--collection", "default", "--field", "title", data=data)
    assert live.http.get("/items/a", headers={"X-API-Key": done.stdout.strip()}).json()["metadata"] == {}
    assert error_of(live.http.get("/items/a")) == (401, "key_required")
    [listed] = run_json("keys", data=data)["keys"]
    assert (listed["collections"], listed["fields"]) == (["default"], ["title"])
    assert run_json("keys", "--revoke", listed["id"], data=data) == {"deleted": 1}
    assert error_of(live.http.get("/items/a", headers={"X-API-Key": done.stdout.strip()})) == (401, "key_required")

    live.client.create(private_fields=["cost", "notes"])
    changed = run_json("create", "--private-field", "supplier", "--public-field", "Notes", data=data)
    assert changed["private_fields"] == ["cost", "supplier"]


def test_the_async_client_manages_keys(shop):
    async def create_and_revoke():
        async with AsyncClient(shop.url, "admin") as client:
            key = await client.create_key("search", name="async")
            assert key.id in [each.id for each in await client.list_keys()]
            await client.revoke_key(key.id)
            assert key.id not in [each.id for each in await client.list_keys()]

    asyncio.run(create_and_revoke())


@pytest.mark.both_stores
def test_a_write_key_is_confined_to_its_collections(serve):
    live = serve(model="none", api_key="admin")
    live.client.index(ITEMS)
    foreign_job = live.client.find_duplicates()
    headers = create_headers(live, "write", collections="own")
    with Client(live.url, headers["X-API-Key"], "own") as client:
        client.create(private_fields="cost", public_filter={"id": "b"})
        client.index([item | {"original": "/srv/photos/a.jpg"} for item in ITEMS])
        best = client.search_query(QUERY["terms"]).results[0]
        assert (best.metadata, best.original) == ({"cost": 1}, "/srv/photos/a.jpg")
        assert client.wait(client.find_duplicates()).result
        assert {info.name for info in client.collections()} == {job.collection for job in client.jobs()} == {"own"}
    for method, url, body, status in (
        ("POST", "/index", {"items": ITEMS}, 403),
        ("POST", "/search/batch", {"queries": [QUERY]}, 403),
        ("PUT", "/collections/default", {}, 403),
        ("DELETE", "/collections/default", None, 403),
        ("PUT", "/collections/own", {"scratch_of": "default"}, 403),
        *(
            ("POST", "/jobs/finetune?collection=own", {name: "default"}, 403)
            for name in ("queries", "gallery", "traffic")
        ),
        ("GET", "/backup", None, 403),
        ("GET", "/metrics", None, 403),
        ("DELETE", f"/jobs/{foreign_job.id}", None, 404),
    ):
        assert live.http.request(method, url, json=body, headers=headers).status_code == status, url
    assert live.client.info().count == 2

    schemas = live.http.get("/openapi.json").json()["components"]["schemas"]
    naming_collections = {
        name
        for schema in schemas.values()
        for name, definition in schema.get("properties", {}).items()
        if json.dumps(COLLECTION_NAME) in json.dumps(definition)
    }
    assert naming_collections == {"scratch_of", "queries", "gallery", "traffic", "collections"}, "check the new one too"


def test_a_new_route_cannot_reach_unscoped_features_or_tables(serve, monkeypatch):
    async def read_store(call: CollectionCall, path: str) -> None:
        target = call.service
        for name in path.split("."):
            target = getattr(target, name)

    monkeypatch.setattr(search, "router", Router())
    search.router.on("GET", "/new", Role.READER, "quick")(read_store)
    live = serve(model="none", api_key="admin", read_only_key="reads")
    for path in ("store", "sources", "settings", "keys", "collections.put", "items._store.tables.sources"):
        replies = [
            live.http.get("/new", params={"path": path}, headers={"X-API-Key": key}) for key in ("reads", "admin")
        ]
        assert [reply.status_code for reply in replies] == [403, 200], path


def test_a_key_that_cannot_write_sees_no_path_or_url(serve, tmp_path, tiny_clip, monkeypatch):
    live = serve(api_key="admin", read_only_key="reads", allowed_paths=str(tmp_path), allow_private_urls=True)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.png").write_bytes(picture(1))
    with Host() as host:
        host.files |= {"token/b.png": picture(2), "token/feed.csv": b"id,url\nb,b.png\nc,missing.png\n"}
        requests = [{"folder": str(tmp_path / "photos")}, {"manifest": f"{host.url}/token/feed.csv"}]
        jobs = [live.client.wait(live.client.index_on_server(**request)) for request in requests]

    def fail_health_check():
        raise Unavailable("database_error", f"Cannot read {tmp_path}.")

    monkeypatch.setattr(live.service, "check_health", fail_health_check)
    paths = ["/items", "/items/b", "/export", "/vectors", "/sources", "/collections", "/spaces", "/health"]
    secrets = [str(tmp_path), tiny_clip, f"{host.url}/token"]
    for key, expected in (("admin", secrets), ("reads", [])):
        urls = [*paths, "/jobs", "/v1/models", *(f"/jobs/{job.id}" for job in jobs)]
        replies = [live.http.get(url, headers={"X-API-Key": key}) for url in urls]
        replies.append(live.http.post("/search", content=picture(1), headers={"X-API-Key": key}))
        assert [secret for secret in secrets if any(secret.encode() in each.content for each in replies)] == expected


def test_an_image_url_takes_only_a_search_key(shop):
    search_key, read_key = (shop.client.create_key(role, filter={"id": "1"}).key for role in ("search", "read"))
    reply = shop.http.get("/images/1", params={"key": search_key, "size": 32})
    assert (reply.status_code, reply.headers["Cross-Origin-Resource-Policy"]) == (200, "cross-origin")
    assert error_of(shop.http.get("/images/2", params={"key": search_key})) == (404, "item_not_found")
    for key in (read_key, "reads", "admin", "lk_wrong"):
        assert error_of(shop.http.get("/images/1", params={"key": key})) == (401, "key_required")
    assert shop.http.post("/search", params={"key": search_key}, content=picture(1)).status_code == 401


def test_a_search_key_cannot_fetch_a_url_or_ask_for_much(shop):
    headers, term = create_headers(shop, "search"), {"id": "1"}
    with Host() as host:
        host.files["a.png"], url = picture(1), {"url": f"{host.url}/a.png"}
        for path, body in (
            ("/search/query", {"terms": [url]}),
            ("/search/query", {"terms": [term, url]}),
            ("/identify", url),
            ("/search/query", {"terms": [term], "k": 251}),
            ("/search/query", {"terms": [term], "offset": 991}),
            ("/search/query", {"terms": [term] * 17}),
            ("/search/query", {"terms": [term], "exact": True}),
            ("/search/batch", {"queries": [{"terms": [term]}] * 5, "k": 250}),
            ("/search/batch", {"queries": [{"terms": [term], "k": 5000}]}),
            ("/facets", {"fields": ["label"], "limit": 1001}),
            ("/identify", term | {"filter": {"$or": [{"label": "1"}] * 33}}),
        ):
            assert error_of(shop.http.post(path, json=body, headers=headers)) == (403, "search_key_limit"), body
        batch = shop.http.post("/search/batch", json={"queries": [{"terms": [url]}] * 2}, headers=headers).json()
        assert [failure["error"]["code"] for failure in batch["failed"]] == ["search_key_limit"] * 2
        assert not host.sent
        assert shop.http.post("/search/query", json={"terms": [url]}, headers={"X-API-Key": "reads"}).is_success
    assert shop.http.post("/search/objects?k=100", content=picture(1), headers=headers).status_code == 403
    assert shop.http.post("/search/query", json={"terms": [term], "k": 250, "offset": 750}, headers=headers).is_success
    assert error_of(shop.http.post("/search", content=bytes(33 * 2**20), headers=headers)) == (413, "body_too_large")


@pytest.mark.both_stores
def test_the_server_fits_thresholds_for_a_search_key_and_no_request_does(serve, monkeypatch):
    fitting_threads, fit = [], ThresholdFitter._fit_calibration
    monkeypatch.setattr(
        ThresholdFitter,
        "_fit_calibration",
        lambda *given: fitting_threads.append(threading.current_thread().name) or fit(*given),
    )
    live = serve(model="none", api_key="admin")
    key = live.client.create_key("search", filter={"label": {"$ne": "0"}})
    vectors, labels = clustered(201, spread=0.1)
    query = {"vector": vectors[200].tolist()}
    with Client(live.url, key.key) as client:
        live.client.index({"id": f"{row}", "vector": vectors[row]} for row in range(3))
        with pytest.raises(LikelensError, match="No threshold can be fitted"):
            client.search_query([query], min_score="auto")
        live.client.index({"id": f"{row}", "label": f"{labels[row]}", "vector": vectors[row]} for row in range(200))
        assert client.identify(query).match.label == f"{labels[200]}"
    assert set(fitting_threads) == {"housekeeping-thresholds"}

    blobs, blob_name = live.service.store.tables.blobs, f"thresholds of key {key.id}"
    assert blobs.spaces_with(blob_name)
    live.client.revoke_key(key.id)
    assert not blobs.spaces_with(blob_name)


def test_a_key_past_its_rate_limit_gets_429_and_others_do_not(shop):
    limited, other = (create_headers(shop, "search", rate_limit=2) for _ in range(2))
    assert all(shop.http.get("/images/1", headers=limited).is_success for _ in range(15))
    replies = [shop.http.post("/facets", json={"fields": []}, headers=each) for each in (*[limited] * 4, other)]
    assert (replies[0].status_code, error_of(replies[3]), replies[4].status_code) == (200, (429, "rate_limited"), 200)
    assert 1 <= int(replies[3].headers["Retry-After"]) <= 30


@pytest.mark.parametrize("limit", [1, 7, 600])
def test_the_token_bucket_admits_its_rate_and_a_request_after_retry_after(limit):
    random, now, admitted_count = Random(limit), 0, 0
    key = keys.StoredKey(KeyInfo.model_construct(rate_limit=limit), Grant("search"))
    for _ in range(2000):
        now += random.expovariate(limit / 10)
        try:
            key.spend_tokens(1, now)
        except RateLimited as error:
            now += error.retry_after_seconds + 1e-6
            key.spend_tokens(1, now)
        admitted_count += 1
        assert admitted_count <= limit * (1 + now / 60) + 1e-6
    assert admitted_count > 0.9 * limit * now / 60


def test_ready_waits_for_the_models_and_health_does_not(live_server, tmp_path, monkeypatch):
    with live_server(tmp_path / "data") as live:
        eventually(lambda: live.http.get("/ready").is_success)
        live.client.index(picture(1))
    may_load, warm = threading.Event(), Housekeeping._warm
    monkeypatch.setattr(Housekeeping, "_warm", lambda *given: may_load.wait(120) and warm(*given))
    with live_server(tmp_path / "data", api_key="admin") as live:
        try:
            assert live.http.get("/health").is_success
            assert error_of(live.http.get("/ready")) == (503, "not_ready")
        finally:
            may_load.set()
        eventually(lambda: live.http.get("/ready").is_success)
        assert live.client.check_readiness().status == "ok"


def test_every_route_refuses_a_query_parameter_that_it_would_ignore(shop):
    for path, operations in shop.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items() if path not in ("/health", "/ready") else ():
            declared = {each["name"] for each in operation.get("parameters", []) if each["in"] == "query"}
            for query in [*(f"{name}=1" for name in {"filter", "k", "id"} - declared), "collection=a&collection=b"]:
                reply = shop.http.request(method, f"{path}?{query}", headers=ADMIN)
                assert reply.status_code in (400, 422), (method, path, query)
                assert repr(query.partition("=")[0]) in reply.json()["error"]["message"]
    assert shop.http.post("/search?facets=label&facets=id", content=picture(1), headers=ADMIN).is_success
    in_form = shop.http.post("/search", files={"file": picture(1)}, data={"filter": "{}"}, headers=ADMIN)
    in_both = shop.http.post('/identify?filter={"label":"1"}', json={"id": "1", "filter": {"id": "2"}}, headers=ADMIN)
    assert error_of(in_form) == error_of(in_both) == (422, "invalid_request")


@pytest.mark.both_stores
def test_a_batch_s_filter_and_a_query_s_own_must_both_hold(serve):
    client = serve(model="none").client
    client.index({"id": f"{index}", "vector": [1, index], "metadata": {"n": index}} for index in range(5))
    queries = [QUERY, QUERY | {"filter": {"n": {"$lt": 4}}}, QUERY | {"filter": None}]
    replies = client.search_batch(queries, filter={"n": {"$gt": 1}}).replies
    assert [ids(reply) for reply in replies] == [["2", "3", "4"], ["2", "3"], ["2", "3", "4"]]


def test_a_filter_holds_in_a_trained_space_with_regions_and_withholds_its_weights(serve):
    live = serve(api_key="admin", read_only_key="reads")
    live.client.create(regions=True)
    live.client.index({"id": f"{seed}", "label": f"{seed % 4}", "image": picture(seed)} for seed in range(12))
    identity = identity_of(live.service.store.tables.catalog.get("default").image_space)
    report = StoredReport(html="<p>Report</p>", collections=["default"]).model_dump_json().encode()
    space = live.service.spaces.add_trained("default", head_for(identity, 48), {REPORT: report}).name
    live.client.wait(live.client.switch(space))
    paths = [f"/spaces/{space}/report", f"/spaces/{space}/weights", "/duplicates"]
    assert [live.http.get(path, headers={"X-API-Key": "reads"}).status_code for path in paths] == [200] * 3

    live.client.create(public_filter={"label": {"$ne": "0"}})
    assert {error_of(live.http.get(path, headers={"X-API-Key": "reads"})) for path in paths} == {
        (403, "restricted_key")
    }
    expected = {f"{seed}" for seed in range(12) if seed % 4}
    for key in ("reads", live.client.create_key("search").key):
        with Client(live.url, key) as client:
            assert set(ids(client.search(picture(0), k=12))) == set(ids(client.search_text("a", k=12))) == expected
            assert {candidate.label for candidate in client.identify(picture(0)).candidates} == {"1", "2", "3"}
    exported = [json.loads(line) for line in live.http.get("/export", headers={"X-API-Key": "reads"}).iter_lines()]
    assert {line["id"] for line in exported if line["backbone_vector"]} == expected
