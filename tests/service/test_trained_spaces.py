"""Thresholds, retraining and report images of trained spaces."""

import base64
import re

import numpy as np
import pytest
from safetensors.numpy import save

from likelens import LikelensError
from likelens.recognition.head import Head
from likelens.recognition.training_metadata import TrainingMetadata
from likelens.service.spaces.reports import EMBEDDED_REPORT, REPORT
from tests.support import picture, run_json
from tests.training.catalogues import make_overfittable_vectors

pytestmark = pytest.mark.both_stores
QUICK = {"epochs": 20, "scale": 16}


def make_items(names, seed=0):
    labels = np.repeat(names, 12)
    return [
        {"id": f"{seed}/{row}", "label": str(label), "vector": vector, "space": "vectors"}
        for row, (label, vector) in enumerate(zip(labels, make_overfittable_vectors(labels, seed), strict=True))
    ]


def assert_impostor_rates(client, weights, rate):
    labels = np.repeat(np.arange(100, 160), 5)
    impostors, thresholds = Head.from_weights(weights)(make_overfittable_vectors(labels, seed=9)), client.thresholds()
    passed = (impostors @ impostors.T >= thresholds.pair.threshold)[labels[:, None] != labels]
    queries = [{"terms": [{"vector": vector.tolist(), "space": thresholds.space}]} for vector in impostors]
    matched = [bool(reply.results) for reply in client.search_batch(queries, 1, min_score="auto").replies]
    assert thresholds.false_match_rate == rate
    assert thresholds.pair.false_match_rate == pytest.approx(rate, rel=0.3)
    assert passed.mean() == pytest.approx(rate, rel=0.4)
    assert np.mean(matched) < 1.6 * rate


def test_thresholds_hold_for_impostors_across_retraining(serve):
    client = serve(model="none").client
    client.index(make_items(range(30)))
    first = client.wait(client.finetune(activate=True, **QUICK)).result["space"]
    weights = client.weights(first)
    assert_impostor_rates(client, weights, 0.05)
    client.fit_thresholds(0.2)
    assert_impostor_rates(client, weights, 0.2)

    with client.using("copy") as copy:
        copy.index(make_items(range(30)))
        copy.wait(copy.add_space(weights))
        copy.wait(copy.switch("tuned-1"))
        assert_impostor_rates(copy, weights, 0.05)

    for _ in range(2):
        assert not client.wait(client.finetune(activate=True, **QUICK)).result["activated"]
    assert [space.name for space in client.spaces()] == ["vectors", first, "tuned-3"]

    client.index(make_items(range(30, 45), seed=1))
    assert client.thresholds().labels == 45
    assert_impostor_rates(client, weights, 0.2)
    assert client.wait(client.finetune(activate=True, **QUICK)).result["activated"]
    assert [space.name for space in client.spaces()] == ["vectors", first, "tuned-4"]


@pytest.mark.embedded_only
def test_a_head_without_metadata_serves_and_requests_retraining_for_pair_thresholds(serve):
    live = serve(model="none")
    client = live.client
    client.index(make_items(range(30)))
    trained = client.wait(client.finetune()).result["space"]
    weights = Head.from_weights(client.weights(trained)).to_weights("vectors of 96")
    client.drop_space(trained)
    rates = '{"threshold": 0, "false_match_rate": 0.1, "miss_rate": 0, "stranger_trials": 1, "match_trials": 1}'
    wrong = f'{{"space": "tuned-1", "false_match_rate": 0.1, "labels": 30, "search": {rates}, "pair": {rates}}}'
    blobs = {REPORT: b"{}", "thresholds": f'{{"thresholds": {wrong}, "labelled": 360, "witnesses": {{}}}}'.encode()}
    client.wait(client.switch(live.service.spaces.add_trained("default", weights, blobs).name))
    item = make_items(range(30))[0]
    assert client.search({"id": item["id"]}).space == "tuned-1"
    assert client.identify({"id": item["id"]}).candidates
    assert client.search({"id": item["id"]}, min_score="auto").space == "tuned-1"
    with pytest.raises(LikelensError, match=r"no training metadata\. Run `likelens finetune`") as caught:
        client.thresholds()
    assert caught.value.code == "no_threshold"

    result = client.wait(client.finetune(activate=True, **QUICK)).result
    assert (result["activated"], result["report"]["verdict"]) == (False, "unmeasured")
    client.wait(client.switch(result["space"]))
    assert_impostor_rates(client, client.weights(result["space"]), 0.1)


