import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from likelens.encoding import rule, runtimes
from likelens.encoding.encoder import Encoder
from likelens.service.background.precision import calibration, spot_checks
from likelens.store.tables import catalog
from tests.support import eventually, picture


@given(st.lists(st.sampled_from([1, 0.999, 0.992, 0.96, 0.94, float("nan")]), min_size=1))
def test_the_rule_is_a_mean_of_099_with_none_below_095(cosines):
    assert rule.passes(np.array(cosines)) == (np.mean(cosines) >= 0.99 and all(each >= 0.95 for each in cosines))


def cosines_to_float(client, paths):
    stored = [client.get(str(path), vector=True).vector for path in paths]
    return np.sum(np.array(stored) * client.embed(paths).vectors, axis=1)


def test_int8_is_adopted_on_photos_and_held_to_the_rule(live_server, tmp_path, data, caplog, monkeypatch, never_slower):
    calibrations = []
    photos, drawings = sorted(data.glob("grocery/gallery/*/*"))[::20], sorted(data.glob("omniglot/train/*/*"))[::60]

    for module in (catalog, calibration):
        monkeypatch.setattr(module, "FIRST_CALIBRATION_AT", 96)  # just the photos that calibration reads

    def index(paths):
        client.index({"id": str(path), "image": path} for path in paths)
        client.wait_until_idle()

    with live_server(tmp_path / "data", model="siglip2", precision="auto") as live:
        client = live.client
        later = photos[::4]
        index([photo for photo in photos if photo not in later])
        assert client.info().precision == "int8"
        index(later)
        assert client.info().precision == "int8"
        assert rule.passes(cosines_to_float(client, later))
        before = client.search(photos[0]).results

    with live_server(tmp_path / "data", precision="auto") as live:
        client = live.client
        assert client.search(photos[0]).results == before

        index(drawings[:3])
        assert cosines_to_float(client, drawings[:3]).min() >= 0.99
        assert client.info().precision == "int8"

        monkeypatch.setattr(Encoder, "reductions", lambda *_: calibrations.append(1) or [])  # spares a minute
        index(drawings[3:])
        assert "failed a spot check" in caplog.text
        assert calibrations == [1]
        assert rule.passes(cosines_to_float(client, drawings))


def test_a_gpu_s_half_precision_must_pass_the_same_rule(serve, monkeypatch, never_slower):
    client = serve(runtime="torch", precision="auto").client
    client.index(picture(seed) for seed in range(256))
    client.wait_until_idle()
    assert client.info().precision == "float16"
    assert client.search(picture(7)).results[0].score > 0.99

    monkeypatch.setattr(rule, "LEAST_MEAN_COSINE", 1.1)
    client.index(picture(seed) for seed in range(256, 300))
    client.wait_until_idle()
    assert (client.info().precision, client.info().spaces[0].count) == ("float32", 300)


def filled(client, first_seed=0):
    client.index(picture(seed) for seed in range(first_seed, first_seed + 256))
    client.wait_until_idle()
    return client


def test_float_stays_where_int8_is_slower(serve, monkeypatch):
    timed = []
    monkeypatch.setattr(calibration, "is_slower", lambda *_: timed.append(1) or True)
    assert filled(serve(precision="auto").client).info().precision in ("float32", "bfloat16")
    assert timed == [1]


@pytest.mark.parametrize(("slower", "chosen"), [([False, True], "float16"), ([False, False], "int8")])
def test_where_there_is_half_precision_the_faster_build_wins(serve, any_build_passes, monkeypatch, slower, chosen):
    rivals = []
    monkeypatch.setattr(runtimes, "has_half", lambda: True)
    monkeypatch.setattr(calibration, "is_slower", lambda _, rival, __: rivals.append(rival) or slower[len(rivals) - 1])
    client = filled(serve(precision="auto").client)
    assert (client.info().precision, rivals[1]._build) == (chosen, "float16")
    assert client.search(picture(7)).results[0].score > 0.99


@pytest.mark.both_stores
def test_a_collection_that_is_always_written_to_does_not_starve_another(serve, any_build_passes):
    live = serve(precision="auto")
    filled(live.client)
    with live.service.maintenance.writing("default"), live.client.using("second") as second:
        live.client.index(picture(999))
        second.index(picture(seed) for seed in range(1000, 1256))
        eventually(lambda: second.info().precision == "int8")
        assert any(job.active and job.collection == "default" for job in live.client.jobs())
    live.client.wait_until_idle()
    assert {job.state for job in live.client.jobs()} == {"done"}


@pytest.fixture
def any_build_passes(monkeypatch, never_slower):
    monkeypatch.setattr(rule, "LEAST_MEAN_COSINE", 0.9)  # random weights need not survive int8
    monkeypatch.setattr(rule, "LEAST_COSINE", 0.5)


def test_calibration_waits_for_256_images(serve, any_build_passes):
    client = serve(precision="auto").client
    for seeds, precisions in ((range(255), ("float32", "bfloat16")), ([255], ("int8",))):
        client.index(map(picture, seeds))
        client.wait_until_idle()
        assert client.info().precision in precisions


@pytest.mark.both_stores
def test_endless_writes_to_one_item_are_checked_too(serve, any_build_passes, monkeypatch):
    monkeypatch.setattr(spot_checks, "MOST_WRITES", 300)
    live = serve(precision="auto")
    filled(live.client)
    with live.service.maintenance.writing("default"):
        for seed in range(1000, 1050):
            live.client.index({"id": "one", "image": picture(seed)})
        eventually(lambda: live.service.store.tables.catalog.get("default").image_space.checked)


@pytest.mark.both_stores
def test_a_collection_borrows_a_build_that_passes_on_its_own_images(serve, any_build_passes, monkeypatch):
    live = serve(precision="auto")

    def build_of(name, first_seed):
        with live.client.using(name) as client:
            return filled(client, first_seed).index_plan().encoders[0].build

    lent = build_of("default", 0)
    assert lent.startswith("int8")
    assert build_of("second", 1000) == lent
    monkeypatch.setattr(calibration, "CLOSE_CALL", 1)
    assert build_of("third", 2000) not in (lent, None)

    live.client.drop()
    with live.client.using("second") as second:
        assert second.index_blob(second.spaces()[0].name, lent)
        assert second.search(picture(1000)).results[0].score > 0.9
