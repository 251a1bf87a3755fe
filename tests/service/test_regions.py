"""Regions beside the other features, and the search for several things in one photo."""

import io
from functools import partial

import numpy as np
import pytest
from PIL import Image

from harness.scenes import as_shelf, overlap
from harness.tiny_clip import save_tiny_clip
from likelens import LikelensError
from likelens.cluster import worker
from likelens.images.geometry import WHOLE
from likelens.images.parts.segments import REGIONS
from likelens.recognition.head import Head
from likelens.service.embedding.recipes import identity_of
from likelens.service.ingest.preparing import prepare_image
from likelens.service.search import reranking
from tests.support import error_of, ids, picture, run, run_json

both_stores = pytest.mark.both_stores


def entries(seeds):
    return [
        {
            "id": f"{n}",
            "label": f"{n % 7}" if n % 5 else None,
            "metadata": {"n": n, "title": "red" if n % 4 else "blue"},
        }
        | {"image": picture(n)}
        for n in seeds
    ]


def stored_regions(live):
    """For each backbone, the number of items whose regions it has."""
    return [space.count / REGIONS for space in live.service.store.tables.catalog.get("default").regions]


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


@pytest.fixture
def with_regions(live):
    live.client.create(regions=True)
    live.client.index(entries(range(40)))
    return live


@both_stores
def test_a_phrase_ranks_each_item_by_its_best_region_or_its_whole(with_regions):
    client, tables = with_regions.client, with_regions.service.store.tables
    collection = tables.catalog.get("default")
    items, space = tables.items.page(collection, 0, 100), collection.image_space
    keys, phrase = [item.key for item in items], np.array(client.embed(texts=["a pear"]).vectors[0])
    wholes, regions = tables.vectors.of(space, keys), tables.vectors.regions(space.regions, keys)
    expected = {}
    for item in items:
        scores = np.append(wholes[item.key] @ phrase, regions[item.key].vector @ phrase)
        expected[item.id] = scores.max(), np.vstack([WHOLE, regions[item.key].boxes])[scores.argmax()]
    results = client.search_text("a pear", 100).results
    assert [each.id for each in results] == sorted(expected, key=lambda name: -expected[name][0])
    for each in results:
        assert (each.score, *each.box) == pytest.approx((expected[each.id][0], *expected[each.id][1]), abs=1e-3)
    assert len({each.box for each in results}) > 5
    assert ids(client.search_text("a pear", 100, min_score=results[9].score - 1e-6)) == [
        each.id for each in results[:10]
    ]


@both_stores
@pytest.mark.parametrize("index", ["flat", "ivf"])
def test_pages_filters_and_groups_are_cut_from_one_ranking(with_regions, index):
    client = with_regions.client
    client.create(index=index)
    client.wait_until_idle()
    store = with_regions.service.store
    assert store.index_status(store.tables.catalog.get("default").regions[0]).type == index
    for term in (
        {"text": "a pear"},
        {"text": "blue"},
        {"image": picture(3), "crop": [0.1, 0.1, 0.4, 0.5]},
        {"id": "3"},
    ):
        for options, count in (({}, 40), ({"filter": {"n": {"$gte": 25}}}, 15), ({"group": True}, 15)):
            whole = client.search_query([term], 100, facets=["title"], **options)
            count -= term == {"id": "3"} and not options
            assert len(set(ids(whole))) == len(whole.results) == count == whole.total
            assert all(each.box for each in whole.results)
            pages = [ids(client.search_query([term], 6, offset=start, **options)) for start in range(0, 42, 6)]
            assert sorted(name for page in pages for name in page) == sorted(ids(whole))
            if index == "flat":
                assert [name for page in pages for name in page] == ids(whole)


@both_stores
@pytest.mark.parametrize("candidate_count", [200, 20])
def test_rerank_keeps_region_matches_and_reorders_the_others(with_regions, monkeypatch, candidate_count):
    monkeypatch.setattr(reranking, "CANDIDATE_COUNT", candidate_count)
    search = partial(with_regions.client.search, picture(3), crop=[0.1, 0.1, 0.4, 0.5])
    plain, reranked = (search(100, rerank=rerank) for rerank in (False, True))
    region_matches = {rank: result for rank, result in enumerate(plain.results) if result.box != WHOLE}
    assert min(region_matches) < candidate_count
    assert {rank: reranked.results[rank] for rank in region_matches} == region_matches
    assert ids(reranked) != ids(plain)
    assert sorted(ids(reranked)) == sorted(ids(plain))
    for options in ({}, {"group": True}, {"filter": {"n": {"$gte": 10}}}, {"min_score": plain.results[30].score}):
        expected = search(100, rerank=True, **options).results
        pages = [search(7, offset=offset, rerank=True, **options).results for offset in range(0, 42, 7)]
        assert [result for page in pages for result in page] == expected
        assert len(expected) == len(search(100, **options).results)


