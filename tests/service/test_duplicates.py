import io
import itertools
import json
import re
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw, ImageFilter, ImageFont

from harness import documents, edits, packaging
from harness.documents import scene
from harness.edits import encoded
from likelens.common.pipelines import batched
from likelens.service.duplicates.findings import Findings
from tests.support import clustered, error_of, run, run_json

collection_names = (f"test-{number}" for number in itertools.count())


def drawing(seed):
    random, image = Random(seed), Image.new("L", (200, 200), "white")
    ImageDraw.Draw(image).line([random.uniform(30, 170) for _ in range(12)], "black", 3)
    return image


def dated(image, taken):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    return encoded(image, exif=exif)


def watermarked(image):
    marked = image.copy()
    ImageDraw.Draw(marked).text((60, 90), "SAMPLE", "white", ImageFont.load_default(44))
    return marked


def put(client, files):
    items = [
        {"id": name, "image": file if isinstance(file, bytes) else encoded(file, quality=92)}
        for name, file in files.items()
    ]
    for batch in batched(items, 64):  # the client would send two at once, and either could arrive first
        assert not client.index(batch).failed


def listed(client, kind):
    return [group.ids for group in client.duplicates(kind)]


def scanned(client, kind, **options):
    client.wait(client.find_duplicates(**options))
    return listed(client, kind)


def last_scan(live):
    return run("duplicates", "--last", "--url", live.url).stdout


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("duplicates")) as live:
        yield live


@pytest.fixture
def client(server):
    with server.client.using(next(collection_names)) as client:
        yield client


@pytest.mark.both_stores
def test_the_kinds_and_what_to_keep(client):
    original, twice = scene(1), encoded(scene(2))
    put(client, {"small": original.resize((160, 120)), "large": original, "a": twice, "b": twice, "other": scene(3)})
    assert client.duplicate_page().model_dump() == {"groups": [], "total": 0, "scanned": None}
    job = client.wait(client.find_duplicates(similar_within=0))
    assert (job.kind, job.done, job.result["groups"]) == ("duplicates", 5, {"identical": 1, "copy": 1, "similar": 0})
    identical, copy = client.duplicates()
    assert (identical.kind, identical.ids, identical.keep) == ("identical", ["a", "b"], "a")
    assert (copy.kind, copy.ids, copy.keep) == ("copy", ["large", "small"], "large")
    assert "320 × 240 against 160 × 120" in copy.reason
    page = client.duplicate_page(offset=1, limit=1)
    assert (page.groups, page.total) == ([copy], 2)
    assert page.scanned >= job.created
    assert client.info().count == 5


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda image: encoded(watermarked(image), "PNG"), "no watermark"),
        (lambda image: edits.corner_logo(image, Random(0)).resize((280, 210)), "more pixels|no watermark"),
        (lambda image: encoded(image.convert("L"), "PNG"), "in colour"),
        (lambda image: encoded(image, quality=30), "less compressed"),
        (lambda image: image.crop((50, 0, 320, 220)), "more pixels"),
        (lambda image: image.transpose(Image.Transpose.ROTATE_90).resize((180, 240)), "more pixels"),
    ],
)
def test_the_original_is_kept(client, edit, reason):
    put(client, {"edited": edit(scene(4)), "original": scene(4)})
    assert scanned(client, "copy") == [["original", "edited"]]
    assert re.search(reason, client.duplicates("copy")[0].reason)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), changes=st.lists(st.sampled_from(list(edits.TUNING)), max_size=2))
def test_an_edit_is_a_copy_of_its_own_original_alone(server, seed, changes):
    with server.client.using(next(collection_names)) as client:
        put(client, {"original": encoded(scene(seed), "PNG"), "other": scene(seed + 1)})
        [result] = client.check_duplicates(edits.edited(scene(seed), edits.TUNING, changes, Random(seed))).results
        assert [match.id for match in result.matches if match.kind == "copy"] == ["original"]


def test_a_burst_is_similar_and_not_copies(client):
    wide = scene(5, (360, 280))
    shots = {f"shot{n}": wide.rotate(n, Image.Resampling.BICUBIC).crop((20, 20, 340, 260)) for n in range(2)}
    put(client, shots | {"other": scene(6)})
    assert scanned(client, "copy") == []
    assert [set(ids) for ids in listed(client, "similar")] == [set(shots)]


