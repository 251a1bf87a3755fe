import json

from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from tests.browser.visitor import in_chromium
from tests.support import picture

IN_MODULE = "async ([name, ...given]) => (await import('./static/parts/conditions.js'))[name](...given)"


def test_a_filter_that_could_be_misread_says_what_is_wrong(visit, visitor, page, shop):
    shop.update("shoes/1.png", label="Nuts, salted", metadata={"brand": "Acme"})
    visit("catalogue")
    for text, seen in {
        "label!=boot price<5": "Put a comma between conditions",
        "price<1,000": "has a comma in a number",
        "price<$50": "$50 is not a plain number",
        "1<price<5": "Write a range as",
        "Nuts, salted": 'write label="Nuts, salted"',
        "prise!=5": "No item has a field named prise",
        "brand<5": "No item has a number as its brand",
        "price<": "needs a field, a sign and a value",
        'label="Nuts, salted"': "1 item passes",
        "boot, price > 1, price<=12.5": "3 items pass",
        "label~SALTED nuts": "1 item passes",
    }.items():
        page.get_by_label("Filter").fill(text)
        page.keyboard.press("Enter")
        visitor.sees(seen)


def test_facets_narrow_a_search_and_the_catalogue(visit, visitor, page, client):
    brands = ('Smith, "Jones" & Co', "Acme", "Acme")
    client.index(
        {"id": f"{n}", "label": f"kind-{n % 2}", "metadata": {"brand": brands[n % 3], "sku": f"x{n}"}}
        | {"image": picture(n)}
        for n in range(12)
    )
    visit("search", text="shoe")
    expect(visitor.cards("Values of brand")).to_have_text(["Acme8", f"{brands[0]}4"])
    expect(visitor.cards("Values of sku")).to_have_count(0)
    page.get_by_title(brands[0], exact=True).click()
    visitor.sees("4 results")
    visitor.cards("Values of label").first.get_by_role("link").click()
    visitor.sees("2 results")
    page.get_by_title(brands[0], exact=True).click()
    visitor.sees("6 results")
    expect(page.get_by_label("Filter")).to_have_value("label=kind-0")

    visit("catalogue", filter='{"label": "kind-0"}')
    page.get_by_title("Acme", exact=True).click()
    expect(visitor.cards("Items")).to_have_count(4)


@in_chromium
def test_any_value_that_is_clicked_is_read_back_as_it_was(visit, page, shop):
    visit("identify")
    words = st.text('ab1 .,"\\<>=!^~{é\n-', min_size=1, max_size=6)

    def ask(*given):
        return page.evaluate(IN_MODULE, list(given))

    @given(words, words | st.booleans() | st.integers(-99, 99))
    def check(field, value):
        text = ask("toggled", "price<5", field, value)
        before, added = ask("parseFilter", text)["$and"]
        assert before == {"price": {"$lt": 5}}
        assert json.dumps(value) in map(json.dumps, added[field]["$in"])
        assert ask("toggled", text, field, value) == "price<5"

    check()
