"""A real server on a CUDA GPU. These tests run only with `--gpu`."""

import os
from pathlib import Path
from typing import get_args

import numpy as np
import psutil
import pytest
from PIL import Image
from safetensors.numpy import load

from harness.processes import server_process
from harness.reference import Reference
from likelens.encoding import rule
from likelens.schemas.training import LossName

pytestmark = [pytest.mark.gpu, pytest.mark.embedded_only]
LABEL_COUNT = 20


def write_items(output_directory, seeds):
    """Each image is its label's colour grid plus noise."""
    items = []
    for seed in seeds:
        grid = np.random.default_rng(seed % LABEL_COUNT).uniform(0, 160, (6, 6, 3))
        grid += np.random.default_rng([1, seed]).uniform(0, 95, grid.shape)
        path = output_directory / f"{seed}.png"
        Image.fromarray(grid.astype(np.uint8)).resize((256, 256)).save(path)
        items.append({"id": str(seed), "label": str(seed % LABEL_COUNT), "image": path})
    return items


def find_gpu_processes(server):
    return [
        child
        for child in psutil.Process(server.process.pid).children()
        if any(os.path.realpath(link) == "/dev/nvidia-uvm" for link in Path(f"/proc/{child.pid}/fd").iterdir())
    ]


def assert_finds_own_item(client, items):
    assert [client.search(item["image"]).results[0].id for item in items] == [item["id"] for item in items]


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    return write_items(tmp_path_factory.mktemp("images"), range(320))


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_clip):
    with server_process(tmp_path_factory.mktemp("server") / "data", model=tiny_clip) as server:
        yield server


@pytest.fixture
def client(server, items, request):
    with server.client.using(request.node.originalname[-40:].strip("_")) as client:
        client.index(items)
        client.wait_until_idle()
        yield client
        client.drop()


def test_vectors_agree_with_the_cpu_model(server, client, tiny_clip, tmp_path):
    assert len(find_gpu_processes(server)) == 1
    assert client.info().precision == "float16"
    new_items = write_items(tmp_path, range(1000, 1032))
    client.index(new_items)
    stored, reference = client.vectors(), Reference(str(tiny_clip))
    actual = stored.vectors[[stored.ids.index(item["id"]) for item in new_items]]
    assert rule.passes(rule.cosines_of(actual, reference.images(item["image"] for item in new_items)))
    assert_finds_own_item(client, new_items)


def test_text_search_scores_agree_with_the_cpu_model(client, tiny_clip):
    phrases, reference, stored = ["a red shoe", "two dogs"], Reference(str(tiny_clip)), client.vectors()
    expected = reference.phrases(phrases)
    assert rule.passes(rule.cosines_of(np.array(client.embed(texts=phrases).vectors), expected))
    best = client.search_text(phrases[0], mode="visual").results[0]
    assert best.score == pytest.approx((stored.vectors @ expected[0]).max(), abs=0.02)


def test_regions_are_stored_and_searched(client, items, tmp_path):
    client.create(regions=True)
    client.wait_until_idle()
    new_items = write_items(tmp_path, range(1000, 1008))
    assert client.index(new_items).indexed == len(new_items)
    assert_finds_own_item(client, items[:8] + new_items)
    assert all(result.box for result in client.search(items[0]["image"]).results)
    assert {job.state for job in client.jobs() if job.kind == "regions"} == {"done"}


def test_a_head_trains_with_every_loss(client, items):
    client.wait(client.finetune(compare=get_args(LossName)))
    client.wait(client.switch("tuned-1"))
    assert_finds_own_item(client, items[:8])


def test_block_training_is_reproducible(client, items):
    for _ in range(2):
        client.wait(client.finetune(blocks=2, epochs=2))
    first, second = (client.vectors(space) for space in ("tuned-1", "tuned-2"))
    client.wait(client.switch("tuned-1"))
    assert_finds_own_item(client, items[:8])
    assert rule.passes(rule.cosines_of(first.vectors, second.vectors))
    first_tensors, second_tensors = (load(client.weights(space)) for space in ("tuned-1", "tuned-2"))
    assert [name for name in first_tensors if not np.array_equal(first_tensors[name], second_tensors[name])] == []


def test_a_killed_model_process_restarts_on_the_gpu(server, client, items):
    for process in find_gpu_processes(server):
        process.kill()
    assert_finds_own_item(client, write_items(items[0]["image"].parent, range(100, 104)))
    assert len(find_gpu_processes(server)) == 1


def test_a_restarted_server_keeps_its_precision_and_trained_blocks(tmp_path, tiny_clip, items):
    with server_process(tmp_path / "data", model=tiny_clip) as server:
        server.client.index(items)
        server.client.wait(server.client.finetune(blocks=1, epochs=1))
        server.client.wait(server.client.switch("tuned-1"))
        server.client.wait_until_idle()
        expected = server.client.info().spaces
    with server_process(tmp_path / "data", model=tiny_clip) as server:
        assert_finds_own_item(server.client, items[:8])
        assert server.client.info().spaces == expected
        assert find_gpu_processes(server)
