import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from harness.processes import ROOT, environment, server_process
from likelens.cli import app
from tests.support import picture, run, run_json


@pytest.fixture
def photos(tmp_path):
    for seed in range(12):
        path = tmp_path / f"photos/kind-{seed % 3}/{seed}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(seed))
    return tmp_path / "photos"


def test_version_option_prints_the_newest_changelog_version():
    expected_version = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"likelens {expected_version}\n")


def test_commands_work_with_no_server(tmp_path, tiny_clip, photos):
    (photos / "bad.jpg").write_text("junk")
    data = ("--data", tmp_path / "data")
    done = run("index", photos, "--model", tiny_clip, "--label-from-folder", *data)
    assert (done.returncode, done.stdout) == (0, "12 indexed, 0 unchanged, 1 failed.\n")
    assert done.stderr.startswith("Failed: photos/bad.jpg: The content is not an image")
    [best] = run_json("search", photos / "kind-1/4.png", "-k", 1, *data)["results"]
    assert (best["id"], best["label"]) == ("photos/kind-1/4.png", "kind-1")


def test_commands_go_through_the_server_that_owns_the_folder(tmp_path, tiny_clip, photos):
    with server_process(
        tmp_path / "data", "--index", str(photos), "--label-from-folder", model=tiny_clip, api_key="key"
    ) as server:
        server.client.wait_until_idle()

        def command(*arguments):
            return run_json(*arguments, data=tmp_path / "data")

        assert command("index", photos)["unchanged"] == 12
        assert len(command("search", "--text", "red", "--filter", '{"label": "kind-0"}')["results"]) == 4
        assert command("eval", photos, "--label-from-folder")["retrieval"]["recall@1"] == 1
        assert command("update", "photos/kind-0/0.png", "--label", "\x1b[2Jodd", "--metadata", '{"a": 1}')[
            "metadata"
        ] == {"a": 1}
        assert "\\x1b[2Jodd" in run("items", data=tmp_path / "data").stdout
        assert command("get", "photos/kind-0/0.png", "--image", tmp_path / "thumb", "--size", 20)["has_image"]
        assert (tmp_path / "thumb").stat().st_size
        assert command("delete", "--filter", '{"a": 1}') == {"deleted": 1}
        assert command("collections")["collections"][0]["count"] == 11
        assert "API key" in run("collections", "--url", server.url).stderr
        assert run("drop", url=server.url, api_key="key").returncode == 1
        assert run_json("drop", "--yes", url=server.url, api_key="key") == {"deleted": 11}


def test_finetune_reports_on_queries_that_it_does_not_keep(live, tmp_path, photos):
    live.client.index(photos, label_from_folder=True)
    result = run_json("finetune", "--queries", photos, "--report", tmp_path / "report.html", "--url", live.url)
    assert "queries" in [table["name"] for table in result["report"]["tables"]]
    assert "<svg" in (tmp_path / "report.html").read_text()
    assert live.service.store.tables.catalog.names() == ["default"]
    for kind in ("report", "weights"):
        run_json(kind, result["space"], tmp_path / kind, "--url", live.url)
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("report.html", "report", "weights")} == {0o600}
    assert "image" in run("switch", result["space"], "--url", live.url).stdout.splitlines()[-1]
    assert run_json("rollback", "--url", live.url)["spaces"][0]["serves"] == ["image", "text"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["index", "no-such-folder"], "source_not_found"),
        (["search"], "invalid_request"),
        (["search", "--text", "x", "--filter", "{"], "invalid_json"),
        (["finetune", "--loss", "best"], "invalid_request"),
        (["items", "--collection", "a b"], "invalid_request"),
        (["export", "all.csv"], "unknown_format"),
        (["backup", "no-such-folder/all.backup"], "file_error"),
    ],
)
def test_a_mistake_gives_one_line_and_one_json_document(tmp_path, arguments, code):
    done = run(*arguments, "--json", "--data", tmp_path / "data")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, code)
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.both_stores
def test_only_commands_that_store_something_new_create_a_store(store, request, tmp_path):
    earlier = tmp_path / "earlier"
    earlier.write_text("good")
    place = ["--data", str(tmp_path / "mistyped")]
    if store == "postgres":
        place += ["--database-url", request.getfixturevalue("postgres").new_database()]

    def command(*arguments):
        return json.loads(CliRunner().invoke(app, [*map(str, arguments), *place, "--json"]).stdout)

    for arguments in (
        *(["backup", earlier], ["export", earlier], ["weights", "a", earlier], ["report", "a", earlier]),
        *(["collections"], ["items"], ["jobs"], ["spaces"], ["eval"], ["duplicates"], ["search", "--text", "red"]),
        *(["delete", "a"], ["drop", "--yes"], ["rollback"], ["finetune"], ["collections"]),
    ):
        assert command(*arguments)["error"]["code"] == "store_not_found"
    assert ([*tmp_path.iterdir()], earlier.read_text()) == ([earlier], "good")
    assert command("create", "--model", "none")["count"] == 0
    assert len(command("collections")["collections"]) == 1


def test_the_package_the_client_and_help_load_no_heavy_library():
    code = """
import contextlib, sys, likelens, likelens.cli
likelens.Client()
with contextlib.suppress(SystemExit):
    likelens.cli.app(["--help"])
sys.exit(sorted({"torch", "faiss", "openvino", "transformers", "fastapi", "numpy"} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
