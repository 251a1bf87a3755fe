"""What test_ray.py runs inside a network namespace that has only loopback."""

import fcntl
import io
import json
import os
import socket
import struct
import tempfile
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image
from safetensors.numpy import load_file

from harness.processes import MODELS
from likelens.common.s3 import S3Path
from likelens.encoding.models import resolve
from likelens.encoding.processor import stream_count
from likelens.images import decode
from likelens.recognition.head import Head
from likelens.schemas.prepared import InputRules
from likelens.service.background.precision import calibration, proving, spot_checks
from tests.builds import adopt, archive_of
from tests.support import picture, run, run_json

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="session", autouse=True)
def loopback():
    assert os.getpid() == 1, "run tests/test_ray.py, which makes the namespaces"
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture(scope="module", autouse=True)
def cluster(loopback, s3):
    os.environ.update(s3.environment)  # each node needs credentials of its own
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, as it holds sockets
        os.environ.update(
            RAY_USAGE_STATS_ENABLED="0",
            RAY_TMPDIR=folder,
            RAY_memory_monitor_refresh_ms="0",  # other programs' memory must not cost a worker
            RAY_worker_niceness="0",  # at Ray's own 15, workers starve on a busy machine
            LIKELENS_MODELS=str(MODELS),
        )
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
        started = Cluster(True, head_node_args=node | {"include_dashboard": False}, enable_token_auth=False)
        started.add_node(**node)
        started.wait_for_nodes()
        yield started
        started.shutdown()


class Arrivals:
    """Watches what the cluster sends to a server, and can do something before the first of it is stored."""

    def __init__(self, live, monkeypatch, first=lambda: None):
        self.images = []
        store, turn = live.service.ingest.index_prepared, threading.Lock()
        waiting = [first]

        def watched(name, request, key):
            with turn:
                if waiting:
                    waiting.pop()()
                self.images += request.images.values()
            return store(name, request, key)

        monkeypatch.setattr(live.service.ingest, "index_prepared", watched)


def actors():
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if "".join(each.info["cmdline"] or ()).startswith("ray::Worker")
    ]


def stored(live, name):
    """All that the store holds of each item, and each space's vectors, in the order of the ids."""
    tables = live.service.store.tables
    collection = tables.catalog.get(name)
    items = sorted(tables.items.page(collection, 0, 10_000), key=lambda item: item.id)
    assert [space.count for space in collection.spaces] == [len(items)] * len(collection.spaces)
    vectors = [tables.vectors.of(space, [item.key for item in items]) for space in collection.spaces]
    return (
        [(*item[1:], tables.items.image(item.content)) for item in items],
        np.array([np.concatenate([each[item.key] for each in vectors]) for item in items]),
    )


def assert_same(live, name, other):
    (items, vectors), (expected_items, expected_vectors) = stored(live, name), stored(live, other)
    assert items == expected_items
    np.testing.assert_allclose(vectors, expected_vectors, atol=0.01)  # bfloat16 rounds by the size of the batch


def photos(folder, count):
    for seed in range(count):
        (folder / f"{seed % 5}").mkdir(parents=True, exist_ok=True)
        (folder / f"{seed % 5}/{seed}.png").write_bytes(picture(seed))
    return folder


def test_killing_a_worker_leaves_what_a_plain_ingest_gives(cluster, live, tmp_path, monkeypatch):
    folder = photos(tmp_path / "photos", 300)
    exif = Image.Exif()
    exif[ExifTags.Base.DateTimeOriginal] = "2021:03:04 05:06:07"
    Image.open(io.BytesIO(picture(900, (900, 700)))).save(folder / "0/dated.jpg", exif=exif)
    (folder / "1/cut.png").write_bytes(picture(901)[:200])
    (folder / "4/twin.png").write_bytes(picture(4))
    (tmp_path / "alone.png").write_bytes(picture(902))
    command = partial(run_json, "index", "photos", "alone.png", "--label-from-folder", cwd=tmp_path, url=live.url)
    plain = command("--collection", "plain")
    embedded, killed = live.embedded, []

    def kill_the_workers():
        killed.extend(actors())
        for each in killed:
            each.kill()

    Arrivals(live, monkeypatch, first=kill_the_workers)
    assert command("--ray", cluster.address) == plain
    assert killed
    assert (plain["indexed"], [failure["id"] for failure in plain["failed"]]) == (303, ["photos/1/cut.png"])
    assert_same(live, "default", "plain")
    assert live.client.get("photos/0/dated.jpg").metadata == {"taken": "2021-03-04T05:06:07"}
    assert live.embedded == embedded


def test_a_second_run_embeds_only_what_is_new(cluster, live, tmp_path, monkeypatch):
    folder = photos(tmp_path / "photos", 40)
    live.client.index(folder)
    os.utime(folder / "0/0.png", (1, 1))
    (folder / "1/1.png").rename(folder / "1/moved.png")
    (folder / "2/2.png").write_bytes(picture(900))
    arrivals = Arrivals(live, monkeypatch)
    reply = run_json("index", folder, "--prune", "--ray", cluster.address, url=live.url)
    assert [reply[count] for count in ("indexed", "unchanged", "pruned")] == [2, 38, 1]
    assert [image.file_bytes for image in arrivals.images] == [len(picture(900))]


def test_workers_read_a_bucket_themselves(cluster, live, bucket, monkeypatch):
    bucket.put({f"photos/{seed % 2}/{seed}.png": picture(seed) for seed in range(40)} | {"photos/bad.png": b"junk"})
    with live.client.using("plain") as plain:
        expected = plain.index(bucket / "photos", label_from_folder=True)
    monkeypatch.delattr(S3Path, "read")  # in this process only
    assert live.client.index(bucket / "photos", label_from_folder=True, ray=cluster.address) == expected
    assert (expected.indexed, len(expected.failed)) == (40, 1)
    assert_same(live, "default", "plain")


