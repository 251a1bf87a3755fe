"""Two stores differ only in hidden items, fields and collections. A restricted key cannot tell them apart."""

import base64
import json
import os
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from harness.processes import MODELS
from likelens.schemas.vectors import unpacked
from tests.server.random_requests import RequestGenerator
from tests.support import picture

pytestmark = pytest.mark.both_stores
SEED, REQUEST_FACTOR = int(os.environ.get("HIDDEN_DATA_SEED", 0)), int(os.environ.get("HIDDEN_DATA_FACTOR", 1))
ITEM_COUNT = 20
VISIBLE_WORDS, HIDDEN_WORDS = ["red", "blue", "mug", "lamp", "ab-12345"], ["acme", "wholesale", "xy-99999"]
CANARY = "canary"  # only hidden data has it, and no request does
VISIBLE_FIELDS = ["title", "price", "link", "size.width", "metadata.id"]
PRIVATE_FIELDS = ["Cost per item", "notes", "supplier name", "size.cost", "download", "status", "metadata.label"]
QUERIED_FIELDS = [
    *VISIBLE_FIELDS * 2,
    *("id", "label", "variants.price", "variants.title", "unknown", "metadata.title", "metadata.label"),
    *("cost per item", "notes", "notes.text", "supplier name", "size.cost", "download", "status"),
    *("metadata.notes", "variants.cost per item", "metadata.variants.notes", "metadata.$word", "metadata.$name"),
]
PUBLIC = {"status": {"$ne": "draft"}}
# By collection: whether it has hidden items, and its settings.
COLLECTIONS = {
    "by-key": (True, {}),
    "by-settings": (True, {"private_fields": PRIVATE_FIELDS, "public_filter": PUBLIC}),
    "fields-only": (False, {"private_fields": PRIVATE_FIELDS}),
}
SCOPES = [
    {"collections": ["by-key"], "filter": PUBLIC, "fields": VISIBLE_FIELDS},
    {"collections": ["by-settings", "fields-only"]},
]
VOLATILE_KEYS = ("took_ms", "created", "scanned")


def generate_phrase(random, words):
    return " ".join(random.sample(words, random.choice([1, 1, 2])))


def generate_visible_item(random, index):
    metadata = {
        "title": generate_phrase(random, VISIBLE_WORDS),
        "price": random.randrange(6),
        "link": f"https://shop.test/{random.choice(VISIBLE_WORDS + HIDDEN_WORDS)}",
        "size": {"width": random.randrange(6)},
        "id": random.choice(VISIBLE_WORDS),
        "variants": [{"price": random.randrange(6), "title": random.choice(VISIBLE_WORDS)} for _ in range(2)],
    }
    if index % 2:  # as a feed stores it
        metadata["price"] = [variant["price"] for variant in metadata["variants"]]
    return {"id": f"item-{index}", "label": f"label-{index % 6}", "metadata": metadata, "image": picture(index)}


def add_hidden_fields(random, item):
    """They share words with visible fields, since that is where a keyword index confuses them."""
    words, metadata = VISIBLE_WORDS + HIDDEN_WORDS, item["metadata"]
    hidden = {
        "notes": random.choice([f"{generate_phrase(random, words)} {CANARY}", {"text": random.choice(words)}]),
        "supplier name": generate_phrase(random, words),
        "download": f"https://files.test/{random.choice(words)}/{CANARY}",
        "label": random.choice(words),
        "status": "active",
        "size": metadata["size"] | {"cost": random.randrange(6)},
        "variants": [
            variant | {"cost per item": random.randrange(6), "notes": random.choice(words)}
            for variant in metadata["variants"]
        ],
    }
    hidden["cost per item"] = [variant["cost per item"] for variant in hidden["variants"]]
    return item | {"metadata": metadata | hidden, "original": f"/srv/{CANARY}/{item['id']}.png"}


def generate_hidden_item(random, index):
    """Some have the label of a visible item, and those with an even index have the image of one."""
    item = add_hidden_fields(random, generate_visible_item(random, index))
    item["metadata"] |= {"status": "draft", "title": generate_phrase(random, VISIBLE_WORDS + HIDDEN_WORDS)}
    label = random.choice([f"label-{index % 6}", f"{CANARY}-{index % 3}"])
    return item | {"id": f"hidden-{index}", "label": label, "image": picture(index + 100 * (index % 2))}


