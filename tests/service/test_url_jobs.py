import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from harness.processes import server_process
from likelens.errors import LikelensError
from tests.support import eventually, picture


@pytest.fixture
def site():
    """Serves /N as picture N. Pictures from 200 on wait until `opened` is set."""
    state = SimpleNamespace(requests=[], opened=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:].partition("?")[0]
            state.requests.append(name)
            if not name.isdigit():
                self.send_error(404)
                return
            if int(name) >= 200:
                state.opened.wait(60)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(picture(int(name)))

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        state.address = f"127.0.0.1:{server.server_port}"
        state.urls = [f"http://{state.address}/{number}" for number in range(400)]
        yield state
        state.opened.set()
        server.shutdown()


def test_loopback_urls_are_refused_by_default(live, site):
    assert live.client.index(site.urls[0]).failed[0].error.code == "private_address"
    assert live.client.wait(live.client.index_on_server(urls=site.urls[:1])).failed[0].error.code == "private_address"
    assert site.requests == []


@pytest.mark.both_stores
def test_a_cancelled_job_stops_and_keeps_what_it_stored(serve, site):
    client = serve(allow_private_urls=True).client
    job = client.index_on_server(urls=site.urls)
    eventually(lambda: client.job(job.id).done >= 128)
    with pytest.raises(LikelensError, match="cancelled"):
        client.wait(client.cancel(job.id))
    site.opened.set()
    client.wait(client.index_on_server(urls=[]))  # jobs of a kind run in turn, so the first has now ended
    assert 128 <= client.info().count <= 256


def test_a_job_resumes_after_a_kill_and_logs_no_secret(tmp_path, tiny_clip, site):
    settings = {
        "model": tiny_clip,
        "precision": "float",
        "allow_private_urls": True,
        "api_key": "key-hush",
        "log_level": "debug",
    }
    urls = [f"http://user:pass-hush@{site.address}/missing?token=token-hush", *site.urls[:300]]
    with server_process(tmp_path / "data", **settings) as server:
        job = server.client.index_on_server(urls=urls)
        eventually(lambda: server.client.job(job.id).done >= 128)
        server.kill()
    site.opened.set()
    with server_process(tmp_path / "data", **settings) as server:
        job = server.client.wait(server.client.job(job.id))
        assert server.client.info().count == 300
    assert (job.done, job.total, job.result["failed"]) == (301, 301, 1)
    assert [(each.position, each.error.code) for each in job.failed] == [(0, "fetch_failed")]
    assert site.requests.count("5") == 1
    assert "hush" not in server.log.read_text() + job.model_dump_json()