def test_urls_pass_the_server_s_guard(cluster, serve, tmp_path, monkeypatch):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=photos(tmp_path / "site", 3))) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        urls = [f"http://127.0.0.1:{site.server_port}/{path}.png" for path in ("0/0", "1/1", "none")]
        refused = serve(tmp_path / "guarded").client.index(urls, ray=cluster.address)
        assert ([failure.error.code for failure in refused.failed], asked) == (["private_address"] * 3, [])

        live = serve(allow_private_urls=True)
        live.client.index(urls[0])
        arrivals = Arrivals(live, monkeypatch)
        reply = live.client.index(urls, ray=cluster.address)
        assert (reply.indexed, reply.unchanged, len(arrivals.images)) == (1, 1, 1)
        assert (reply.ids, reply.failed) == ((plain := live.client.index(urls)).ids, plain.failed)
        site.shutdown()


def test_builds_and_spaces_that_change_during_a_run_are_followed(cluster, serve, tiny_clip, tmp_path, monkeypatch):
    for module in (calibration, spot_checks):
        monkeypatch.setattr(module, "passes", lambda _: True)  # random weights need not survive int8
    monkeypatch.setattr(calibration, "is_slower", lambda *_: False)
    live = serve(precision="auto")
    client, catalog = live.client, live.service.store.tables.catalog
    client.index(picture(seed) for seed in range(1000, 1256))
    client.wait_until_idle()
    adopted = catalog.get("default").image_space.build
    assert adopted.startswith("int8")
    # Not /embed, which is always in float. How far int8 lies from that depends on the processor.
    space = catalog.get("default").image_space
    in_int8 = live.service.images.embed(space, decode(picture(0)).image, build=adopted).result()

    def withdraw_int8_and_add_a_space():
        catalog.set_precision(catalog.get("default").image_space, None, 10**6, 1)
        name = "vision_model.post_layernorm.bias"
        tower = {f"backbone.{name}": load_file(Path(tiny_clip) / "model.safetensors")[name] + 1}
        head = Head(np.eye(8, 48, dtype=np.float32), np.zeros(8, np.float32))
        live.service.spaces.add_trained("default", head.to_weights(resolve(tiny_clip).identity, tower))

    arrivals = Arrivals(live, monkeypatch, first=withdraw_int8_and_add_a_space)
    reply = client.index(({"id": f"{seed}", "image": picture(seed)} for seed in range(3)), ray=cluster.address)
    assert (reply.indexed, reply.failed) == (3, [])
    [refused], repeated = arrivals.images[0].outputs, arrivals.images[3].outputs
    assert (refused.build, refused.vector) == (adopted, pytest.approx(in_int8, abs=0.01))
    assert [output.build for output in repeated] == [client.info().precision] * 2
    client.wait(client.switch("tuned-1"))
    assert client.get("0", vector=True).vector == pytest.approx(client.embed(picture(0)).vectors[0], abs=0.01)


@pytest.fixture
def untimed_workers(cluster):
    """The stand-in for int8 is as fast as float, so on a busy machine a worker's timing would decide by chance."""
    import ray

    def disable_timing():
        from likelens.service.embedding import builds

        builds.is_slower = lambda *_: False

    ray.init(cluster.address, runtime_env={"worker_process_setup_hook": disable_timing})
    yield
    ray.shutdown()


@pytest.mark.usefixtures("untimed_workers")
@pytest.mark.parametrize("is_good", [True, False])
def test_a_worker_proves_a_build_before_it_uses_it(cluster, serve, tiny_clip, tmp_path, monkeypatch, is_good):
    live = serve(precision="auto")
    live.client.create()
    build = adopt(live, archive_of(tiny_clip, is_good))
    monkeypatch.setattr(proving, "PROOF_IMAGES", 10**6)  # the server leaves no proof for the workers to find
    arrivals = Arrivals(live, monkeypatch)
    for seeds in (range(3), range(100, 132)):
        assert not live.client.index(map(picture, seeds), ray=cluster.address).failed
    in_float = live.client.info().precision
    assert [image.outputs[0].build for image in arrivals.images] == [in_float] * 3 + [
        build if is_good else in_float
    ] * 32
    assert live.service.store.tables.catalog.get("default").image_space.build == build


def test_an_actor_runs_as_many_threads_as_it_has_cpus(cluster):
    import ray

    from likelens.cluster.actors import Actors

    ray.init(cluster.address)
    with closing(Actors(InputRules(allow_private_urls=False, user_agent="likelens", max_megapixels=None))) as started:
        assert len(started) == 2
        assert started.run(lambda actor: ray.get(actor.__ray_call__.remote(lambda _: stream_count()))) == 1
    ray.shutdown()


def test_an_address_with_no_cluster_is_named(live):
    done = run("index", "http://127.0.0.1:1/a.png", "--ray", "127.0.0.1:1", "--json", url=live.url)
    assert json.loads(done.stdout)["error"]["code"] == "ray_unreachable"


def test_the_work_of_a_lost_node_passes_to_the_other(cluster, live, tmp_path, monkeypatch):
    folder = photos(tmp_path / "photos", 300)
    Arrivals(live, monkeypatch, first=lambda: cluster.remove_node(*cluster.worker_nodes, allow_graceful=False))
    reply = live.client.index(folder, ray=cluster.address)
    assert len(cluster.worker_nodes) == 0
    with live.client.using("plain") as plain:
        assert reply == plain.index(folder)
    assert_same(live, "default", "plain")