@both_stores
def test_an_image_s_scores_stay_true_cosines_and_a_copy_stays_first(with_regions):
    client = with_regions.client
    found = client.search(picture(8), 40).results
    assert (found[0].id, found[0].box) == ("8", WHOLE)
    client.create(regions=False)
    plain = client.search(picture(8), 40).results
    assert {each.id: each.score for each in found} == pytest.approx({each.id: each.score for each in plain}, abs=1e-4)
    assert not any(each.box for each in plain)


@both_stores
def test_regions_are_added_by_a_job_and_follow_every_write(live):
    client = live.client
    client.index([*entries(range(20)), {"id": "bare", "vector": [1.0] * 48}])
    before = client.get("4", vector=True).vector
    assert client.create(regions=True).regions
    client.wait_until_idle()
    assert [job.state for job in client.jobs() if job.kind == "regions"] == ["done"]
    assert (stored_regions(live), client.get("4", vector=True).vector) == ([20], before)
    assert [space.name for space in client.spaces()] == ["tiny-clip"]
    assert "bare" in ids(client.search_text("a pear", 30))

    embedded = live.embedded
    client.index([{"id": "twin", "image": picture(4)}, {"id": "5", "image": picture(500)}])
    client.index([{"id": "6", "vector": [1.0] * 48}], overwrite=True)
    client.delete("7")
    assert (stored_regions(live), live.embedded) == ([19], embedded + 1)
    found = {each.id: (each.score, each.box) for each in client.search_text("a pear", 30).results}
    assert (found["twin"], found["6"][1], "7" in found) == (found["4"], WHOLE, False)
    assert not client.create(regions=False).regions
    client.index(entries([50]))
    assert stored_regions(live) == []


