"""A build that one machine adopted is not trusted on another."""

import base64
import hashlib
import secrets

import numpy as np
import pytest

from likelens.common.arrays import unit
from likelens.encoding import proofs, runtimes, text_tower
from likelens.encoding.encoder import Encoder
from likelens.encoding.runners import OpenVinoRunner
from likelens.service.background import housekeeping
from likelens.service.background.precision import calibration
from likelens.service.embedding import builds
from likelens.service.embedding.builds import Builds
from tests.builds import adopt, archive_of
from tests.support import eventually, picture

pytestmark = pytest.mark.usefixtures("never_slower")
FLOAT = ("float32", "bfloat16")


def spoiled(vectors):
    """At a cosine of about 0.96."""
    return unit(vectors + 0.3 * unit(np.random.default_rng(0).normal(size=np.shape(vectors))))


@pytest.fixture
def move_to(monkeypatch):
    """Servers that start from now on have the processor of this name. On `saturating`, all int8 is spoiled."""
    run, site = OpenVinoRunner.run, secrets.token_hex()

    def saturating(self, batch, alone):
        vectors = run(self, batch, alone)
        return spoiled(vectors) if self._build.startswith("int8") else vectors

    def move(name):
        monkeypatch.setattr(proofs, "machine", lambda: site + name)
        monkeypatch.setattr(OpenVinoRunner, "run", saturating if name == "saturating" else run)

    return move


def index(client, seeds):
    client.index({"id": f"{seed}", "image": picture(seed)} for seed in seeds)
    client.wait_until_idle()


def lowest_cosine(client, seeds):
    stored = [client.get(f"{seed}", vector=True).vector for seed in seeds]
    return np.sum(np.array(stored) * client.embed(map(picture, seeds)).vectors, axis=1).min()


def space_of(live):
    return live.service.store.tables.catalog.get("default").image_space


@pytest.mark.both_stores
def test_each_processor_proves_a_build_once_for_itself(live_server, tmp_path, tiny_clip, move_to, monkeypatch, caplog):
    monkeypatch.setattr(Encoder, "reductions", lambda *_: pytest.fail("nothing calls for a calibration"))
    move_to("exact")
    with live_server(tmp_path) as live:
        index(live.client, range(256))
        build = adopt(live, archive_of(tiny_clip))
    with live_server(tmp_path, precision="auto") as live:
        live.client.wait_until_idle()
        assert live.client.info().precision == "int8"
        before = live.client.search(picture(999), filter={"id": {"$prefix": "1"}}).results

    move_to("saturating")
    with live_server(tmp_path, precision="auto") as live:
        assert live.client.search(picture(3)).results[0].score > 0.999  # perhaps before the proof is done
        index(live.client, range(300, 340))
        assert live.client.info().precision in FLOAT
        assert f"{build} of tiny-clip falls short on this processor" in caplog.text
        assert live.client.search(picture(3)).results[0].score > 0.999
        assert lowest_cosine(live.client, range(300, 340)) > 0.999
        assert live.client.index_plan().encoders[0].build == space_of(live).build == build

    move_to("exact")
    monkeypatch.setattr(Builds, "prove", lambda *_, **__: pytest.fail("the proof is remembered"))
    with live_server(tmp_path, precision="auto") as live:
        assert live.client.info().precision == "int8"
        assert live.client.search(picture(999), filter={"id": {"$prefix": "1"}}).results == before


def test_a_build_that_is_slow_here_is_kept_for_other_machines(serve, tiny_clip, monkeypatch):
    monkeypatch.setattr(builds, "is_slower", lambda *_: True)
    live = serve(precision="auto")
    live.client.create()
    build = adopt(live, archive_of(tiny_clip))
    index(live.client, range(32))
    assert not live.service.images.builds.needs_proof(space_of(live))
    assert (live.client.info().precision in FLOAT, space_of(live).build) == (True, build)


@pytest.mark.parametrize("is_slow_here", [False, True])
def test_an_earlier_release_s_build_is_replaced_only_where_it_is_slow(serve, tiny_clip, monkeypatch, is_slow_here):
    monkeypatch.setattr(runtimes, "needs_convolutions", lambda: is_slow_here)
    live = serve(precision="auto")
    live.client.create()
    old = adopt(live, archive_of(tiny_clip), kind="int8")
    index(live.client, range(256))
    assert (space_of(live).build != old, live.client.info().precision) == (is_slow_here, "int8")
    assert lowest_cosine(live.client, range(256)) > 0.95


