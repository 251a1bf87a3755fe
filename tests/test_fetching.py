"""Every resolver here answers only with 127.0.0.1, and every URL names the port of a server that the test started."""

import gzip
import logging
import random
import shutil
import ssl
import subprocess
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import IPv6Address
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.errors import LikelensError
from likelens.fetching import Fetcher, is_public, redact
from likelens.fetching import fetcher as fetching
from likelens.fetching.pauses import retry_after
from likelens.schemas.items import ItemInput
from likelens.schemas.prepared import InputRules
from likelens.schemas.sources import origin_digest
from likelens.service.embedding.inputs import Incoming, Loader

S3_SIGNATURE = "X-Amz-Expires=60&X-Amz-Signature="


def reply(status=200, body=b"image", **headers):
    headers = {"content_length": len(body), **headers}
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value is not None]
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode() + body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        content = server.replies.pop(0) if server.replies else reply(body=self.path.encode())
        self.close_connection = not content.endswith(self.path.encode())
        with suppress(OSError):
            self.wfile.write(content)
            while server.drips and not server.stopped.wait(0.02):
                self.wfile.write(b"x")


class Server(ThreadingHTTPServer):
    """Sends the given replies in turn, and then echoes the path on connections that stay open."""

    request_queue_size = 32

    def __init__(self, replies, drips, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.replies, self.drips, self.requests, self.stopped = list(replies), drips, [], threading.Event()
        self.scheme = "https" if tls else "http"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def url(self, path="/a.jpg", host="shop.test"):
        return f"{self.scheme}://{host}:{self.server_port}{path}"

    def close(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture
def serve(cleanup):
    return lambda *replies, drips=False, tls=None: cleanup(Server(replies, drips, tls))


@pytest.fixture
def fetcher(cleanup, monkeypatch):
    monkeypatch.setattr("likelens.fetching.fetcher._FIRST_BACKOFF", 0.001)
    return lambda **options: cleanup(Fetcher(**{"allow_private": True, "resolver": lambda _: ["127.0.0.1"], **options}))


def failure(fetcher, url):
    with pytest.raises(LikelensError) as caught:
        fetcher.fetch(url)
    return caught.value


@pytest.mark.parametrize("address", ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"])
def test_public_addresses(address):
    assert is_public(address)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1"),
        *("192.0.0.192", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1"),
        *("ff0e::1", "::127.0.0.1", "::ffff:0:127.0.0.1", "64:ff9b:1::1", "2001::1", "2001:db8::1"),
    ],
)
def test_other_addresses(address):
    assert not is_public(address)


@given(st.ip_addresses(v=4))
def test_wrapping_in_ipv6_changes_nothing(address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", str(IPv6Address(0x2002 << 112 | int(address) << 80))]
    assert {is_public(each) for each in wrapped} == {is_public(str(address))}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:secret@shop.test:8443/a.jpg?key=secret#secret", "https://shop.test:8443/a.jpg"),
        ("https://shop.test/a@2x.png", "https://shop.test/a@2x.png"),
        ("https://me:se/c?r#et@shop.test/a.jpg", "https://shop.test/a.jpg"),
        ("https://me:se@cret@[::1]/a.jpg", "https://[::1]/a.jpg"),
        ("me:secret@shop.test?secret", "shop.test"),
    ],
)
def test_redact(url, expected):
    assert redact(url) == expected


@given(st.text(min_size=1))
def test_redact_drops_any_secret(secret):
    secret = quote(secret, safe="")
    assert redact(f"https://me:{secret}@shop.test/a.jpg?key={secret}") == "https://shop.test/a.jpg"


def test_threads_share_a_fetcher(serve, fetcher):
    server, paths = serve(), [f"/{number}.jpg?v=1" for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(fetcher().fetch, map(server.url, paths))) == [path.encode() for path in paths]
    assert server.requests[0]["Host"] == f"shop.test:{server.server_port}"


@pytest.mark.parametrize("url", ["", "a.jpg", "file:///a.jpg", "ftp://shop.test/a", "http://", "http://a.test:99999/"])
def test_invalid_urls(fetcher, url):
    assert failure(fetcher(resolver=lambda _: []), url).code == "invalid_url"


def test_redirect_to_another_scheme(serve, fetcher):
    assert failure(fetcher(), serve(reply(302, location="file:///a.jpg")).url()).code == "invalid_url"


@pytest.mark.parametrize("host", ["shop.test", "127.0.0.1"])
def test_private_address_is_refused_by_default(serve, cleanup, host):
    server = serve()
    assert failure(cleanup(Fetcher(resolver=lambda _: ["127.0.0.1"])), server.url(host=host)).code == "private_address"
    assert server.requests == []


def test_each_connection_is_checked_and_resolved_once(serve, fetcher, monkeypatch):
    verdicts, asked = [True, False], []
    monkeypatch.setattr("likelens.fetching.network.is_public", lambda _: verdicts.pop(0))
    inside = serve()
    outside = serve(reply(302, location=inside.url(host="intranet.test")))
    guarded = fetcher(allow_private=False, resolver=lambda host: asked.append(host) or ["127.0.0.1"])
    assert "intranet.test is a private" in failure(guarded, outside.url()).message
    assert (asked, len(outside.requests), inside.requests) == (["shop.test", "intranet.test"], 1, [])


def test_proxies_in_the_environment_are_not_used(serve, fetcher, monkeypatch):
    proxy = serve()
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url("", host="127.0.0.1"))
    assert fetcher().fetch(serve().url()) == b"/a.jpg"
    assert proxy.requests == []


