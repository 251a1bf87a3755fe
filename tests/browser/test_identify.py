from playwright.sync_api import expect

from tests.browser.visitor import in_chromium, write_files
from tests.support import picture
from tests.training.catalogues import make_vector_examples


def feedback(client):
    return [each.label for each in client.feedback_page().feedback]


def test_a_photo_is_identified_and_corrected_in_one_tap(visit, visitor, page, shop, tmp_path):
    visit("identify")
    expect(page.locator("input[capture=environment]")).to_have_count(1)
    visitor.picks("Take a photo", write_files(tmp_path, {"photo.png": picture(5)}) / "photo.png")
    reply = shop.identify(picture(5))
    expect(page.get_by_role("heading", level=2)).to_have_text(reply.match.label)
    expect(visitor.cards("Candidates")).to_contain_text([each.label for each in reply.candidates])
    visitor.cards("Candidates").nth(1).get_by_role("button").click()
    visitor.sees(f"Saved as {reply.candidates[1].label}")
    assert feedback(shop) == [reply.candidates[1].label]

    visitor.expects_refusal("404")
    visitor.button("Another product…").click()
    page.get_by_label("Its label").fill("slipper")
    visitor.button("Save").click()
    visitor.sees("No item has the label 'slipper'")
    visitor.button("None of these").click()
    visitor.sees("Saved as none of your products")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert feedback(shop) == [None]


def test_doubtful_photos_and_labels_are_reviewed(visit, visitor, page, client):
    items = ({"id": f"{seed}-{turn}", "label": f"kind-{seed}"} for seed in range(1, 5) for turn in range(4))
    client.index(item | {"image": picture(int(item["id"][0]), (96, 64 + int(item["id"][2])))} for item in items)
    client.update("1-0", label="kind-2")
    for seed in range(50, 55):
        client.identify(picture(seed))
    visit("review")
    photos = page.get_by_role("article")
    expect(photos).to_have_count(4)
    expect(photos.first.locator(".photo img")).to_be_visible()
    photos.first.get_by_role("listitem").first.get_by_role("button").click()
    visitor.sees("1 answer so far")
    visitor.button("Show more").click()
    expect(photos).to_have_count(5)

    expect(visitor.cards("Doubtful labels")).to_contain_text(["Looks like kind-1"])
    visitor.button("Relabel it").click()
    visitor.sees("Saved.")
    assert client.get("1-0").label == "kind-1"
    page.reload()
    visitor.sees("No label looks wrong")
    expect(visitor.button("Show more")).to_have_count(0)


def get_image_space(client):
    [name] = [space.name for space in client.spaces() if "image" in space.serves]
    return name


@in_chromium
def test_retraining_switches_after_a_measured_gain(visit, visitor, page, client):
    examples = make_vector_examples([12] * 10)
    client.create(model="none")
    client.index(
        {"label": label, "vector": vector} for label, vector in zip(examples.labels, examples.vectors, strict=True)
    )
    visit("review")
    visitor.button("Retrain").click()
    visitor.sees("The last training made the space tuned-1, which is now in use")
    visitor.sees("The new space is better than the one in use")
    assert get_image_space(client) == "tuned-1"
    visitor.link("Compare the spaces, or roll back").click()
    expect(page.get_by_role("listitem", name="tuned-1")).to_contain_text("Better than the space then in use")


@in_chromium
def test_retraining_on_one_image_a_product_does_not_switch(visit, visitor, page, client):
    client.index({"label": f"product-{seed}", "image": picture(seed)} for seed in range(40))
    visit("review")
    visitor.button("Retrain").click()
    visitor.sees("The last training made the space tuned-1, which is not in use")
    assert get_image_space(client) == "tiny-clip"
    visitor.link("Compare the spaces, or roll back").click()
    card = page.get_by_role("listitem", name="tuned-1")
    expect(card).to_contain_text("No gain has been measured")
    expect(card).not_to_contain_text("Better")