@pytest.mark.embedded_only
def test_metadata_that_format_2_stored_beside_the_weights_gives_thresholds(serve):
    live = serve(model="none")
    client = live.client
    client.index(make_items(range(30)))
    complete_weights = client.weights(client.wait(client.finetune(**QUICK)).result["space"])
    weights = Head.from_weights(complete_weights).to_weights("vectors of 96")
    blobs = {
        "record": save(
            TrainingMetadata.from_weights(complete_weights).to_tensors() | {"record.guessed": np.ones(1, bool)}
        )
    }
    client.wait(client.switch(live.service.spaces.add_trained("default", weights, blobs).name))
    assert_impostor_rates(client, weights, 0.05)


def test_a_trained_space_without_calibration_scores_has_no_threshold(serve):
    client = serve(model="none").client
    client.index(make_items(range(3)))
    client.wait(client.switch(client.wait(client.finetune(**QUICK)).result["space"]))
    with pytest.raises(LikelensError, match="four labels or more") as caught:
        client.thresholds()
    assert caught.value.code == "no_threshold"


def extract_images(report):
    return {name: base64.b64decode(data) for data, name in re.findall(r'base64,([^"]*)" alt="([^"]*)"', report)}


def assert_not_in_a_backup(client, images, file):
    client.backup(file)
    saved = file.read_bytes()
    for image in images:
        encoded = base64.b64encode(image)
        assert not any(encoded[start : start + 100] in saved for start in (300, 500))


def test_a_report_shows_a_photo_only_while_its_item_has_it(live, tmp_path):
    client = live.client
    client.index({"id": f"{seed}", "label": f"{seed % 5}", "image": picture(seed)} for seed in range(40))
    with client.using("asked") as asked:
        asked.index({"id": f"q{seed}", "label": f"{seed % 5}", "image": picture(seed)} for seed in range(50, 70))
        space = client.wait(client.finetune(queries="asked", epochs=1)).result["space"]
        before = extract_images(client.report(space))
        deleted, replaced, *kept = (name for name in before if not name.startswith("q"))
        assert len(before) > len(kept) + 2 > 2
        client.delete(deleted)
        client.index({"id": replaced, "image": picture(99)})
        asked.drop()
    assert extract_images(client.report(space)) == {name: before[name] for name in kept}
    assert_not_in_a_backup(client, before.values(), tmp_path / "backup")


def test_images_are_removed_from_a_format_1_report(live_server, tmp_path):
    with live_server(tmp_path / "data") as live:
        live.client.index({"id": name, "image": picture(seed)} for seed, name in enumerate(["a&b", "gone", "other"]))
        images = {name.replace("&", "&amp;"): live.client.image(name) for name in ("a&b", "gone", "other")}
        html = "<h1>Report</h1>" + "".join(
            f'<img src="data:image/png;base64,{base64.b64encode(image).decode()}" alt="{name}">'
            for name, image in images.items()
        )
        space = live.service.store.tables.catalog.get("default").image_space
        live.service.store.tables.blobs.put(space.key, EMBEDDED_REPORT, html.encode())
        live.client.delete("gone")
        live.client.index({"id": "other", "image": picture(9)})
    with live_server(tmp_path / "data") as live:
        assert_not_in_a_backup(live.client, images.values(), tmp_path / "backup")
        assert extract_images(live.client.report(space.name)) == {"a&amp;b": images["a&amp;b"]}
        live.client.delete("a&b")
        assert live.client.report(space.name).startswith("<h1>Report</h1>")
        assert not extract_images(live.client.report(space.name))


def test_the_command_saves_a_report_with_the_queries_that_it_does_not_keep(live, tmp_path):
    for seed in range(100, 130):
        (directory := tmp_path / "queries" / str(seed % 5)).mkdir(parents=True, exist_ok=True)
        (directory / f"{seed}.png").write_bytes(picture(seed))
    live.client.index({"label": str(seed % 5), "image": picture(seed)} for seed in range(30))
    file = tmp_path / "report.html"
    run_json("finetune", "--epochs", 1, "--queries", tmp_path / "queries", "--report", file, "--url", live.url)
    assert (file.read_text().count("<img src"), live.client.report("tuned-1").count("<img src")) == (16, 8)
    assert live.service.store.tables.catalog.names() == ["default"]