def test_a_replica_proves_a_build_while_maintenance_runs_elsewhere(serve, tiny_clip, monkeypatch):
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.05)
    live = serve(precision="auto")
    index(live.client, range(32))
    monkeypatch.setattr(live.service.jobs, "start_unless_elsewhere", lambda *_: None)
    adopt(live, archive_of(tiny_clip))
    assert eventually(lambda: live.client.info().precision == "int8")


def test_a_build_is_not_used_while_there_are_too_few_images_to_prove_it(serve, tiny_clip):
    live = serve(precision="auto")
    live.client.create()
    adopt(live, archive_of(tiny_clip))
    index(live.client, range(31))
    assert live.client.info().precision in FLOAT
    index(live.client, [31])
    assert live.client.info().precision == "int8"


@pytest.mark.both_stores
@pytest.mark.parametrize("checker", ["exact", "saturating"])
@pytest.mark.parametrize("count", [3, 40])
def test_another_machine_s_bad_vectors_are_mended_and_the_build_stays(serve, tiny_clip, move_to, checker, count):
    move_to(checker)
    live = serve(precision="auto")
    index(live.client, range(32))
    build, seeds = adopt(live, archive_of(tiny_clip)), range(100, 100 + count)
    items, images = [], {}
    for seed, vector in zip(seeds, spoiled(live.client.embed(map(picture, seeds)).vectors), strict=True):
        items.append({"id": f"{seed}", "content": (content := hashlib.sha256(picture(seed)).hexdigest())})
        images[content] = {"taken": None, "width": 96, "height": 64, "file_bytes": 1} | {
            "copy_base64": base64.b64encode(picture(seed)).decode(),
            "outputs": [{"key": space_of(live).key, "build": build, "vector": vector.tolist()}],
        }
    assert live.http.post("/index/prepared", json={"items": items, "images": images}).json()["indexed"] == count
    live.client.wait_until_idle()
    assert lowest_cosine(live.client, seeds) > 0.999
    assert (space_of(live).build, space_of(live).setbacks) == (build, 0)


def test_good_vectors_are_left_as_they_are(serve, tiny_clip):
    live = serve(precision="auto")
    live.client.create()
    build = adopt(live, archive_of(tiny_clip))
    index(live.client, range(32))
    index(live.client, range(32, 72))
    assert [slot.build for slot in live.service.store.tables.vectors.encoded(space_of(live), 40)] == [build] * 40
    assert space_of(live).checked


def test_a_build_that_falls_short_here_is_not_borrowed(serve, tiny_clip, monkeypatch):
    examined = []
    monkeypatch.setattr(calibration._Examination, "passes", lambda *_, **__: examined.append(1))
    monkeypatch.setattr(Encoder, "reductions", lambda *_: [])
    live = serve(precision="auto")
    live.client.create()
    adopt(live, archive_of(tiny_clip, is_good=False))
    index(live.client, range(32))
    with live.client.using("second") as second:
        index(second, range(256))
        assert (second.info().precision in FLOAT, examined) == (True, [])


def test_the_text_tower_s_int8_is_proved_on_each_processor(live_server, tmp_path, move_to, monkeypatch, caplog):
    def phrase(precision):
        with live_server(tmp_path, precision=precision) as live:
            return live.client.embed(texts="a red shoe").vectors[0]

    in_float = phrase("float")
    move_to("exact")
    in_int8 = phrase("auto")
    assert in_int8 != in_float
    move_to("saturating")
    assert phrase("auto") == in_float
    assert "text tower falls short on this processor" in caplog.text

    monkeypatch.setattr(text_tower, "is_slower", lambda *_: True)
    move_to("slow")
    assert phrase("auto") == in_float
    move_to("exact")
    assert phrase("auto") == in_int8


def test_a_proof_is_void_with_other_instructions_or_once_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "ALL")
    proofs.Proofs(tmp_path).keep("build", proof := proofs.Proof.of(np.array([1, np.nan])))
    assert proofs.Proofs(tmp_path).find("build") == proof
    with monkeypatch.context() as limited:
        limited.setenv("DNNL_MAX_CPU_ISA", "AVX2")
        assert proofs.Proofs(tmp_path).find("build") is None
    [file] = tmp_path.glob("proofs/*")
    file.write_bytes(file.read_bytes()[:-3])
    assert proofs.Proofs(tmp_path).find("build") is None