def test_a_subject_that_moves_before_a_fixed_camera_is_no_watermark(client):
    frames = {f"at{left}": scene(7) for left in (60, 150)}
    for name, frame in frames.items():
        frame.paste(scene(8).crop((0, 0, 60, 80)), (int(name[2:]), 90))
    put(client, frames)
    assert scanned(client, "copy") == []


def test_another_time_is_another_shot_unless_only_the_metadata_changed(client):
    noisy = Image.blend(scene(9), scene(10), 0.02)
    put(client, {"first": dated(scene(9), "2024:05:01 10:00:00"), "second": dated(noisy, "2024:05:01 10:00:01")})
    assert scanned(client, "copy") == []
    put(client, {"second": dated(scene(9), "2023:01:01 00:00:00")})
    assert scanned(client, "copy") == [["first", "second"]]


@pytest.mark.parametrize("best", ["left", "middle"])
def test_a_chain_does_not_join_its_ends(client, best):
    wide = scene(11, (440, 240))
    crops = {name: wide.crop((at, 0, at + 320, 240)) for name, at in (("left", 0), ("middle", 36), ("right", 72))}
    put(client, crops | {best: crops[best].resize((400, 300))})
    expected = {"left": [["left", "middle"]], "middle": [["middle", "left"], ["middle", "right"]]}
    assert sorted(scanned(client, "copy")) == expected[best]


def test_line_art_and_blank_pictures(client):
    files = {f"drawing{seed}": encoded(drawing(seed), "PNG") for seed in range(6)}
    blanks = {colour: Image.new("RGB", size, colour) for colour, size in (("red", (1, 1)), ("blue", (3000, 2)))}
    put(client, files | blanks | {"small": drawing(0).resize((120, 120))})
    assert scanned(client, "copy") == [["drawing0", "small"]]


def test_documents_on_one_template_are_not_copies_of_each_other(client):
    put(client, files := documents.documents(documents.HELD_OUT))
    assert len(files) == 200
    assert scanned(client, "copy") == []
    assert len({name for ids in listed(client, "similar") for name in ids}) > 100


@pytest.mark.parametrize("template", documents.TUNING)
def test_a_document_is_a_copy_of_its_own_original_alone(client, template):
    files = documents.documents({template: documents.TUNING[template]}, each=3)
    put(client, files)
    names = [name for name in files if name.endswith("2")]
    images = [Image.open(io.BytesIO(files[name])) for name in names]
    reply = client.check_duplicates([encoded(image, quality=70) for image in images])
    assert [[match.id for match in result.matches if match.kind == "copy"] for result in reply.results] == [
        [name] for name in names
    ]


def test_a_screenshot_may_be_shrunk_but_not_cropped_or_written_on(client):
    files = documents.documents({"payment": documents.TUNING["payment"]}, each=3)
    original, other = (Image.open(io.BytesIO(files[f"payment/dark/{number}"])) for number in (0, 2))
    signed = original.copy()
    ImageDraw.Draw(signed).text((100, 2100), "Approved by A. Smith", "white", ImageFont.load_default(70))
    altered = {"signed": signed, "scrolled": original.crop((0, 200, 1080, 2340)), "other": other.resize((360, 780))}
    put(client, altered | {"original": original, "small": original.resize((360, 780))})
    assert scanned(client, "copy") == [["original", "small"]]


def test_other_words_on_a_photo_are_no_watermark(client):
    memes = {words: scene(25, (480, 360)) for words in ("Room 3058 East", "Hall 7294 West")}
    for words, meme in memes.items():
        ImageDraw.Draw(meme).text((120, 315), words, "white", ImageFont.load_default(32))
    put(client, memes)
    assert scanned(client, "copy") == []


