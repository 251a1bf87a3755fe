import io
import time

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from likelens.service.embedding.recipes import identity_of
from tests.browser.visitor import in_chromium, write_files
from tests.service.test_spaces import head_for
from tests.support import eventually, picture


def test_figures_and_failed_queries_are_the_servers(visit, visitor, page, server, shop):
    reply = server.http.get(f"/metrics/recall?collection={shop.collection}&details=true").json()
    visit("quality")
    retrieval = page.get_by_role("region", name="Retrieval")
    for name in ("Recall@1", "Recall@10", "MAP@R"):
        figure = f"{100 * reply['retrieval'][name.lower()]:.1f}"
        expect(retrieval.get_by_role("meter", name=name, exact=True)).to_have_attribute("aria-valuenow", figure)
    expect(page.get_by_role("meter", name="By picture")).to_have_attribute("aria-valuenow", "100.0")

    misses = {outcome["id"]: outcome for outcome in reply["outcomes"] if outcome["found"]}
    visitor.sees(f"{len(misses)} queries found another label first")
    rows = page.get_by_role("region", name="Failed queries").get_by_role("listitem")
    miss = misses[rows.first.get_by_role("button").first.get_attribute("title")]
    expect(rows.first.locator("figcaption")).to_have_text([miss["label"], *(each["label"] for each in miss["found"])])
    visitor.button("Show more").click()
    expect(rows).to_have_count(8)
    rows.first.get_by_role("button").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(miss["id"])

    page.get_by_label("Label", exact=True).fill(miss["found"][0]["label"])
    with page.expect_response("**/metrics/recall*"):
        page.keyboard.press("Enter")
    expect(page.locator(".query").get_by_label(f"Details of {miss['id']}")).to_have_count(0)
    expect(rows).to_have_count(8)


@in_chromium
def test_a_folder_of_queries_is_scored_and_not_stored(visit, visitor, page, shop, tmp_path):
    files = {"boot/right.png": picture(0), "boot/wrong.png": picture(1), "Boots/odd.png": picture(4)}
    folder = write_files(tmp_path / "queries", files | {"boot/broken.png": b"no picture"})
    visit("quality")
    visitor.picks("Test a folder", folder)
    visitor.sees("2 queries of your own")
    recall = page.get_by_role("region", name="Retrieval").get_by_role("meter").first
    expect(recall).to_have_attribute("aria-valuenow", "50.0")
    query = page.get_by_role("region", name="Failed queries").get_by_role("figure").first
    query.scroll_into_view_if_needed()
    expect(query.locator("img")).to_be_visible()
    expect(query).to_contain_text("wrong.png")
    expect(visitor.cards("Files that are not scored")).to_contain_text(
        ["odd.png No item has the label Boots", "broken"]
    )
    assert shop.info().count == 40

    page.get_by_label("Details of shoes/1.png").click()
    page.get_by_label("Label", exact=True).fill("boot")
    page.keyboard.press("Enter")
    expect(recall).to_have_attribute("aria-valuenow", "100.0")


@in_chromium
def test_spaces_are_compared_on_a_folder_then_switched_rolled_back_and_deleted(
    visit, visitor, page, shop, server, tmp_path
):
    identity = identity_of(server.service.store.tables.catalog.get(shop.collection).image_space)
    shop.wait(shop.add_space(head_for(identity, 48)))
    visit("quality")
    visitor.picks("Test a folder", write_files(tmp_path, {"boot/0.png": picture(0), "clog/1.png": picture(1)}))
    tuned, untrained = (page.get_by_role("listitem", name=name) for name in ("tuned-1", "tiny-clip"))
    expect(page.get_by_text("On your 2 queries")).to_have_count(2)
    expect(page.get_by_role("button", name="Roll back")).to_have_count(0)

    visitor.button("Switch to this").click()
    visitor.sees("2 queries of your own · tuned-1")
    visitor.link("Search").click()
    visitor.sees("Find it by how it looks")
    page.go_back()
    expect(page.get_by_text("On your 2 queries")).to_have_count(2)
    visitor.button("Forget the folder").click()
    visitor.sees("which flatters it")

    visitor.button("Roll back to tiny-clip").click()
    expect(untrained).to_contain_text("serves pictures")
    expect(page.get_by_role("button", name="Roll back")).to_have_count(0)
    expect(tuned).to_contain_text("On the catalogue")  # a measurement that the deletion overtakes gets a 404
    tuned.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog", name="Delete the space tuned-1?").get_by_role("button", name="Delete").click()
    expect(tuned).to_have_count(0)
    assert [space.name for space in shop.spaces()] == ["tiny-clip"]


