"""The manual must work as written, and leave out no route, command, setting or client method."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import typer

from harness import client_reference
from harness.processes import MODELS, ROOT, environment, server_process
from harness.tiny_clip import save_tiny_clip
from likelens import Client
from likelens.cli import app
from likelens.settings import Settings
from tests.support import eventually, picture

MANUAL = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
PAGES = ["README.md", "CHANGELOG.md", *MANUAL]
COMMANDS = typer.main.get_command(app).commands
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN = {
    "README.md",
    "docs/reference/client.md",
    "docs/reference/fine-tuning.md",
    "docs/reference/openai.md",
    "docs/reference/search.md",
    "docs/guides/notebook.md",  # in test_packaging.py
    "docs/guides/storefront.md",  # in browser/test_keys.py
    *(f"docs/guides/{name}.md" for name in ("first-steps", "shop-catalogue", "photo-folder", "accuracy")),
    *(f"docs/guides/{name}.md" for name in ("recognise", "change-model", "production", "parts", "troubleshooting")),
}


def page(name):
    return (ROOT / name).read_text()


def examples(name, languages=("sh", "python")):
    """Without those that a comment marks as not run."""
    return [(kind, code) for not_run, kind, code in BLOCK.findall(page(name)) if kind in languages and not not_run]


def anchors(name):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page(name)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Shell:
    """Runs examples in a folder that has the photos they name."""

    def __init__(self, folder, model):
        self.folder = folder
        self.env = environment(data=folder / "data", model=model, port=0)
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"
        self.replacements = {"curl ": "curl --fail-with-body --silent ", ":8000": ":0"}
        for kind, label in enumerate(("apple", "pear", "plum", "fig")):
            for number in range(1, 11):
                path = folder / ("photos" if number < 9 else "queries") / label / f"{(number - 1) % 8 + 1}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(picture(100 * kind + number, format="JPEG"))

    def use_server(self, url):
        self.replacements[":8000"] = f":{httpx.URL(url).port}"

    def run(self, language, code):
        for old, new in self.replacements.items():
            code = code.replace(old, new)
        done = subprocess.run(
            [*(["bash", "-e"] if language == "sh" else [sys.executable]), "-c", code],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def follow(self, name):
        """What each example of the page prints."""
        assert name in RUN
        return [self.run(*example) for example in examples(name)]


@pytest.fixture
def shell(tmp_path, tiny_clip):
    return Shell(tmp_path, tiny_clip)


@pytest.fixture
def client(shell, tmp_path, tiny_clip):
    """A server owns the shell's data folder, so that each command need not load the model."""
    with server_process(tmp_path / "data", model=tiny_clip) as server:
        shell.use_server(server.url)
        yield server.client


def test_the_first_steps_work_without_a_server(shell):
    indexed, found = shell.follow("docs/guides/first-steps.md")
    assert "32 indexed" in indexed
    assert found.count("score") == 4


def test_the_shop_guide_works(shell, client, tmp_path):
    guide = "docs/guides/shop-catalogue.md"
    [(_, rows)] = examples(guide, ["csv"])
    (tmp_path / "shop").mkdir()
    (feed := tmp_path / "shop/products.csv").write_text(rows)
    loaded, found, planned, repriced, corrected = shell.follow(guide)
    assert "0 to add, 0 to update, 0 to prune, 4 unchanged" in planned
    assert "4 indexed" in loaded
    assert "conference/1.jpg" in found.splitlines()[1]
    assert re.search(r"^brand +2 +Orchard", found, re.MULTILINE)
    assert "2 updated" in repriced
    assert "1 skipped" in corrected

    feed.write_text("".join(rows.replace("0.40", "0.45").splitlines(keepends=True)[:-1]))
    [(_, cron)] = examples(guide, ["text"])
    shell.run("sh", cron[cron.index("likelens index") :].replace("/srv/", ""))
    report = json.loads((tmp_path / "shop/sync.json").read_text())
    assert (report["updated"], report["pruned"], report["failed"]) == (2, 1, [])
    with client.using("shop") as shop:
        assert {item.label: item.metadata["price"] for item in shop.items()} == {
            "gala": [0.45, 2.1],
            "conference": 0.55,
        }