@both_stores
def test_regions_follow_a_renamed_file_and_a_restart(live_server, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for n in range(6):
        (folder / f"{n}.png").write_bytes(picture(n))
    with live_server(tmp_path / "data") as live:
        live.client.create(regions=True)
        live.client.index(folder)
        before = [(each.score, each.box) for each in live.client.search_text("a pear").results]
        (folder / "2.png").rename(folder / "two.png")
        live.client.index(folder, prune=True)
    with live_server(tmp_path / "data") as live:
        after = live.client.search_text("a pear")
        assert ("photos/two.png" in ids(after), stored_regions(live)) == (True, [6])
        assert [(each.score, each.box) for each in after.results] == [
            (pytest.approx(a, abs=1e-3), b) for a, b in before
        ]


@both_stores
def test_regions_follow_a_switch_a_rollback_and_a_backup(serve, live_server, tmp_path):
    live, other = serve(allowed_paths=[tmp_path]), save_tiny_clip(tmp_path / "other", seed=1)
    client = live.client
    client.create(regions=True)
    client.index(entries(range(40)))
    first = client.search_text("a pear", 40).results
    client.wait(client.switch(model=str(other)))
    client.index(entries([40]))
    assert stored_regions(live) == [41, 41]
    assert client.search_text("a pear", 40).results != first
    client.rollback()
    client.delete("40")
    client.drop_space("other")
    assert (stored_regions(live), client.search_text("a pear", 40).results) == ([40], first)

    backbone = live.service.store.tables.catalog.get("default").image_space
    head = Head(np.eye(48, dtype=np.float32)[:24], np.zeros(24, np.float32))
    client.wait(client.switch(client.wait(client.add_space(head.to_weights(identity_of(backbone)))).result["space"]))
    trained = client.search(picture(8), 40, crop=[0, 0, 0.3, 0.3]).results
    client.backup(tmp_path / "all.backup")
    run_json("restore", tmp_path / "all.backup", data=tmp_path / "restored")
    with live_server(tmp_path / "restored", database_url=None) as restored:
        assert ids(restored.client.search_text("a pear", 40)) == [each.id for each in first]
        again = restored.client.search(picture(8), 40, crop=[0, 0, 0.3, 0.3]).results
        assert [(each.id, each.box) for each in again] == [(each.id, each.box) for each in trained]


def test_a_worker_s_regions_are_stored_as_the_server_s_own_are(with_regions):
    live, client, data = with_regions, with_regions.client, picture(900)
    spaces = [worker._space(each) for each in client.index_plan([]).encoders]
    future = prepare_image(live.service.images, live.service.monitor, spaces, data)
    image = worker._wait_and_serialize(future).model_dump()
    request = {"items": [{"id": "sent", "content": "a" * 64}], "images": {"a" * 64: image}}
    live.http.post("/index/prepared", json=request).raise_for_status()
    client.index([{"id": "own", "image": data}])
    found = {each.id: (each.score, *each.box) for each in client.search_text("a pear", 50).results}
    assert (stored_regions(live), found["sent"]) == ([42], pytest.approx(found["own"], abs=0.01))
    image["outputs"][0]["regions"] = []
    assert error_of(live.http.post("/index/prepared", json=request)) == (409, "plan_outdated")


def test_regions_and_objects_need_pictures(serve):
    live = serve(model="none")
    live.client.index([{"id": "a", "vector": [1, 0]}])
    for attempt in (lambda: live.client.create(regions=True), lambda: live.client.search_objects(picture(1))):
        with pytest.raises(LikelensError, match="no model"):
            attempt()
    assert not live.client.info().regions


def test_objects_of_odd_photos_and_of_an_empty_collection(live):
    live.client.create()
    assert live.client.search_objects(picture(1)).objects == []
    live.client.index(entries(range(8)))
    for size in ((1, 1), (3000, 2), (2, 3000)):
        for thing in live.client.search_objects(picture(1, size), min_score=-1).objects:
            assert 0 <= thing.box[0] < thing.box[2] <= 1
    assert error_of(live.http.post("/search/objects", content=b"no picture")) == (422, "not_an_image")
    assert live.client.search_objects(picture(1), filter={"n": -1}).objects == []


def test_the_torch_runtime_gives_the_same_regions(with_regions, serve, tmp_path):
    other = serve(tmp_path / "other", runtime="torch").client
    other.create(regions=True)
    other.index(entries(range(40)))
    ours, theirs = (
        {one.id: one.score for one in each.search_text("a pear", 40).results} for each in (with_regions.client, other)
    )
    assert np.median([abs(ours[name] - theirs[name]) for name in ours]) < 0.005


def test_real_products_on_a_shelf_are_found_and_so_is_a_cut_out(serve, data, tmp_path):
    live, names = serve(model="dinov2-small"), ["Banana", "Pineapple", "Arla-Standard-Milk", "Leek"]
    client, photos = live.client, {name: sorted(data.glob(f"grocery/gallery/{name}/*")) for name in names}
    run_json("create", "--regions", "--url", live.url)
    client.index({"image": path, "label": name} for name in names for path in photos[name][:8])
    shelf = as_shelf([photos[name][8] for name in names[:3]], np.random.default_rng(0))
    (query := tmp_path / "shelf.jpg").write_bytes(jpeg(shelf.image))
    things = {thing.results[0].label: thing.box for thing in client.search_objects(query, 1).objects}
    assert things.keys() == set(names[:3])
    assert min(overlap(things[name], box) for name, box in zip(names, shelf.boxes, strict=False)) > 0.6
    [only] = client.search_objects(query, 3, filter={"label": "Banana"}).objects
    assert (only.box, only.results) == (
        things["Banana"],
        client.search(query, 3, crop=only.box, filter={"label": "Banana"}).results,
    )
    assert len(client.search_objects(photos["Leek"][8]).objects) == 1
    assert run("search", query, "--objects", "-k", 1, "--url", live.url).stdout.count("In ") == 3

    scene = Image.open(next(data.glob("scenes/images/*"))).convert("RGB").resize((600, 600))
    scene.paste(Image.open(photos["Pineapple"][9]).resize((180, 180)), (360, 90))
    with client.using("scenes") as scenes:
        scenes.create(regions=True)
        scenes.index([{"id": "pasted", "image": jpeg(scene)}, *sorted(data.glob("scenes/images/*"))[:12]])
        [best] = scenes.search(photos["Pineapple"][10], 1).results
    assert best.id == "pasted"
    assert overlap(best.box, (0.6, 0.15, 0.9, 0.45)) > 0.15
