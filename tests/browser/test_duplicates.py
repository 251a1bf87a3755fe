from playwright.sync_api import expect

from tests.support import picture


def keeps(page, *ids):
    """Ticks these alone, on a page with one group."""
    page.get_by_role("checkbox", checked=True).click()
    for item_id in ids:
        page.get_by_label(f"Keep {item_id}", exact=True).check()


def test_groups_are_found_dismissed_and_cleaned_up(visit, visitor, page, client):
    copies = {"a/1": 1, "a/2": 1, "b/1": 2, "b/2": 2, "b/3": 2, "alone": 3}
    client.index({"id": name, "image": picture(seed)} for name, seed in copies.items())
    visit("duplicates")
    visitor.sees("Not scanned yet")
    visitor.button("Scan for duplicates").click()
    visitor.sees("2 groups")
    pair, triple = (
        visitor.cards("Groups").filter(has_text="Identical files").filter(has_text=x) for x in ("a/1", "b/1")
    )
    expect(triple.locator("img")).to_have_count(3)
    expect(triple.locator("label").filter(has_text="suggested").get_by_role("checkbox")).to_be_checked()

    page.get_by_label("Kind").select_option("copy")
    visitor.sees("None of this kind")
    page.go_back()
    pair.get_by_role("button", name="Not a duplicate").click()
    visitor.sees("1 group ·")
    expect(pair).to_be_focused()
    page.reload()
    visitor.sees("1 group ·")

    visitor.expects_refusal("404")  # its thumbnail may still be on the way
    visitor.expects_refusal("409")
    keeps(page, "b/1")
    visitor.button("Delete the others").click()
    client.delete("b/1", keep="b/2")  # someone else, while the question is open
    visitor.button("Delete").click()
    visitor.sees("b/1 is gone")
    expect(page.get_by_role("checkbox")).to_have_count(2)

    keeps(page, "b/3")
    visitor.button("Delete the other").click()
    visitor.button("Delete").click()
    visitor.sees("No duplicates")
    assert {item.id for item in client.items()} == {"a/1", "a/2", "b/3", "alone"}


def test_no_group_is_skipped_when_one_is_settled_between_pages(visit, visitor, page, client):
    client.index({"id": f"{seed}{copy}", "image": picture(seed)} for seed in range(14) for copy in "ab")
    visit("duplicates", kind="identical")
    visitor.button("Scan for duplicates").click()
    visitor.sees("14 groups")
    visitor.button("Not a duplicate").first.click()
    visitor.sees("13 groups")
    visitor.button("Load more").click()
    expect(page.get_by_role("checkbox")).to_have_count(28)
    assert len(set(page.locator(".name").all_text_contents())) == 28


def test_only_members_that_are_shown_are_deleted(visit, visitor, page, client):
    ids = [f"shoe{number:03}" for number in range(150)]
    client.index([{"id": name, "label": "boot", "image": picture(1)} for name in ids[:50]])
    client.index([{"id": name, "label": "clog", "image": picture(1)} for name in ids[50:]])
    visit("duplicates")
    visitor.button("Scan for duplicates").click()
    visitor.sees("Their labels differ, so they may not be one thing: boot, clog.")
    shown = page.locator(".name").all_text_contents()
    assert len(shown) == 12

    visitor.expects_refusal("404")  # thumbnails may still be on the way
    keeps(page, shown[3])
    visitor.button("Delete the 11 others shown").click()
    visitor.sees("Keep one and delete 11 items, though the group's labels differ?")
    visitor.button("Delete").click()
    visitor.button("Show all 139").click()
    assert {item.id for item in client.items()} == {*ids} - {*shown} | {shown[3]}

    expect(page.get_by_role("checkbox")).to_have_count(139)
    expect(page.locator(".members .caution").filter(has_text="clog")).to_have_count(100)
    keeps(page, "shoe149")
    visitor.button("Delete the others").click()
    visitor.button("Delete").click()
    visitor.sees("No duplicates")
    assert [item.id for item in client.items()] == ["shoe149"]


def test_the_choice_of_keepers_outlasts_an_edit_and_the_question_names_them(visit, visitor, page, client):
    ids = [f"holidays/2024/a very long name of a folder/IMG_000{n}.png" for n in (1, 2, 3)]
    client.index([{"id": name, "label": "sea", "image": picture(1)} for name in ids])
    client.wait(client.find_duplicates())
    visit("duplicates")
    expect(page.locator(".name mark")).to_have_text(["1", "2", "3"])
    expect(page.locator(".tile").first).to_contain_text(f"sea96 × 64 · {len(picture(1)) / 1000:.3g} kB PNG")
    keeps(page, *ids[1:])
    visitor.button(f"Details of {ids[1]}").click()
    page.get_by_label("Label", exact=True).fill("lake")
    page.keyboard.press("Enter")
    visitor.sees("Their labels differ")

    visitor.expects_refusal("404")  # its thumbnail may still be on the way
    visitor.button("Delete the other").click()
    expect(visitor.cards("To keep")).to_contain_text(["IMG_0002", "IMG_0003"])
    expect(visitor.cards("To delete")).to_contain_text(["IMG_0001"])
    visitor.button("Delete").click()
    visitor.sees("No duplicates")
    assert [item.id for item in client.items()] == ids[1:]


def test_a_double_click_dismisses_one_group_and_each_dismissal_can_be_undone(visit, visitor, page, client):
    client.index({"id": f"{seed}{copy}", "image": picture(seed)} for seed in range(3) for copy in "ab")
    client.wait(client.find_duplicates())
    visit("duplicates", kind="identical")
    place = visitor.button("Not a duplicate").first.bounding_box()
    for _ in range(2):
        page.mouse.click(place["x"] + 9, place["y"] + 9)
        visitor.sees("2 groups")
    visitor.button("Not a duplicate").last.dblclick()
    visitor.sees("1 group ·")
    assert [each.ids for each in client.dismissals()] == [["0a", "0b"], ["2a", "2b"]]
    visitor.button("Undo").first.click()
    visitor.sees("2 groups")

    page.get_by_label("Kind").select_option("dismissed")
    expect(visitor.cards("Members")).to_contain_text(["2a", "2b"])
    visitor.button("Undo").click()
    visitor.sees("Nothing is dismissed")
    assert len(client.duplicates("identical")) == 3