def test_a_product_on_white_may_still_have_a_watermark(client):
    packshot = Image.new("RGB", (400, 400), "white")
    packshot.paste(scene(21, (260, 260)), (70, 50))
    marked = packshot.copy()
    ImageDraw.Draw(marked).text((60, 345), "www.shop.example", "gray", ImageFont.load_default(32))
    put(client, {"marked": marked, "plain": packshot})
    assert scanned(client, "copy") == [["plain", "marked"]]


@pytest.mark.both_stores
def test_a_group_says_which_labels_it_mixes(live):
    client, labels = live.client, {"a": "boot", "b": "clog", "c": None, "d": "boot"}
    client.index({"id": name, "label": label, "image": encoded(scene(22))} for name, label in labels.items())
    client.wait(client.find_duplicates())
    assert [group.labels for group in client.duplicates()] == [["boot", "clog", None]]
    assert "labels differ, so they may not be one thing: boot, clog, no label." in last_scan(live)
    client.delete("c")
    client.update("b", label="boot")
    assert [group.labels for group in client.duplicates()] == [["boot"]]
    assert "labels" not in last_scan(live)


@pytest.mark.both_stores
def test_product_variants_are_at_most_similar_and_keep_their_own_copies(client):
    carton = packaging.Carton(200, "white", 0.08, 0.6, illustration_seed=1, flavour_index=0)
    original = packaging.render_carton(carton)
    variants = {name: packaging.render_carton(vary(carton, Random(0))) for name, vary in packaging.VARIATIONS.items()}
    put(client, {"original": original, "small": original.resize((150, 150))} | variants)
    assert scanned(client, "copy") == [["original", "small"]]
    [result] = client.check_duplicates(encoded(variants["body colour"], quality=70)).results
    kinds = {match.id: match.kind for match in result.matches}
    assert kinds["original"] == "similar"
    assert [name for name, kind in kinds.items() if kind == "copy"] == ["body colour"]


def test_no_two_packshots_are_copies(client, data):
    put(client, {path.stem: path.read_bytes() for path in (data / "packshots/images").iterdir()})
    assert scanned(client, "copy") == []
    assert any(
        {"Tropicana-Golden-Grapefruit", "Tropicana-Mandarin-Morning"} <= set(ids) for ids in listed(client, "similar")
    )


@pytest.mark.both_stores
@pytest.mark.parametrize("stored_fields", [{}, {"proof": 2}], ids=["format 1", "format 2"])
def test_copies_that_an_earlier_release_found_are_only_similar_until_the_next_scan(live, monkeypatch, stored_fields):
    client, twice = live.client, encoded(scene(24))
    put(client, {"large": scene(23), "small": scene(23).resize((200, 150)), "a": twice, "b": twice})
    with monkeypatch.context() as patch:

        def dump(findings):
            return json.dumps(findings.model_dump(mode="json", exclude={"proof"}) | stored_fields)

        patch.setattr(Findings, "model_dump_json", dump)
        assert scanned(client, "copy", similar_within=0) == []
    assert (listed(client, "identical"), listed(client, "similar")) == ([["a", "b"]], [["large", "small"]])
    assert "Scan again" in last_scan(live)
    assert scanned(client, "copy") == [["large", "small"]]


@pytest.mark.both_stores
def test_a_placeholder_with_more_copies_than_neighbours(client):
    same = dict.fromkeys((f"same{number}" for number in range(300)), encoded(scene(12, (96, 72))))
    tagged = {f"tagged{number}": encoded(scene(12, (96, 72)), comment=str(number)) for number in range(70)}
    put(client, same | tagged | {"other": scene(13)})
    assert scanned(client, "identical") == [list(same)]
    assert [set(ids) for ids in listed(client, "copy")] == [{*same, *tagged}]