def test_the_photo_folder_guide_works(shell, client, tmp_path):
    (tmp_path / "photos/plum/again.jpg").write_bytes((tmp_path / "photos/plum/1.jpg").read_bytes())
    indexed, found, *_, synced = shell.follow("docs/guides/photo-folder.md")
    assert "33 indexed" in indexed
    assert "identical" in found
    assert len(list(tmp_path.glob("extras/photos/plum/*.jpg"))) == 1
    assert "1 pruned" in synced
    assert client.info().count == len(list(tmp_path.glob("photos/*/*"))) == 32


def test_the_accuracy_guide_works(shell, client, tmp_path):
    measured, _, switched, _ = shell.follow("docs/guides/accuracy.md")
    assert "recall@1" in measured
    assert re.search(r"^tuned-1 .* image$", switched, re.MULTILINE)
    assert (tmp_path / "report.html").exists()
    assert "tuned-2" in [space.name for space in client.spaces()]


def test_the_recognition_guide_works(shell, client, tmp_path):
    named, fitted, adapted, recognised, reviewed, verified = shell.follow("docs/guides/recognise.md")
    assert "confidence" in named
    assert "Fitted for 20% false matches" in fitted
    assert "adapted to 32 photos" in adapted
    assert recognised.strip() in ("apple", "pear", "plum", "fig", "none of these")
    assert "Retrieval quality" in reviewed
    assert (client.feedback_page().total, len(list(tmp_path.glob("doubtful/*")))) == (2, 1)
    assert "he same" in verified


def test_the_guide_to_parts_works(shell, client):
    found, boxes, with_regions = shell.follow("docs/guides/parts.md")
    assert re.search(r"^In [\d.,]+$", found, re.MULTILINE)
    assert re.match(r"\(.*\) (apple|pear|plum|fig)$", boxes, re.MULTILINE)
    assert (with_regions.count("box"), client.info().regions) == (2, True)


def test_the_guide_to_changing_the_model_works(shell, client):
    other = MODELS / "stand-ins" / "dinov2-small"  # a space takes its folder's name
    if not (other / "tokenizer.json").exists():
        save_tiny_clip(other, seed=1)
    shell.replacements["--model dinov2-small"] = f"--model {shlex.quote(str(other))}"
    switched, *_ = shell.follow("docs/guides/change-model.md")
    assert re.search(r"^dinov2-small .* image", switched, re.MULTILINE)
    assert [space.name for space in client.spaces()] == ["tiny-clip", "tuned-1"]
    with client.using("other") as second:
        assert second.search(picture(1)).space == "tuned-1"


def test_the_production_guide_works(shell, tmp_path, tiny_clip):
    shell.env |= {"LIKELENS_API_KEY": "writes", "LIKELENS_READ_ONLY_KEY": "reads"}
    with server_process(tmp_path / "data", model=tiny_clip, api_key="writes", read_only_key="reads") as server:
        shell.use_server(server.url)
        server.client.index(tmp_path / "photos")
        monitored, restored = shell.follow("docs/guides/production.md")
    assert "likelens_items" in monitored
    assert "Restored 32 items" in restored


def test_troubleshooting_examples_print_their_error_codes(shell, client):
    command_output, client_output = shell.follow("docs/guides/troubleshooting.md")
    assert json.loads(command_output)["error"]["code"] == "collection_not_found"
    assert client_output.splitlines() == ["b not_an_image", "wrong_dimension"]


def test_troubleshooting_lists_only_error_codes_in_the_source():
    source = "".join(path.read_text() for path in ROOT.glob("app/**/*.py"))
    first_cells = re.findall(r"^\|([^|]+)", page("docs/guides/troubleshooting.md"), re.MULTILINE)
    codes = re.findall(r"`(\w+)`", "".join(first_cells))
    assert codes
    assert [code for code in codes if f'"{code}"' not in source] == []


