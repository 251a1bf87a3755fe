"""Pages of other sites, and a path prefix. tests/browser/test_other_sites.py does both in Chromium."""

import re

import pytest
from pydantic import ValidationError

from likelens import Client
from likelens.errors import InvalidInput
from likelens.settings import Settings
from tests.support import error_of

SHOP = "https://shop.example"
ASKS = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}


def test_no_origin_is_allowed_by_default(serve):
    reply = serve(model="none", api_key="key").http.options("/search/text", headers={"Origin": SHOP} | ASKS)
    assert error_of(reply) == (401, "key_required")
    assert not [name for name in reply.headers if name.startswith("access-control")]


def test_a_named_origin_still_needs_a_key_and_can_read_the_refusal(serve):
    http = serve(model="none", read_only_key="reads", allowed_origins=SHOP).http
    assert http.options("/index", headers={"Origin": SHOP} | ASKS).headers["access-control-allow-origin"] == SHOP
    for key, refusal in {"": (401, "key_required"), "reads": (403, "read_only_key")}.items():
        reply = http.post("/index", headers={"Origin": SHOP, "X-API-Key": key})
        assert (error_of(reply), reply.headers["access-control-allow-origin"]) == (refusal, SHOP)
        assert "Origin" in reply.headers["vary"]


@pytest.mark.parametrize("origin", ["http://shop.example", f"{SHOP}.other.example", f"{SHOP}:444", "null"])
def test_without_a_key_only_the_named_origin_gets_in(serve, origin):
    http = serve(model="none", allowed_origins=SHOP).http
    assert http.get("/collections", headers={"Origin": SHOP, "Sec-Fetch-Site": "cross-site"}).is_success
    assert error_of(http.get("/collections", headers={"Origin": SHOP, "Host": "shop.example"}))[1] == "host_not_allowed"
    for method in ("GET", "OPTIONS"):
        reply = http.request(method, "/collections", headers={"Origin": origin} | ASKS)
        assert error_of(reply) == (403, "origin_not_allowed")
        assert "access-control-allow-origin" not in reply.headers


def test_every_origin_is_allowed_only_with_a_key(serve):
    with pytest.raises(InvalidInput, match="every origin"):
        serve(model="none", allowed_origins="*")
    http = serve(model="none", allowed_origins="*", read_only_key="reads").http
    assert http.options("/search", headers={"Origin": SHOP} | ASKS).headers["access-control-allow-origin"] == "*"


def test_settings_are_read_as_people_write_them():
    settings = Settings(allowed_origins="HTTPS://Shop.example:443/, http://bücher.example:3000", root_path="a/b/")
    assert (settings.allowed_origins, settings.root_path) == ([SHOP, "http://xn--bcher-kva.example:3000"], "/a/b")
    assert Settings(root_path="/").root_path == ""
    for wrong in ("shop.example", f"{SHOP}/page", "https://*.example", "null"):
        with pytest.raises(ValidationError, match="a scheme and a host"):
            Settings(allowed_origins=wrong)
    for wrong in (SHOP, "//a", "/a/../b", "/a'b", "a" * 100 + "?"):
        with pytest.raises(ValidationError, match="only the path"):
            Settings(root_path=wrong)


@pytest.mark.parametrize("prefix", ["/tools/lens", "/search"])
def test_a_prefix_is_kept_whether_or_not_the_proxy_passes_it_on(serve, prefix):
    live = serve(model="none", root_path=prefix, api_key="writes", read_only_key="reads")
    reader, query = {"X-API-Key": "reads"}, {"terms": [{"vector": [1, 0]}]}
    with Client(live.url + prefix, "writes") as client:
        client.index({"id": f"{prefix}/a", "vector": [1, 0]})
    for passed in (prefix, ""):
        assert live.http.post(f"{passed}/search/query", json=query, headers=reader).json()["results"]
        assert error_of(live.http.delete(f"{passed}/items/{prefix}/a", headers=reader)) == (403, "read_only_key")
        assert error_of(live.http.get(f"{passed}/items")) == (401, "key_required")
        assert live.http.get(f"{passed}/v1/models").json()["error"]["type"] == "authentication_error"
        links = re.findall(r"""(?:src="|href="|url: ')(/.*?)["']""", live.http.get(f"{passed}/docs").text)
        assert len(links) == 4
        assert all(link.startswith(f"{prefix}/") and live.http.get(link).is_success for link in links)
        assert live.http.get(f"{passed}/openapi.json").json()["servers"] == [{"url": prefix}]
        assert live.http.get(f"{passed}/jobs/?a=b", headers=reader).headers["location"] == f"{prefix}/jobs?a=b"
    assert live.http.get(prefix).headers["location"] == f"{prefix}/"
    assert "<title>likelens" in live.http.get(f"{prefix}/").text