def halfway_for_ever(run):
    while True:
        run.progress(20, 40)
        time.sleep(0.05)


def noisy(seed, turn):
    pixels = np.asarray(Image.open(io.BytesIO(picture(seed))), float)
    other = np.asarray(Image.open(io.BytesIO(picture(1000 * seed + turn))), float)
    return ((pixels + other) / 2).astype(np.uint8)


@in_chromium
def test_a_fine_tune_is_started_once_and_has_a_report(visit, visitor, page, client):
    client.index({"label": f"kind-{seed}", "image": noisy(seed, turn)} for seed in range(1, 7) for turn in range(10))
    visit("quality")
    visitor.sees("Are the results right?")  # until then, the button may still move
    visitor.button("Fine-tune").dblclick(delay=200)
    expect(visitor.cards("Jobs").filter(has_text="Fine-tuning")).to_contain_text(["done"])
    tuned, untrained = (page.get_by_role("listitem", name=name) for name in ("tuned-1", "tiny-clip"))
    expect(tuned.get_by_role("meter", name="Recall@1 after")).to_be_visible()
    expect(untrained.get_by_role("meter", name="MAP@R")).to_be_visible()
    with page.expect_popup() as report:
        tuned.get_by_role("link", name="Open the report").click()
    expect(report.value.get_by_role("heading", level=1)).to_have_text("Fine-tune report")
    report.value.close()
    assert [job.kind for job in client.jobs() if job.collection == client.collection].count("finetune") == 1


@in_chromium
def test_a_late_cancel_leaves_no_space(visit, visitor, page, server, shop, monkeypatch):
    def trained(run, _):
        identity = identity_of(server.service.store.tables.catalog.get(shop.collection).image_space)
        return {"space": server.service.spaces.add_trained(shop.collection, head_for(identity, 48)).name}

    monkeypatch.setattr(server.service.finetuning, "_train", trained)
    monkeypatch.setattr(server.service.spaces, "fill", lambda _name, _space, run: halfway_for_ever(run))
    visit("quality")
    visitor.sees("Are the results right?")
    visitor.button("Fine-tune").click()
    expect(visitor.button("Fine-tune")).to_be_disabled()
    expect(page.get_by_role("listitem", name="tuned-1")).to_contain_text("It does not have every item yet")
    expect(visitor.cards("Jobs").first).to_contain_text("50%")
    visitor.button("Cancel").click()
    eventually(lambda: len(shop.spaces()) == 1)
    expect(page.get_by_role("listitem", name="tuned-1")).to_have_count(0)


def test_a_running_job_shows_its_progress_or_an_outage_and_can_be_cancelled(
    visit, visitor, page, server, shop, monkeypatch
):
    _, thread = server.service.jobs._kinds["index"]
    monkeypatch.setitem(server.service.jobs._kinds, "index", (halfway_for_ever, thread))
    job = server.service.jobs.start("index", shop.collection, {})
    visit("search")
    page.get_by_role("link", name="Indexing 50%").click()
    visitor.sees("20 of 40")

    visitor.expects_refusal("ERR_FAILED")
    page.route("**/jobs", lambda route: route.abort())
    visitor.sees("What you see may be out of date")
    expect(visitor.cards("Jobs").first).to_contain_text("unknown")
    page.unroute("**/jobs")
    expect(page.get_by_text("may be out of date")).to_have_count(0)
    visitor.button("Cancel").click()
    visitor.sees("cancelled")
    assert shop.job(job.id).state == "cancelled"


def test_without_labels_it_says_how_to_get_figures(visit, visitor, page, client):
    client.index([picture(1), picture(2)])
    visit("quality")
    visitor.sees("Label images in the catalogue")
    client.index({"label": "mug", "image": picture(seed)} for seed in range(3, 9))
    visitor.button("Measure again").click()
    visitor.sees("only one label")
    expect(page.get_by_role("meter", name="Recall@1")).to_have_count(0)