def test_credentials_stay_with_their_host(serve, fetcher):
    other = serve()
    first = serve(reply(302, location="/b.jpg"), reply(302, location=other.url("/c.jpg", host="cdn.test")))
    assert fetcher().fetch(first.url(host="me:p%40ss@shop.test")) == b"/c.jpg"
    assert [request["Authorization"] for request in first.requests + other.requests] == [
        "Basic bWU6cEBzcw==",
        "Basic bWU6cEBzcw==",
        None,
    ]


def test_secrets_reach_no_log_or_error(serve, fetcher, caplog):
    caplog.set_level(logging.DEBUG)
    server = serve(reply(302, location="/b.jpg?key=hunter2"), reply(404))
    url = server.url("/a.jpg?key=hunter2", host="me:hunter2@shop.test")
    error = failure(fetcher(), url)
    assert f"{server.url()}: the server answered 404 Not Found" in error.message
    assert "hunter2" not in caplog.text + "".join(traceback.format_exception(error))


@pytest.mark.parametrize("trouble", [reply(429), reply(503), b"", reply(content_length=100)])
def test_passing_trouble_is_retried(serve, fetcher, trouble):
    assert fetcher().fetch(serve(trouble, trouble, trouble).url()) == b"/a.jpg"


@pytest.mark.parametrize(
    ("content", "requests"),
    [(reply(404), 1), (reply(500), 4), (reply(429, retry_after=3600), 1), (reply(302, location="/a.jpg"), 11)],
)
def test_giving_up(serve, fetcher, content, requests):
    server = serve(*[content] * 20)
    assert failure(fetcher(), server.url()).code == "fetch_failed"
    assert len(server.requests) == requests


def test_unknown_name(serve, fetcher):
    assert "shop.test was not found" in failure(fetcher(resolver=lambda _: []), serve().url()).message


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nSlow: ", reply(content_length=10**6)])
def test_dripping_server_meets_the_deadline(serve, fetcher, start):
    assert failure(fetcher(deadline=0.3), serve(start, drips=True).url()).code == "fetch_timeout"


def test_stuck_resolver_meets_the_deadline(serve, fetcher):
    server = serve()
    stuck = fetcher(deadline=0.1, resolver=lambda _: server.stopped.wait() and [])
    assert failure(stuck, server.url()).code == "fetch_timeout"


@pytest.mark.parametrize(
    "content",
    [
        reply(content_length=10**12),
        reply(body=bytes(2000), content_length=None),
        reply(body=gzip.compress(bytes(100_000)), content_encoding="gzip"),
    ],
    ids=["declared", "undeclared", "inflated"],
)
def test_size_is_bounded(serve, fetcher, monkeypatch, content):
    monkeypatch.setattr("likelens.fetching.fetcher.MAX_IMAGE_BYTES", 1000)
    assert failure(fetcher(), serve(content).url()).code == "image_too_large"


def test_compressed_reply(serve, fetcher):
    assert fetcher().fetch(serve(reply(body=gzip.compress(b"image"), content_encoding="gzip")).url()) == b"image"