def fill_store(live, has_hidden_data):
    """Returns a key for each role and scope."""
    visible_random, random = Random(SEED), Random(SEED + 1)
    for name, (has_hidden_items, settings) in COLLECTIONS.items():
        items = []
        for index in range(ITEM_COUNT):
            item = generate_visible_item(visible_random, index)
            items += [generate_hidden_item(random, index)] if has_hidden_data and has_hidden_items else []
            items.append(add_hidden_fields(random, item) if has_hidden_data else item)
        with live.client.using(name) as client:
            client.create(**settings)
            sent = [{"image_base64": base64.b64encode(item.pop("image")).decode()} | item for item in items]
            reply = live.http.post(f"/index?collection={name}", json={"items": sent}, headers={"X-API-Key": "admin"})
            assert reply.json()["indexed"] == len(items)  # in one request, which fixes the order of arrival
            client.dismiss_duplicates(["item-0", "item-1"])
            if has_hidden_data and has_hidden_items:
                client.dismiss_duplicates(["item-2", "hidden-3"])
            client.wait(client.find_duplicates())
    if has_hidden_data:
        with live.client.using("other") as client:
            client.index({"id": CANARY, "image": picture(1)})
            client.wait(client.find_duplicates())
    return [
        (live.client.create_key(role, **scope).key, scope["collections"])
        for role in ("read", "search")
        for scope in SCOPES
    ]


@pytest.fixture(scope="module")
def twin_stores(live_server, tmp_path_factory):
    with (
        live_server(tmp_path_factory.mktemp(CANARY) / "data", api_key="admin") as plain,
        live_server(tmp_path_factory.mktemp(CANARY) / "data", api_key="admin") as with_hidden_data,
    ):
        yield [(plain, fill_store(plain, False)), (with_hidden_data, fill_store(with_hidden_data, True))]


def normalize_reply(value):
    """Without what differs between any two servers: clock times, random ids, cursors and rounding."""
    if isinstance(value, list):
        return [
            normalize_reply(each) for each in value if not (isinstance(each, dict) and each.get("kind") == "optimise")
        ]
    if isinstance(value, dict):
        has_random_id = "state" in value or "usage" in value
        dropped = (*VOLATILE_KEYS, "id") if has_random_id else VOLATILE_KEYS
        value = value | ({"next": bool(value["next"])} if "next" in value else {})
        return {key: normalize_reply(inner) for key, inner in value.items() if key not in dropped}
    return value


def read_reply(response):
    assert not [text for text in (CANARY, str(Path(MODELS).resolve())) if text.encode() in response.content]
    match response.headers.get("content-type"):
        case "application/json":
            body = response.json()
        case "application/x-ndjson":
            body = [json.loads(line) for line in response.iter_lines()]
        case _ if response.url.path == "/vectors":
            columns, vectors, _ = unpacked(response.content)
            body = [json.loads(columns), vectors.tolist()]
        case _:
            body = response.content
    return [response.status_code, normalize_reply(body)]


def allow_rounding(value):
    if isinstance(value, list) and value and all(isinstance(each, float) for each in value):
        return pytest.approx(value, abs=1e-3)
    if isinstance(value, list):
        return [allow_rounding(each) for each in value]
    if isinstance(value, dict):
        return {key: allow_rounding(inner) for key, inner in value.items()}
    return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value


def create_pools(random, collections):
    def choose_from(*values):
        return lambda: random.choice(values)

    def choose_collection():
        return random.choice([*collections * 8, "other", "missing"])

    ids = [f"{prefix}-{index}" for prefix in ("item", "item", "hidden") for index in range(ITEM_COUNT)]
    return {
        "collection": choose_collection,
        "name in path": lambda: random.choice([choose_collection(), "tiny-clip"]),
        "model": choose_from("tiny-clip"),
        "space": choose_from("tiny-clip"),
        "id": choose_from(*ids),
        "label": choose_from("label-0", "label-1"),
        "word": choose_from(*VISIBLE_WORDS, *HIDDEN_WORDS, "draft", "active"),
        "text": lambda: generate_phrase(random, VISIBLE_WORDS + HIDDEN_WORDS),
        "field": choose_from(*QUERIED_FIELDS),
        "label_field": choose_from(*QUERIED_FIELDS),
        "group": choose_from(True, *QUERIED_FIELDS),
        "facets": lambda: random.sample(sorted(set(QUERIED_FIELDS)), 4),
        "fields": lambda: random.sample(sorted(set(QUERIED_FIELDS)), 4),
        "min_score": choose_from("auto", 0.5),
        "crop": choose_from("0,0,0.8,0.8"),
        "url": choose_from("not-a-url"),
        "vector": lambda: [random.random() for _ in range(48)],
        "similar_within": choose_from(0.1, 1),
    }


