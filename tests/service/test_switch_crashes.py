"""The process dies at each step of a switch and a rollback, while writes and searches go on."""

import contextlib
import subprocess
import sys
import threading

import pytest

from harness.processes import environment
from likelens import Client, LikelensError
from tests.service.test_spaces import head_for, serving
from tests.support import clustered

pytestmark = pytest.mark.embedded_only
DYING_SERVER = """
import os, pkgutil, signal, sys
from likelens.cli import app

owner, name, when, turn = sys.argv[1:]
owner, calls = pkgutil.resolve_name("likelens.store.tables:" + owner), []
step = getattr(owner, name)

def dying(*arguments):
    calls.append(1)
    result = step(*arguments) if when == "after" or len(calls) < int(turn) else None
    if len(calls) == int(turn):
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, dying)
app(["serve", "--port", "0"])
"""
STEPS = {
    "registered": ("Catalog add_space after 1", "vectors"),
    "half filled": ("VectorTable put after 1", "tuned-1"),
    "before the flip": ("Catalog flip before 1", "tuned-1"),
    "after the flip": ("Catalog flip after 1", "tuned-1"),
    "before the rollback": ("Catalog flip before 2", "tuned-1"),
    "after the rollback": ("Catalog flip after 2", "vectors"),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_kill_at_any_step_loses_nothing(live_server, tmp_path, step):
    vectors, written = clustered(20_000)[0], []
    items = [{"id": f"{number}", "vector": vector, "space": "vectors"} for number, vector in enumerate(vectors)]
    with live_server(tmp_path, model="none") as live:
        written += live.client.index(items[:2500]).ids
    command = [sys.executable, "-c", DYING_SERVER, *STEPS[step][0].split()]
    with subprocess.Popen(
        command, env=environment(data=tmp_path), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            with Client(process.stdout.readline().split()[3]) as client:

                def load():
                    with contextlib.suppress(LikelensError):
                        for item in items[2500:]:
                            written.extend(client.index(item).ids)
                            client.search_query([{"id": item["id"]}])

                loader = threading.Thread(target=load)
                loader.start()
                with contextlib.suppress(LikelensError):
                    client.add_space(head_for("vectors of 16", 16))
                    client.wait(client.switch("tuned-1"))
                    client.rollback()
                assert process.wait(60) == -9
                loader.join()
        finally:
            process.kill()

    with live_server(tmp_path) as live:
        client = live.client
        client.wait_until_idle()
        if step != "half filled":  # there, the kill may come before the switch was asked for
            assert serving(client)["image"] == STEPS[step][1]
        stored = {item.id for item in client.items()}
        assert stored >= set(written)
        client.wait(client.switch("tuned-1"))
        assert [space.count for space in client.spaces()] == [len(stored)] * 2
        assert len(client.search_query([{"id": "0"}], 10_000).results) == len(stored) - 1
