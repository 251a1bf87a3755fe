import platform

import pytest

from harness.processes import server_process
from likelens.common import children
from likelens.encoding import runners, torch_runner
from likelens.service.background import housekeeping
from tests.support import eventually, picture, torch_children


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_it_runs_with_the_processor_limited_to_avx2(tmp_path, tiny_clip, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    with server_process(tmp_path / "data", model=tiny_clip) as server:
        server.client.index({"id": f"{seed}", "image": picture(seed)} for seed in range(4))
        assert server.client.info().precision == "float32"
        assert server.client.search(picture(2)).results[0].id == "2"


def test_torch_keeps_to_the_cores_that_the_server_may_use(monkeypatch):
    monkeypatch.setattr(children, "available_cores", lambda: 1)
    for name in children.THREAD_COUNTS:
        monkeypatch.delenv(name, raising=False)
    with children.Child() as child:
        assert child.call("torch:get_num_threads") == 1


def test_a_model_that_no_collection_uses_is_freed_and_comes_back(serve, monkeypatch):
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.05)
    for module in (runners, torch_runner):
        monkeypatch.setattr(module, "IDLE_SECONDS", 0.5)
    client = serve(runtime="torch").client
    for _ in range(2):
        client.index({"id": "a", "image": picture(1)})
        client.wait_until_idle()
        assert client.search_text("red").results[0].id == "a"
        [child] = torch_children()
        client.drop()
        eventually(lambda child=child: not child.is_running())
