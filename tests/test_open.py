"""`likelens.open`, which needs no running server."""

import subprocess
import sys

import psutil
import pytest

import likelens
from harness.processes import MODELS, environment
from likelens.common.data_folder import DataFolder
from likelens.errors import InvalidInput
from tests.support import eventually, ids, picture, run_json

STATE = """
import gc, logging, os, resource, signal, sys, threading, warnings
import numpy, psutil, threadpoolctl, likelens

def state():
    return (
        threadpoolctl.threadpool_info(),
        [signal.getsignal(number) for number in signal.Signals],
        (logging.root.level, logging.root.handlers[:], logging.getLogger("likelens").level),
        (resource.getrlimit(resource.RLIMIT_NOFILE), gc.get_threshold(), gc.get_freeze_count(), dict(os.environ)),
        (threading.active_count(), psutil.Process().children()),
        {"faiss", "openvino", "torch", "fastapi"} & sys.modules.keys(),
    )

before = state()
with likelens.open("data") as lens:
    assert lens.index("a.png").indexed == 1
    assert lens.search("a.png").results[0].score > 0.99
    assert state()[:4] == before[:4]
assert state() == before, (state(), before)
"""


def test_it_leaves_the_caller_s_process_as_it_found_it(tmp_path, tiny_clip):
    (tmp_path / "a.png").write_bytes(picture(1))
    env = environment(model=tiny_clip, url="http://127.0.0.1:0", host="0.0.0.0", database_url="postgresql://unused")
    done = subprocess.run([sys.executable, "-c", STATE], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.both_stores
def test_what_was_stored_is_there_at_the_next_opening(tmp_path, store, request):
    settings = {"model": "none", "models": MODELS}
    if store == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").new_database()
    with likelens.open(tmp_path / "data", "shop", **settings) as lens:
        lens.index([{"id": "a", "vector": [1, 0]}, {"id": "b", "vector": [0, 1]}])
    with likelens.open(tmp_path / "data", **settings) as lens, lens.using("shop") as shop:
        assert ids(shop.search([0.1, 1])) == ["b", "a"]
    assert (tmp_path / "data/likelens.db").exists() == (store == "embedded")


def test_commands_and_other_openings_share_the_server_until_the_last_closes(tmp_path):
    first, second = (likelens.open(tmp_path / "data", model="none") for _ in range(2))
    first.index({"id": "a", "vector": [1, 0]})
    first.close()
    first.close()
    assert second.info().count == len(run_json("items", data=tmp_path / "data")["items"]) == 1
    second.close()
    assert DataFolder(tmp_path / "data").server() is None


def test_it_goes_through_the_server_that_owns_the_folder_and_leaves_it_running(serve, tmp_path):
    live = serve(model="none", api_key="hush")
    with likelens.open(tmp_path / "data") as lens:
        lens.index({"id": "a", "vector": [1, 0]})
    assert live.client.get("a").id == "a"


def test_the_server_ends_with_a_program_that_is_killed(tmp_path):
    code = "import likelens; likelens.open('data', model='none').index([[1, 0]]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", code], cwd=tmp_path, env=environment(), **pipes) as program:
        program.stdout.readline()
        assert DataFolder(tmp_path / "data").server()
        program.kill()
    eventually(lambda: DataFolder(tmp_path / "data").server() is None)


def test_a_misspelt_setting_is_named_and_creates_nothing(tmp_path):
    with pytest.raises(InvalidInput, match="modle"):
        likelens.open(tmp_path / "data", modle="none")
    assert not (tmp_path / "data").exists()


FORKING = """
import asyncio, os, signal, sys, likelens

lens = likelens.open("data", model="none")
lens.index({"id": f"{number}", "vector": [1, number]} for number in range(4))
async_lens = likelens.AsyncClient(lens)
asyncio.run(async_lens.info())
workers = []
for number in range(4):
    if pid := os.fork():
        workers.append(pid)
        continue
    signal.alarm(30)
    assert {lens.get(f"{number}").id for _ in range(50)} == {f"{number}"}
    assert asyncio.run(async_lens.get(f"{number}")).id == f"{number}"
    if number == 0:
        lens.close()
    if number == 1:
        with likelens.open("data") as reopened:
            assert reopened.info().count == 4
    sys.exit()
assert [os.waitpid(pid, 0)[1] for pid in workers] == [0] * 4
assert lens.info().count == 4
"""


def test_forked_workers_get_their_own_replies_and_leave_the_server_running(tmp_path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING]  # of a fork with threads
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    assert DataFolder(tmp_path / "data").server() is None