@pytest.mark.parametrize("padding", [b"", b"\0\0\0", b"\r\n"])
def test_every_gzip_member_is_read(serve, fetcher, padding):
    parts = [b"first", b"", random.Random(0).randbytes(200_000), b"last"]
    body = b"".join(map(gzip.compress, parts)) + padding
    assert fetcher().fetch(serve(reply(body=body, content_encoding="gzip")).url()) == b"".join(parts)


@pytest.mark.parametrize("second", [gzip.compress(b"b")[:1], gzip.compress(b"b")[:-1], b"Fatal error"])
def test_a_damaged_second_gzip_member_fails_the_download(serve, fetcher, second):
    server = serve(reply(body=gzip.compress(b"a") + second, content_encoding="gzip"))
    assert "compressed reply is damaged" in failure(fetcher(), server.url()).message


@pytest.mark.parametrize(
    ("first", "second", "is_same_file"),
    [
        ("/file?id=1", "/file?id=1", True),
        ("/file?id=1", "/file?id=2", False),
        ("/file?id=1", "/file", False),
        ("/a.jpg?v=1", "/a.jpg?v=2", False),
        (f"/file?{S3_SIGNATURE}a", f"/file?{S3_SIGNATURE}b", True),
        (f"/file?versionId=1&{S3_SIGNATURE}a", f"/file?versionId=2&{S3_SIGNATURE}b", False),
        ("/file?sig=a", "/file?sig=b", False),
        ("/file?Expires=1&Signature=a", "/file?Expires=2&Signature=b", True),
    ],
)
def test_a_validator_goes_only_to_the_redirect_target_that_gave_it(serve, fetcher, first, second, is_same_file):
    modified = reply(last_modified="Mon, 01 Jan 2024 00:00:00 GMT")
    server = serve(reply(302, location=first), modified, reply(302, location=second), modified)
    _, stamp = fetcher().fetch_if_changed(server.url(), None)
    fetcher().fetch_if_changed(server.url(), stamp)
    assert ["If-Modified-Since" in headers for headers in server.requests] == [False, False, False, is_same_file]


def test_a_stamp_of_format_2_still_revalidates_a_url_with_a_query(serve, fetcher):
    server = serve(reply(304, b""))
    url, target = server.url("/a.jpg?v=1"), origin_digest(f"shop.test:{server.server_port}/a.jpg")[:8]
    stamp = f'url:{origin_digest(url)}:{target}:If-None-Match:"1"'
    assert fetcher().fetch_if_changed(url, stamp) == (None, stamp)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_is_verified_against_the_name(serve, fetcher, tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem "
        "-subj /CN=shop.test -addext subjectAltName=DNS:shop.test"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server = serve(tls=tls)
    assert "certificate verify failed" in failure(fetcher(), server.url()).message

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    trusting = fetcher()
    assert trusting.fetch(server.url()) == b"/a.jpg"
    assert "mismatch" in failure(trusting, server.url(host="other.test")).message


def test_a_pause_may_be_given_as_a_date():
    assert 50 < retry_after(formatdate(time.time() + 60, usegmt=True)) <= 60
    assert [retry_after(each) for each in ("60", "", "soon", formatdate(0, usegmt=True))] == [60, 0, 0, 0]


@pytest.mark.parametrize(("pause", "refusals", "fetched"), [(1, 2, 50), (1, 999, 0), (3600, 999, 0)])
def test_a_host_that_asks_for_a_pause_gets_it_but_not_for_ever(serve, cleanup, monkeypatch, pause, refusals, fetched):
    monkeypatch.setattr(fetching, "_LONGEST_SLEEP", 0.5)
    busy, other = serve(*[reply(429, retry_after=pause, connection="close")] * refusals), serve()
    rules = InputRules(allow_private_urls=True, user_agent="shop (me@shop.test)", max_megapixels=None)
    urls = [host.url(f"/{number}", "127.0.0.1") for number in range(50) for host in (busy, other)]
    outcomes = [data for _, data in cleanup(Loader(rules)).loaded(Incoming(ItemInput(url=url)) for url in urls)]
    assert [sum(isinstance(each, bytes) for each in outcomes[start::2]) for start in (0, 1)] == [fetched, 50]
    assert len(busy.requests) <= fetched + 30
    assert other.requests[0]["User-Agent"] == rules.user_agent