def test_the_examples_of_the_reference_work(shell, client):
    assert "item_not_found" in shell.follow("docs/reference/client.md")[0]
    assert all("photos/" in printed for printed in shell.follow("docs/reference/search.md")[:2])
    assert len(shell.follow("docs/reference/fine-tuning.md")) == 1
    shell.replacements['"siglip2"'] = '"tiny-clip"'
    assert shell.follow("docs/reference/openai.md")[0].startswith("cosine")


def test_the_examples_of_the_readme_and_the_client_page_work(shell, tmp_path):
    (_, set_up), *rest = examples("README.md")
    serve, test = (line.partition("#")[0].split() for line in set_up.splitlines())
    assert test == ["make", "test"]

    def has_indexed():
        assert server.poll() is None
        return httpx.get(f"{url}/jobs", trust_env=False).json()["jobs"][-1]["state"] == "done"

    command = [word.replace("=photos", f"={tmp_path}/photos") for word in serve]
    command.append("ARGS=")  # those of `make test` would otherwise reach the server
    with subprocess.Popen(
        command, cwd=ROOT, env=shell.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            url = next(found[1] for line in server.stdout if (found := re.match(r"likelens is at (\S+)", line)))
            shell.use_server(url)
            eventually(has_indexed, seconds=600)
            for example in rest + examples("docs/reference/client.md"):
                assert "photos/" in shell.run(*example)
        finally:
            server.terminate()


def test_no_page_s_examples_are_left_untested():
    for_users = ["README.md", *(name for name in MANUAL if name.count("/") > 1)]
    assert {name for name in for_users if examples(name)} == RUN


def test_every_command_that_a_page_shows_exists_with_its_options():
    uses = [
        (name, command, re.findall(r"(?<= )--?[a-z][\w-]*", rest))
        for name in PAGES
        for command, rest in re.findall(r"(?:^|`)likelens ([a-z]+)([^`#\n]*)", _code_in(name), re.MULTILINE)
    ]
    assert uses
    for name, command, options in uses:
        assert command in COMMANDS, f"{name}: likelens {command}"
        known = {"--help", *(option for each in COMMANDS[command].params for option in each.opts + each.secondary_opts)}
        assert set(options) <= known, f"{name}: likelens {command} {options}"


def _code_in(name):
    blocks = [code for _, kind, code in BLOCK.findall(page(name)) if kind == "sh"]
    return "\n".join(blocks + re.findall(r"`[^`]+`", BLOCK.sub("", page(name))))


def test_every_route_is_documented(live):
    paths = live.http.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert set(re.findall(r"`((?:GET|POST|PUT|PATCH|DELETE) /\S*)`", page("docs/reference/http.md"))) == routes


def test_every_command_and_option_is_documented():
    text = page("docs/reference/command-line.md")
    common, _, table = text.partition("| Command |")
    rows = dict(re.findall(r"^\| `(\w+)(.*)", table, re.MULTILINE))
    assert rows.keys() == COMMANDS.keys()
    for name, command in COMMANDS.items():
        options = [each.opts[0] for each in command.params if each.opts[0].startswith("-")]
        assert [option for option in options if not re.search(f"{option}(?![\\w-])", rows[name] + common)] == [], name


def test_every_setting_is_documented():
    assert set(re.findall(r"^\| `LIKELENS_(\w+)`", page("docs/reference/settings.md"), re.MULTILINE)) == {
        name.upper() for name in Settings.model_fields
    }


def test_every_client_method_is_documented():
    text = page("docs/reference/client.md")
    assert [name for name in dir(Client) if not name.startswith("_") and f"`{name}`" not in text] == []


def test_generated_client_signatures_are_current():
    expected_text = client_reference.render_page()
    assert client_reference.PAGE_PATH.read_text() == expected_text, "Run `python -m harness.client_reference`."


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_a_file_and_a_heading(name):
    for target, anchor in re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", page(name)):
        path = (ROOT / name).parent / target if target else ROOT / name
        assert path.exists(), f"{name} links to {target}"
        assert not anchor or anchor in anchors(path), f"{name} links to {target}#{anchor}"


def test_the_readme_lists_every_page():
    assert [name for name in MANUAL if f"({name})" not in page("README.md")] == []
