"""A PostgreSQL that is there and does not answer, and one behind a pooler."""

import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from harness.processes import server_process
from tests.support import error_of, eventually, run

ITEM = {"id": "a", "vector": [1, 2]}


def test_a_paused_database_gives_503_and_does_not_keep_the_server_from_ending(postgres, tmp_path):
    with (
        server_process(tmp_path / "data", "--database-url", postgres.new_database(), model="none") as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http,
        ThreadPoolExecutor(20) as pool,
    ):
        server.client.index(ITEM)
        with postgres.paused():
            asked = [pool.submit(http.get, "/health")]
            asked += [pool.submit(http.post, "/index", json={"items": [ITEM]}) for _ in range(19)]
            assert {error_of(each.result()) for each in asked} == {(503, "database_away")}
        eventually(lambda: http.get("/health").is_success)
        assert server.client.index(ITEM).unchanged == 1
        with postgres.paused():
            server.process.terminate()
            assert server.process.wait(120) == 0


@contextmanager
def pooled(postgres, mode):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("no pgbouncer")
    url = postgres.new_database()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"likelens" "{postgres.password}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\n"
        )
        with subprocess.Popen([program, "-q", "ini"], cwd=folder, **postgres.user) as pooler:

            def listens():
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    return True

            try:
                eventually(listens)
                yield url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                pooler.kill()


def test_a_pooler_in_transaction_mode_is_refused_at_the_start(postgres, tmp_path):
    with pooled(postgres, "transaction") as url:
        done = run("create", "--model", "none", database_url=url, data=tmp_path)
    assert (done.returncode, "transaction mode" in done.stderr) == (1, True)


def test_a_pooler_in_session_mode_works(postgres, serve):
    with pooled(postgres, "session") as url:
        assert serve(model="none", database_url=url).client.index(ITEM).indexed == 1
