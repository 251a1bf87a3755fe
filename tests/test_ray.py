"""Bulk embedding on Ray. Ray listens on every interface, so its cluster gets namespaces of its own."""

import json
import shutil
import subprocess
import sys

import pytest

from harness.processes import ROOT, environment
from harness.s3_server import WEED
from tests.support import picture

# When the first process of a PID namespace ends, so does every other, which leaves no Ray process behind.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
NO_RAY = "Ray is not installed: pip install '.[ray]'"


def test_a_two_node_cluster(tmp_path, tiny_clip):
    pytest.importorskip("ray", reason=NO_RAY)
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace for Ray")
    if not WEED:
        pytest.skip("no SeaweedFS: see docs/contributing.md, and put `weed` on the PATH")
    command = [sys.executable, "-m", "pytest", "tests/ray_scenarios.py", "--basetemp", tmp_path / "inner"]
    done = subprocess.run(
        [*UNSHARE, *command, "-x", "-p", "no:cacheprovider"],
        cwd=ROOT,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_actors_cover_the_cpus_or_else_the_gpus():
    pytest.importorskip("ray", reason=NO_RAY)
    from likelens.cluster.actors import places

    def node(name, alive=True, **resources):
        return {"NodeID": name, "Alive": alive, "Resources": resources}

    nodes = [node("head"), node("small", CPU=1.0), node("large", CPU=10.0), node("gone", False, CPU=8.0, GPU=1.0)]
    assert places(nodes) == [("small", 1, 0), ("large", 3, 0), ("large", 3, 0), ("large", 4, 0)]
    assert places([*nodes, node("cards", CPU=12.0, GPU=2.0)]) == [("cards", 6, 1)] * 2


def test_without_ray_the_error_says_how_to_get_it(live, tmp_path):
    (tmp_path / "1.png").write_bytes(picture(1))
    start = "import sys; sys.modules['ray'] = None; import likelens.cli; likelens.cli.main()"
    arguments = ["index", tmp_path / "1.png", "--ray", "auto", "--url", live.url, "--json"]
    done = subprocess.run([sys.executable, "-c", start, *arguments], env=environment(), capture_output=True)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["code"]) == (1, "ray_not_installed")
    assert "pip install '.[ray]'" in error["message"]