@pytest.mark.both_stores
def test_groups_follow_deletions_and_replacements(client):
    put(client, {f"width{width}": scene(14).resize((width, width * 3 // 4)) for width in (320, 280, 240)})
    assert scanned(client, "copy") == [["width320", "width280", "width240"]]
    client.delete("width320")
    [group] = client.duplicates("copy")
    assert (group.keep, "280 × 210 against 240 × 180" in group.reason) == ("width280", True)
    put(client, {"width240": scene(15)})
    assert client.duplicate_page().total == 0


@pytest.mark.both_stores
def test_a_dismissal_goes_by_content_and_can_be_undone(client):
    large, small = encoded(scene(16)), encoded(scene(16).resize((200, 150)))
    put(client, {"large": large, "twin": large, "small": small})
    assert scanned(client, "copy") == [["large", "twin", "small"]]
    assert client.dismiss_duplicates(["large", "small"]) == 2
    assert [group.kind for group in client.duplicates()] == ["identical"]
    client.delete("small")
    assert client.check_duplicates(small).results[0].matches == []
    put(client, {"renamed": small})
    client.dismiss_duplicates(["large", "twin"])
    assert scanned(client, None) == []
    client.dismiss_duplicates(["twin", "renamed"], undo=True)
    assert scanned(client, None) == [["large", "renamed"]]  # the twins are still kept apart


@pytest.mark.both_stores
def test_dismissals_are_listed_and_never_meet_in_another_group(client):
    large, small = encoded(scene(21)), encoded(scene(21).resize((200, 150)))
    put(client, {"large": large, "twin": large, "small": small, "other": scene(22)})
    client.dismiss_duplicates(["large", "twin"])
    assert scanned(client, None, similar_within=0) == [["large", "small"]]
    client.dismiss_duplicates(["small", "other"])
    assert [each.ids for each in client.dismissals()] == [["large", "twin"], ["other", "small"]]
    client.delete("other")
    [dismissal] = client.dismissals()
    member = {"id": "twin", "name": "twin", "label": None, "format": "JPEG", "file_bytes": len(large)}
    assert dismissal.members[1].model_dump() == member | {"width": 320, "height": 240}
    client.dismiss_duplicates(dismissal.ids, undo=True)
    assert (client.dismissals(), listed(client, "copy")) == ([], [["large", "twin", "small"]])


@pytest.mark.parametrize("copy", ["x/a (1).jpg", "x/a 2.jpg", "y/a - Kopie.jpg", "x/Copy of b.jpg", "x/b copy.jpg"])
def test_of_identical_files_the_one_with_a_plain_name_is_kept(client, copy):
    put(client, dict.fromkeys((copy, "x/a.jpg", "x/ab.jpg"), encoded(scene(23))))
    assert scanned(client, "identical") == [["x/a.jpg", "x/ab.jpg", copy]]
    assert "its name" in client.duplicates()[0].reason


def test_an_enlargement_yields_to_its_original_and_a_sharpened_thumbnail_does_not_win(client, data):
    photos = sorted((data / "grocery/gallery").glob("*/*_001.jpg"))[::16]
    for number, photo in enumerate(map(Image.open, photos)):
        large, small = (
            photo.resize((round(photo.width * by), round(photo.height * by))) for by in (2 + number % 2, 0.5)
        )
        large = large.filter(ImageFilter.GaussianBlur(number % 3))
        small = small.filter(ImageFilter.UnsharpMask(1, 100, 0))
        put(client, {f"{number} enlarged": large, f"{number} shrunk": small, f"{number} original": photo})
    groups = [[each.split()[1] for each in ids] for ids in scanned(client, "copy", similar_within=0)]
    assert groups == [["original", "enlarged", "shrunk"]] * len(photos)
    assert "enlargement" in client.duplicates()[0].reason


def test_a_soft_original_is_not_taken_for_an_enlargement(client):
    soft = scene(24).resize((640, 480)).filter(ImageFilter.GaussianBlur(6))
    put(client, {"shrunk": soft.resize((256, 192)), "original": soft})
    assert scanned(client, "copy") == [["original", "shrunk"]]


@pytest.mark.both_stores
def test_a_check_stores_nothing_and_a_bad_file_fails_alone(client):
    put(client, {"stored": encoded(scene(17)), "other": scene(18)})
    files = [encoded(scene(17)), b"junk", io.BytesIO(encoded(watermarked(scene(17)))), encoded(scene(19))]
    reply = client.check_duplicates(files, similar_within=0)
    found = {result.position: [(match.id, match.kind) for match in result.matches] for result in reply.results}
    assert found == {0: [("stored", "identical")], 2: [("stored", "copy")], 3: []}
    assert [(failure.position, failure.error.code) for failure in reply.failed] == [(1, "not_an_image")]
    assert client.info().count == 2


@pytest.mark.parametrize("shared_direction", [0, 3])
def test_vectors_are_at_most_similar_on_any_scale_of_cosines(client, shared_direction):
    vectors = np.random.default_rng(0).normal(size=(40, 32))
    vectors[1], vectors[3] = vectors[0] + 0.1 * vectors[1], vectors[2]
    client.create(model="none")
    client.index([{"id": str(row), "vector": vector + shared_direction} for row, vector in enumerate(vectors)])
    assert sorted(scanned(client, "similar")) == [["0", "1"], ["2", "3"]]
    assert client.duplicate_page().total == 2


@settings(max_examples=10)
@given(seed=st.integers(0, 999), within=st.floats(0.02, 0.3))
def test_any_two_of_a_similar_group_are_close(server, seed, within):
    vectors, _ = clustered(80, dimension=4, seed=seed)
    distances = 1 - vectors @ vectors.T
    limit = within * np.quantile(distances[np.triu_indices(80, 1)], 0.9)
    with server.client.using(next(collection_names)) as client:
        client.create(model="none")
        client.index([{"id": str(row), "vector": vector} for row, vector in enumerate(vectors)])
        groups = [[*map(int, ids)] for ids in scanned(client, "similar", similar_within=within)]
    assert max(distances[np.ix_(rows, rows)].max() for rows in groups) < limit + 2e-3
    assert len({row for rows in groups for row in rows}) == sum(map(len, groups))


def test_a_collection_too_large_to_compare_all_pairs(client):
    vectors = np.random.default_rng(0).normal(size=(17_000, 32))
    vectors[1:200:2] = vectors[:200:2] + 0.05 * vectors[1:200:2]
    client.create(model="none")
    client.index([{"id": str(row), "vector": vector} for row, vector in enumerate(vectors)])
    assert scanned(client, "similar") == [[str(row), str(row + 1)] for row in range(0, 200, 2)]


def test_bad_requests(server, client):
    client.create(model="none")
    assert scanned(client, None) == []
    here = f"?collection={client.collection}"
    image = {"files": ("a.jpg", encoded(scene(0)))}
    for response, expected in [
        (server.http.post("/jobs/duplicates?collection=absent"), (404, "collection_not_found")),
        (server.http.get("/duplicates?collection=absent"), (404, "collection_not_found")),
        (server.http.post(f"/jobs/duplicates{here}", json={"similar_within": 2}), (422, "invalid_request")),
        (server.http.get(f"/duplicates{here}&kind=alike"), (422, "invalid_request")),
        (server.http.post(f"/duplicates/dismiss{here}", json={"ids": ["a", "a"]}), (422, "invalid_request")),
        (server.http.post(f"/duplicates/dismiss{here}", json={"ids": ["a", "b"]}), (404, "item_not_found")),
        (server.http.post(f"/duplicates/check{here}", files={"file": b""}), (422, "no_file")),
        (server.http.post(f"/duplicates/check{here}", files=image), (409, "no_model")),
    ]:
        assert error_of(response) == expected
    assert server.http.post(f"/jobs/duplicates{here}").status_code == 202


def test_the_command(server, client, tmp_path):
    where = ("--url", server.url, "--collection", client.collection)
    put(client, {"large": scene(20), "small": scene(20).resize((200, 150))})
    [group] = run_json("duplicates", *where)["groups"]
    assert (group["kind"], group["ids"]) == ("copy", ["large", "small"])
    (tmp_path / "new").mkdir()
    scene(20).convert("L").save(tmp_path / "new/grey.png")
    assert run("duplicates", "--check", tmp_path / "new", *where).stdout.splitlines()[1].split()[:2] == [
        "new/grey.png",
        "copy",
    ]
    assert run_json("duplicates", "--dismiss", "large", "small", *where) == {"dismissed": 2}
    assert run("duplicates", "--dismissed", *where).stdout.split() == ["Not", "duplicates:", "large", "small"]
    assert run("duplicates", "--last", *where).stdout == "No duplicates.\n"
    assert run("duplicates", "large", *where).returncode == 1