def test_random_requests_to_every_route_get_the_same_replies(twin_stores):
    openapi, random = twin_stores[0][0].http.get("/openapi.json").json(), Random(SEED)
    statuses = {}
    for key_index, (_, collections) in enumerate(twin_stores[0][1]):
        picture_seeds = [*range(ITEM_COUNT), *range(100, 100 + ITEM_COUNT), 500]
        generator = RequestGenerator(openapi, random, create_pools(random, collections), picture_seeds)
        for path, operations in openapi["paths"].items():
            for method, operation in operations.items():
                route_statuses = statuses.setdefault(f"{method.upper()} {path}", Counter())
                is_search = path in ("/search/text", "/search/query", "/facets")
                for _ in range(REQUEST_FACTOR * (12 if is_search else 2 if path == "/search/objects" else 4)):
                    request = generator.generate_request(method, path, operation)
                    expected, actual = (
                        read_reply(live.http.request(**request, headers={"X-API-Key": keys[key_index][0]}))
                        for live, keys in twin_stores
                    )
                    assert actual == allow_rounding(expected), request
                    route_statuses[actual[0]] += 1
                    if actual[0] == 403 and actual[1]["error"]["code"].endswith(("only_key", "admin_key_required")):
                        break  # the role decides, whatever the request
    assert not {route for route, counts in statuses.items() if max(counts) >= 500}
    answered = {route.split()[1] for route, counts in statuses.items() if counts[200]}
    assert answered >= {
        *("/search", "/search/text", "/search/query", "/search/batch", "/search/objects", "/facets", "/identify"),
        *("/items", "/items/{id}", "/images/{id}", "/export", "/vectors", "/verify", "/thresholds", "/embed"),
        *("/duplicates", "/duplicates/check", "/duplicates/dismissed", "/labels/suspects", "/metrics/recall"),
        *("/collections", "/collections/{name}", "/spaces", "/jobs", "/v1/models"),
    }


@pytest.mark.parametrize("collection", COLLECTIONS)
def test_a_restricted_key_gets_what_a_write_key_gets_without_the_hidden_data(twin_stores, collection):
    """The test above would also pass if both stores gave nothing."""
    (plain, _), (with_hidden_data, keys) = twin_stores
    random, openapi = Random(SEED), plain.http.get("/openapi.json").json()
    generator = RequestGenerator(openapi, random, create_pools(random, [collection]), range(ITEM_COUNT))
    secrets = [secret for secret, collections in keys if collection in collections]
    result_count = 0
    for _ in range(25 * REQUEST_FACTOR):
        path = random.choice(["/search/text", "/search/text", "/facets"])
        request = generator.generate_request("POST", path, openapi["paths"][path]["post"])
        request["params"] = {"collection": collection}
        request["json"].pop("exact", None)
        if "$word" in json.dumps(request) or "$name" in json.dumps(request):
            continue  # for a write key, these fields are aliases of the keyword index
        expected = read_reply(plain.http.request(**request, headers={"X-API-Key": "admin"}))
        actual = read_reply(with_hidden_data.http.request(**request, headers={"X-API-Key": random.choice(secrets)}))
        assert actual == allow_rounding(expected), request
        result_count += len(actual[1].get("results", []))
    assert result_count > 20


def test_cursors_page_through_the_visible_items_and_do_not_count_the_hidden_ones(twin_stores):
    live, keys = twin_stores[1]
    headers, cursors, ids = {"X-API-Key": keys[0][0]}, ["0"], []
    while cursors[-1]:
        page = live.http.get(
            "/items", params={"collection": "by-key", "limit": 3, "after": cursors[-1]}, headers=headers
        )
        ids += [item["id"] for item in page.json()["items"]]
        cursors.append(page.json()["next"])
    assert ids == [f"item-{index}" for index in range(ITEM_COUNT)]
    assert min(map(int, cursors[1:-1])) > 10**6
