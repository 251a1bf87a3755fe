import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.processes import MODELS
from likelens.encoding.compiled import CompiledModels
from likelens.encoding.models import resolve
from likelens.errors import Conflict, InvalidInput, LikelensError
from likelens.recognition.head import Head
from tests.support import clustered, ids, picture

pytestmark = pytest.mark.both_stores


def head_for(identity, inputs, outputs=8):
    return Head(
        np.random.default_rng(0).normal(size=(outputs, inputs)).astype(np.float32), np.zeros(outputs, np.float32)
    ).to_weights(identity)


def serving(client):
    return {kind: space.name for space in client.spaces() for kind in space.serves}


@pytest.fixture
def client(live):
    live.client.index({"id": f"{seed}", "label": f"{seed % 5}", "image": picture(seed)} for seed in range(40))
    return live.client


def test_a_head_changes_image_search_and_leaves_text_search_alone(live, client, tiny_clip):
    by_text, by_image = client.search_text("red"), client.search(picture(3))
    client.wait(client.add_space(head_for(resolve(tiny_clip).identity, 48)))
    assert client.search(picture(3)).results == by_image.results
    assert client.evaluate(space="tuned-1").space == "tuned-1"

    client.wait(client.switch("tuned-1"))
    tuned = client.search(picture(3))
    assert (tuned.space, tuned.results[0].id, len(client.embed(picture(3)).vectors[0])) == ("tuned-1", "3", 8)
    assert tuned.results != by_image.results
    assert client.search_text("red").results == by_text.results
    assert live.embedded == 40

    client.index({"id": "late", "image": picture(99)})
    client.rollback()
    assert ids(client.search(picture(99), 1)) == ["late"]
    with pytest.raises(Conflict, match="no earlier space"):
        client.rollback()
    assert [space.name for space in client.drop_space("tuned-1").spaces] == ["tiny-clip"]


def test_spaces_in_use_and_backbones_of_trained_spaces_cannot_be_dropped(client, tiny_clip):
    client.wait(client.add_space(head_for(resolve(tiny_clip).identity, 48)))
    client.wait(client.switch("tuned-1"))
    for name in ("tuned-1", "tiny-clip"):
        with pytest.raises(Conflict):
            client.drop_space(name)


def test_foreign_or_broken_weights_are_refused(client, tiny_clip):
    with pytest.raises(Conflict, match="trained on another@1"):
        client.add_space(head_for("another@1", 48))
    identity = resolve(tiny_clip).identity
    not_finite = Head(np.full((8, 48), np.nan, np.float32), np.zeros(8, np.float32)).to_weights(identity)
    for weights in (b"junk", head_for(identity, 47), not_finite):
        with pytest.raises(InvalidInput):
            client.add_space(weights)
    assert len(client.spaces()) == 1


def test_a_switch_that_would_drop_items_is_refused_with_their_count(client):
    client.index({"id": f"v{n}", "vector": vector} for n, vector in enumerate(clustered(3, 48)[0]))
    with pytest.raises(Conflict, match="drop 3 items"):
        client.switch(model="dinov2-small")
    assert len(client.spaces()) == 1


def test_with_several_spaces_a_vector_names_its_own_and_rollback_minds_them(serve):
    client = serve(model="none").client
    client.index(clustered(10)[0])
    client.wait(client.add_space(head_for("vectors of 16", 16)))
    client.wait(client.switch("tuned-1"))
    plain, tuned = clustered(1, seed=5)[0][0], np.ones(8)
    reply = client.index(
        [
            {"vector": plain},
            {"id": "both", "vector": plain, "space": "vectors"},
            {"id": "one", "vector": tuned, "space": "tuned-1", "overwrite": True},
        ]
    )
    assert (reply.ids, reply.failed[0].error.code) == (["both", "one"], "space_needed")
    assert ids(client.search_query([{"vector": plain, "space": "vectors"}], 1)) == ["both"]
    with pytest.raises(Conflict, match="drop 1 items"):
        client.rollback()


