import contextlib
import functools
import os
import shutil
import threading
from pathlib import Path

import httpx
import pytest
from filelock import FileLock
from hypothesis import settings

from harness.postgres_server import PostgresServer, installation
from harness.processes import DATA, MODELS
from harness.s3_server import BUCKET, WEED, s3_server
from harness.tiny_clip import save_tiny_clip
from likelens import Client
from likelens.encoding import text_tower
from likelens.server.running import running
from likelens.service.background.precision import calibration
from likelens.service.embedding import builds
from likelens.settings import Settings
from tests.support import Bucket, Live, eventually

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
STRICT = bool(os.environ.get("LIKELENS_TEST_STRICT"))
POSTGRES = installation()
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, where torch's threads would mostly wait for each other


@pytest.fixture(scope="session", autouse=True)
def without_the_user_s_settings():
    """No test may touch the user's own data or buckets."""
    for variable in [name for name in os.environ if name.startswith(("LIKELENS_", "AWS_"))]:
        del os.environ[variable]
    nowhere = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull)
    os.environ.update(nowhere, AWS_EC2_METADATA_DISABLED="true")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="give every test's server a PostgreSQL database")
    parser.addoption("--gpu", action="store_true", help="also run the tests that need a CUDA GPU")


def pytest_generate_tests(metafunc):
    has_marker = metafunc.definition.get_closest_marker
    if "store" in metafunc.fixturenames and not has_marker("embedded_only"):
        if metafunc.config.getoption("postgres"):
            metafunc.parametrize("store", ["postgres"], indirect=True)
        elif has_marker("both_stores"):
            metafunc.parametrize("store", ["embedded", "postgres"], indirect=True)


def pytest_collection_modifyitems(config, items):
    """A single case of a test can be marked too, such as an index type that PostgreSQL lacks."""
    on_postgres = [
        item for item in items if hasattr(item, "callspec") and item.callspec.params.get("store") == "postgres"
    ]
    for item in on_postgres:
        if item.get_closest_marker("embedded_only"):
            items.remove(item)
    if not config.getoption("gpu"):
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if STRICT and report.skipped:
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def data():
    """The folder of public test images."""
    if not DATA.is_dir():
        pytest.skip(f"no test images in {DATA}: set LIKELENS_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def tiny_clip():
    folder = MODELS / "tiny-clip"
    with FileLock(MODELS / "tiny-clip.lock"):  # tests run in several processes
        return str(folder if (folder / "tokenizer.json").exists() else save_tiny_clip(folder))


@pytest.fixture(scope="session")
def postgres():
    if not POSTGRES:
        pytest.skip("no PostgreSQL with pgvector: see docs/contributing.md, and set LIKELENS_TEST_POSTGRES")
    memory = Path("/dev/shm")  # each database is hundreds of files, which a disk is slow to delete
    has_room = memory.is_dir() and shutil.disk_usage(memory).free > 4 * 2**30
    with PostgresServer(POSTGRES, "fsync = off", within=memory if has_room else None) as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    if not WEED:
        pytest.skip("no SeaweedFS: see docs/contributing.md, and put `weed` on the PATH")
    with s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    """An empty one, to which the AWS_ variables lead."""
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    for page in list(s3.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET)):
        if keys := [{"Key": each["Key"]} for each in page.get("Contents", ())]:
            s3.client.delete_objects(Bucket=BUCKET, Delete={"Objects": keys})
    return Bucket(s3.client, BUCKET)


@pytest.fixture(scope="session")
def store(request):
    return getattr(request, "param", "embedded")


@pytest.fixture(scope="session")
def live_server(request, tiny_clip, store):
    """A context manager that takes a data folder and settings. The model is the tiny CLIP, in float."""
    postgres = request.getfixturevalue("postgres") if store == "postgres" else None
    database_for = functools.cache(lambda folder: postgres.new_database())

    @contextlib.contextmanager
    def start(folder, **overrides):
        before = set(threading.enumerate())
        defaults = {"data": folder, "models": MODELS, "port": 0, "model": tiny_clip, "precision": "float"}
        if postgres:
            defaults["database_url"] = database_for(folder)
        with (
            running(Settings(**defaults | overrides), lasting=True) as server,
            Client(server.url, overrides.get("api_key"), retries=0) as client,
            httpx.Client(base_url=server.url, timeout=300, trust_env=False) as http,
        ):
            yield Live(server.url, client, http, server.service)
        ours = ("encode", "decode", "fetch", "job-", "housekeeping", "http")
        if not any(thread.name.startswith(ours) for thread in before):
            eventually(lambda: not [each for each in threading.enumerate() if each.name.startswith(ours)], seconds=10)

    return start


@pytest.fixture
def never_slower(monkeypatch):
    """A tiny model gains nothing from lower precision, so timing would decide by chance."""
    for module in (builds, calibration, text_tower):
        monkeypatch.setattr(module, "is_slower", lambda *_: False)


@pytest.fixture
def serve(live_server, tmp_path):
    """Starts servers that last until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda folder=tmp_path / "data", **overrides: stack.enter_context(live_server(folder, **overrides))


@pytest.fixture
def live(serve):
    return serve()
