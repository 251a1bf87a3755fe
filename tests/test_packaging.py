"""An install, used from outside the checkout, with nothing compiled yet and with every outgoing call watched."""

import itertools
import json
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from harness.processes import ROOT, environment
from likelens import __version__
from tests.support import picture
from tests.test_docs import Shell, examples

# Python runs this at the start of every process, children included.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect", "urllib.Request") and "127.0.0.1" not in str(arguments):
        with open(os.environ["CALLS"], "a") as calls:
            print(event, arguments, file=calls)
        raise OSError("this test allows no outgoing call")

sys.addaudithook(watch)
"""
# As a notebook runs its cells: with shared names, and with `await` allowed outside a function.
NOTEBOOK = """
import ast, asyncio, likelens, os, sys
assert likelens.__file__.startswith(os.environ["PYTHONPATH"])
for cell in sys.argv[1:]:
    if awaited := eval(compile(cell, "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
        asyncio.run(awaited)
"""


def checked(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    checked(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(tmp_path):
    """Of a new repository, so that it has the changes that are not committed yet."""
    shutil.copytree(ROOT / "app", tmp_path / "clone/app")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "clone")
    git = ["git", "-C", tmp_path / "clone", "-c", "user.name=tests", "-c", "user.email=tests@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "--message", "All"]):
        checked(*git, *step)
    return f"git+{(tmp_path / 'clone').as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_install_runs_the_notebook_guide(source, request, tmp_path, tiny_clip):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    checked(
        sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", request.getfixturevalue(source)
    )
    (tmp_path / "site/sitecustomize.py").write_text(WATCHER)
    shell = Shell(tmp_path, tiny_clip)
    env = shell.env | {"PYTHONPATH": str(tmp_path / "site"), "CALLS": str(tmp_path / "calls")}
    cells = [code for _, code in examples("docs/guides/notebook.md")]
    nearest, *rest = checked(sys.executable, "-c", NOTEBOOK, *cells, cwd=tmp_path, env=env).splitlines()
    assert nearest.startswith("(32, 48) ['photos/apple/1.jpg', ")
    assert rest == ["8 on sale", "8 searched"]
    assert not (tmp_path / "calls").exists()


def test_the_wheel_indexes_calibrates_and_searches_without_phoning_home(wheel, tmp_path, tiny_clip):
    site, home, photos = (tmp_path / name for name in ("site", "home", "photos"))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    tracked = {
        path.relative_to(ROOT / "app") for path in (ROOT / "app").rglob("*.*") if "__pycache__" not in path.parts
    }
    assert all((site / path).exists() for path in tracked)
    (site / "sitecustomize.py").write_text(WATCHER)
    for folder in (home, photos):
        folder.mkdir()
    for seed in range(256):
        (photos / f"{seed}.png").write_bytes(picture(seed))
    switches = ("CI", "XDG_", "LIKELENS_", "OPENVINO_", "HF_HUB_DISABLE_TELEMETRY", "GITHUB_")
    env = {name: value for name, value in environment().items() if not name.startswith(switches)}
    env |= {"HOME": str(home), "PYTHONPATH": str(site), "CALLS": str(tmp_path / "calls")}

    def command(*arguments):
        start = f"import likelens.cli; assert likelens.__file__.startswith({str(site)!r}); likelens.cli.main()"
        done = subprocess.run(
            [sys.executable, "-c", start, *arguments, "--json"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    assert command("index", "photos", "--model", tiny_clip)["indexed"] == 256
    assert [(job["kind"], job["state"]) for job in command("jobs")["jobs"]] == [("optimise", "done")]
    assert command("search", "photos/7.png")["results"][0]["id"] == "photos/7.png"
    assert not (tmp_path / "calls").exists()
    assert [path for path in home.rglob("*") if path.is_file() and "likelens" not in path.relative_to(home).parts] == []


def test_wheel_and_server_report_the_package_version(wheel, serve):
    assert wheel.name.startswith(f"likelens-{__version__}-")
    assert serve(model="none").client.health().version == __version__


def test_the_lowest_version_allowed_of_each_library_is_the_one_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra not in ("dev", "bench")]
    for requirement in map(Requirement, itertools.chain(project["dependencies"], *extras)):
        [lowest] = [each.version for each in requirement.specifier if each.operator == ">="]
        assert (requirement.name, version(requirement.name).partition("+")[0]) == (requirement.name, lowest)