@pytest.mark.embedded_only  # slow, and the store plays no part
def test_a_dinov2_collection_can_add_a_text_space(serve, tiny_clip):
    client = serve(model="dinov2-small", allowed_paths=[tiny_clip]).client
    client.index({"id": f"{seed}", "image": picture(seed)} for seed in range(4))
    with pytest.raises(Conflict, match="switch --model siglip2 --text-only"):
        client.search_text("red", mode="visual")
    assert client.search_text("red").results == []
    client.wait(client.switch(model=tiny_clip, text_only=True))
    assert serving(client) == {"image": "dinov2-small", "text": "tiny-clip"}
    assert len(client.search_text("red").results) == 4


def test_switching_under_load_fails_no_request_and_mixes_no_spaces(client, tiny_clip):
    stop, written, replies = threading.Event(), [], []
    CompiledModels(MODELS, resolve("dinov2-small"), None).image(lambda: None)  # under the load, this would crawl

    def write():
        while not stop.is_set():
            seed = 1000 + len(written)
            written.extend(client.index({"id": f"{seed}", "image": picture(seed)}).ids)

    def search():
        while not stop.is_set():
            replies.append(client.search(picture(3), filter={"label": {"$exists": True}}))

    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(write), pool.submit(search), pool.submit(search)]
        try:
            client.wait(client.add_space(head_for(resolve(tiny_clip).identity, 48)))
            for target in ({"space": "tuned-1"}, {"model": "dinov2-small"}):
                client.wait(client.switch(**target))
                client.search(picture(3))
            client.rollback()
            client.rollback()
        finally:
            stop.set()
        for load in loads:
            load.result()

    assert [space.count for space in client.spaces()] == [40 + len(written)] * 3
    assert {"tiny-clip", "tuned-1"} <= {reply.space for reply in replies}
    for name in {reply.space for reply in replies}:
        client.wait(client.switch(name))
        scores = {
            result.id: result.score
            for result in client.search(picture(3), 40, filter={"label": {"$exists": True}}).results
        }
        for result in (result for reply in replies if reply.space == name for result in reply.results):
            assert result.score == pytest.approx(scores[result.id], abs=2e-3)


def test_a_fine_tune_improves_retrieval_and_activates_only_then(serve):
    client = serve(model="none").client
    random = np.random.default_rng(0)

    def labelled(count, seed):
        signal, centres = clustered(count, 8, seed, clusters=10, spread=0.2)
        vectors = np.hstack([signal, random.normal(scale=0.45, size=(count, 16))])
        return [
            {"label": f"{centre}", "vector": vector, "space": "vectors"}
            for vector, centre in zip(vectors, centres, strict=True)
        ]

    client.index(labelled(400, 1))
    queries = labelled(200, 2)
    before = client.evaluate(queries).retrieval.map_at_r
    result = client.wait(client.finetune(activate=True, dimension=12)).result
    assert (result["activated"], serving(client)) == (True, {"image": result["space"]})
    assert client.evaluate(queries).retrieval.map_at_r > before + 0.3
    assert client.report(result["space"]).lower().startswith("<!doctype html")
    assert Head.from_weights(client.weights(result["space"])).dimension == 12

    worse = client.wait(client.finetune(activate=True, dimension=2)).result
    assert (worse["activated"], serving(client)) == (False, {"image": result["space"]})


def test_a_fine_tune_that_cannot_work_says_why_and_publishes_nothing(serve):
    client = serve(model="none").client
    client.index({"label": "only", "vector": vector} for vector in clustered(20)[0])
    with pytest.raises(LikelensError, match="label"):
        client.wait(client.finetune())
    assert len(client.spaces()) == 1


def test_trained_blocks_are_served_as_a_space_of_their_own(client):
    by_text = client.search_text("red").results
    space = client.wait(client.finetune(blocks=1, epochs=1)).result["space"]
    client.wait(client.switch(space))
    client.index({"id": "late", "label": "0", "image": picture(99)})
    assert [(each.trained, each.count) for each in client.spaces()] == [(None, 41), ("blocks", 41)]
    for name, seed in (("3", 3), ("late", 99)):
        reply = client.search(picture(seed), 1)
        assert (reply.space, ids(reply), reply.results[0].score) == (space, [name], pytest.approx(1, abs=0.02))
    assert client.search_text("red", filter={"id": {"$ne": "late"}}).results == by_text
    assert client.thresholds().space == space
