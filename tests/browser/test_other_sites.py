"""A shop's own page that calls the server, and the server's pages behind a proxy with a path prefix."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from playwright.sync_api import expect

from tests.support import picture

SEARCH = """async ([server, key, bytes]) => {
    const headers = {Authorization: `Bearer ${key}`};
    const body = new Blob([new Uint8Array(bytes)], {type: "image/png"});
    const reply = await fetch(`${server}/search?k=1`, {method: "POST", headers, body}).catch(() => null);
    if (!reply) return "blocked";
    const {results, error} = await reply.json();
    if (error) return error.code;
    const thumbnail = await fetch(`${server}/images/${results[0].id}?size=48`, {headers});
    return [results[0].id, (await createImageBitmap(await thumbnail.blob())).width, reply.headers.has("X-Request-Id")];
}"""


@contextmanager
def site(answer):
    """`answer` takes a request's method, path and body, and gives an httpx response."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = answer(self.command, self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_the_page_of_a_named_origin_can_search(browser, serve):
    def empty_page(*_):
        return httpx.Response(200, html="<title>Shop</title>")

    with site(empty_page) as shop, site(empty_page) as stranger, browser.new_context() as context:
        live, page = serve(api_key="writes", read_only_key="reads", allowed_origins=shop), context.new_page()
        live.client.index({"id": f"{seed}", "image": picture(seed)} for seed in range(3))
        for origin, key, expected in (
            (shop, "reads", ["1", 48, True]),
            (shop, "wrong", "key_required"),
            (stranger, "reads", "blocked"),
        ):
            page.goto(origin)
            assert page.evaluate(SEARCH, [live.url, key, list(picture(1))]) == expected


def test_the_page_and_the_api_docs_work_behind_a_prefix(visitor, serve):
    live = serve(root_path="/tools/lens")
    live.client.index({"id": f"{seed}", "image": picture(seed)} for seed in range(3))

    def without_prefix(method, path, body):
        if not path.startswith("/tools/lens/"):
            return httpx.Response(404)
        return live.http.request(method, path.removeprefix("/tools/lens"), content=body)

    with site(without_prefix) as proxy:
        visitor.open(f"{proxy}/tools/lens", "catalogue")
        expect(visitor.page.locator("main img[src]")).to_have_count(3)
        visitor.page.goto(f"{proxy}/tools/lens/docs/")
        visitor.sees("/v1/embeddings")
        assert visitor.page.url == f"{proxy}/tools/lens/docs"
        visitor.requests[:] = [request for request in visitor.requests if request.url.startswith("http")]
