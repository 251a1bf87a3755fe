"""One server for each store, with a collection for each test."""

import itertools
from types import SimpleNamespace

import pytest

from harness.shop import Host
from tests.support import picture

COLLECTION_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    settings = {"allow_private_urls": True, "allowed_paths": [tmp_path_factory.getbasetemp()]}
    with live_server(tmp_path_factory.mktemp("sync") / "data", **settings) as live:
        yield live


@pytest.fixture
def client(server):
    with server.client.using(f"test-{next(COLLECTION_NUMBERS)}") as client:
        yield client


@pytest.fixture(scope="module")
def host():
    with Host() as host:
        host.files = {f"{number}.png": picture(number, (16, 16)) for number in range(80)}
        yield host


@pytest.fixture(params=["client", "job"])
def sync(request, client):
    """Syncs a path through one of the two interfaces, and returns the counts."""

    def sync_path(path, **options):
        if request.param == "client":
            return client.index(path, **options)
        job = client.wait(client.index_on_server(**{"folder" if path.is_dir() else "manifest": str(path)}, **options))
        return SimpleNamespace(**job.result | {"failed": job.failed})

    return sync_path
