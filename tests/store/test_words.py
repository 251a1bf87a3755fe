"""Words against a plain model that knows each word by its number, and so needs no rules of spelling."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.store.plain_model import facet, group_of, passes
from tests.support import error_of, ids, picture, run_json

pytestmark = pytest.mark.both_stores

SPELLINGS = [
    ["milk", "MILK", "Ｍｉｌｋ"],  # noqa: RUF001
    ["crème", "CREME", "cre\u0300me"],
    ["straße", "STRASSE"],
    ["AB-1234", "ab1234", "Ab–1234"],
    ["AB-12345"],
    ["CD-1234"],
    ["牛乳"],
    ["ガス", "カ\u3099ス"],
    ["カス"],
    ["Молоко", "молоко"],
    ["1,5l", "1.5L"],
    ["NEAR"],
    ["not"],
]
words = st.lists(st.integers(0, len(SPELLINGS) - 1), min_size=1, max_size=3, unique=True)
wheres = st.none() | st.builds(lambda n: {"number": {"$lt": n}}, st.sampled_from([20, 700]))


def spelt(numbers, choice):
    return choice.choice([" ", ", ", " ("]).join(choice.choice(SPELLINGS[number]) for number in numbers)


def random_item(number, choice, dimension):
    known = {field: choice.sample(range(len(SPELLINGS)), choice.randint(1, 3)) for field in ("title", "notes")}
    metadata = {field: spelt(numbers, choice) for field, numbers in known.items()} | {"number": number}
    vector = np.random.default_rng(choice.getrandbits(32)).normal(size=dimension)
    item = {"id": f"i{number}", "label": f"x{choice.randrange(99)}", "metadata": metadata}
    return item | {"vector": vector / np.linalg.norm(vector)}, known


@pytest.fixture(scope="module")
def server(live_server, tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("words") / "data") as live:
        yield live


@pytest.fixture(scope="module", params=["flat", "ivf", "no model"])
def shop(request, server):
    """Changed in every way that a write can, beside other collections with the same words."""
    choice, has_model = random.Random(request.param), request.param != "no model"
    with server.client.using(request.param.replace(" ", "-")) as client:
        dimension = client.create(*((None, request.param) if has_model else ("none",))).spaces[0].dimension or 8
        model = {}
        for numbers in (range(1000), range(900, 1500)):
            made = {f"i{number}": random_item(number, choice, dimension) for number in numbers}
            assert not client.index([item for item, _ in made.values()]).failed
            client.wait_until_idle()
            model |= made
        for number in range(40):
            (item, known), (old, _) = random_item(number, choice, dimension), model[f"i{number}"]
            client.update(item["id"], label=item["label"], metadata=item["metadata"])
            model[item["id"]] = item | {"vector": old["vector"]}, known
        gone = [key for key, (item, known) in model.items() if 0 in known["notes"] and item["metadata"]["number"] < 300]
        assert client.delete(filter={"notes": {"$contains": "Milk"}, "number": {"$lt": 300}}) == len(gone) > 0
        yield client, {key: pair for key, pair in model.items() if key not in gone}, has_model


def tier(known, sought):
    """0 for the exact title, 1 for a title with all the words, 2 for any other match, and 3 for none."""
    # A code in a longer phrase also names an item whose title is that code.
    is_named = known["title"] == sought or (len(known["title"]) == 1 and known["title"][0] in {3, 4, 5} & {*sought})
    tests = [is_named, {*sought} <= {*known["title"]}, {*sought} <= {*known["title"], *known["notes"]}, True]
    return tests.index(True)


@given(sought=words, where=wheres, negated=st.booleans(), choice=st.randoms(use_true_random=True))
def test_contains_passes_the_items_whose_field_has_the_words(shop, sought, where, negated, choice):
    client, model, _ = shop
    test = {"$contains": spelt(sought, choice)}
    found = client.items({"title": {"$not": test} if negated else test} | (where or {}))
    assert {item.id for item in found} == {
        key
        for key, (item, known) in model.items()
        if passes(item, where) and ({*sought} <= {*known["title"]}) != negated
    }


@given(
    sought=words.filter(lambda numbers: 3 not in numbers),  # its spellings are one word, but not one exact name
    where=wheres,
    group=st.booleans(),
    size=st.sampled_from([45, 200]),
    choice=st.randoms(use_true_random=True),
)
def test_pages_of_a_keyword_search_hold_each_match_once_with_the_exact_first(shop, sought, where, group, size, choice):
    client, model, has_model = shop
    matches = [item for item, known in model.values() if tier(known, sought) < 3 and passes(item, where)]
    options = {"text": spelt(sought, choice), "mode": "keyword", "filter": where, "group": group, "k": size}
    first = client.search_text(**options, facets=["label"])
    assert first.total == len({group_of(item, group) for item in matches})
    assert [(each.value, each.count) for each in first.facets["label"]] == facet(matches, "label", group)
    found = first.results + [
        each
        for offset in range(size, first.total + 1, size)
        for each in client.search_text(**options, offset=offset).results
    ]
    assert sorted(group_of(model[each.id][0], group) for each in found) == sorted(
        {group_of(each, group) for each in matches}
    )
    tiers = [tier(model[each.id][1], sought) for each in found]
    assert tiers == sorted(tiers)
    for result in found:
        assert (result.score is not None) == has_model
        assert result.matched
        assert all({*model[result.id][1][field]} & {*sought} for field in result.matched)


@given(sought=words, where=wheres, group=st.booleans(), with_item=st.booleans())
def test_a_hybrid_search_reorders_but_neither_repeats_nor_skips(shop, sought, where, group, with_item):
    client, model, has_model = shop
    phrase = " ".join(SPELLINGS[number][0] for number in sought)
    terms = [{"text": phrase}] + [{"id": "i1400"}] * (with_item or not has_model)
    where = {"number": {"$lt": 400}} | (where or {})
    sizes = [(0, 7), (7, 93), (100, 700)]
    found = [
        each
        for offset, k in sizes
        for each in client.search_query(terms, k, offset=offset, filter=where, group=group).results
    ]
    passing = [item for item, _ in model.values() if passes(item, where)]
    assert sorted(group_of(model[each.id][0], group) for each in found) == sorted(
        {group_of(each, group) for each in passing}
    )
    if 3 not in sought:
        named = {group_of(item, group) for item in passing if tier(model[item["id"]][1], sought) == 0}
        assert {group_of(model[each.id][0], group) for each in found[: len(named)]} == named
    if len(terms) == 1:
        [vector] = client.embed(texts=phrase).vectors
        assert [each.score for each in found] == pytest.approx(
            [model[each.id][0]["vector"] @ vector for each in found], abs=1e-4
        )


@given(
    st.lists(st.sampled_from([*"\"'*:^(){}&|!<>-+\\%_;?$", " OR ", " NOT ", "--", "\0", " "]), max_size=6).map("".join)
)
def test_what_a_user_types_is_never_syntax(shop, noise):
    client, *_ = shop
    plain = " ".join(["milk", *(word for word in ("or", "not") if word.upper() in noise)])
    for typed in (f"{noise} milk", f"milk {noise}"):
        counts = [client.search_text(each, mode="keyword", facets=["label"]).facets for each in (typed, plain)]
        assert counts[0] == counts[1]
        where = {"title": {"$contains": typed.replace("\0", "")}}
        assert (
            client.facets([noise.replace("\0", "") + "x"], where).total
            == client.facets([], {"title": {"$contains": plain}}).total
        )


def test_names_of_every_kind_come_first_and_follow_edits_backups_and_restarts(live_server, tmp_path):
    values = {
        "a": {"sku": ["AB-1234", "AB-1235"], "barcode": 7310865004703, "title": "Galaxy S24+"},
        "b": {"sku": "AB-1234-XL", "title": "Galaxy S24", "body": "<p>Fits <b>AB-1234</b> &amp; more</p>"},
        "c": {"title": "明治おいしい牛乳 900ml", "maker": {"Name": "Levi’s™"}, "link": "https://shop.example/galaxy"},
        "Photos/D.jpg": {"id": "shadowed"},
    }
    with live_server(tmp_path / "data") as live:
        client = live.client
        client.index({"id": key, "metadata": each, "image": picture(n)} for n, (key, each) in enumerate(values.items()))

        def found(phrase, mode="keyword", k=10):
            return [(each.id, *each.matched) for each in client.search_text(phrase, k, mode=mode).results]

        assert found("ab-1234") == found("ab-1234", "hybrid", 2) == [("a", "sku"), ("b", "body")]
        assert found("7310865004703") == found("a case for 7310865004703", "hybrid", 1) == [("a", "barcode")]
        assert [found(title, "hybrid", 1) for title in ("galaxy s24+", "GALAXY S24")] == [
            [("a", "title")],
            [("b", "title")],
        ]
        assert found("牛乳") == found("おいしい牛乳") == found("牛") == [("c", "title")]
        assert found("levis") == [("c", "maker.Name")]
        assert found("photos/d.jpg") == [("Photos/D.jpg", "id")]
        assert found("shadowed") == [("Photos/D.jpg", "metadata.id")]
        assert found("photos") == found("amp") == found("example") == found("?!") == []
        assert client.search_text("ab-1234", mode="visual").results[0].matched is None
        for field, text in (
            ("id", "photos"),
            ("link", "galaxy"),
            ("metadata.maker.Name", "LEVI"),
            ("metadata.id", "shadowed"),
        ):
            assert client.facets([], {field: {"$contains": text}}).total == 1
        assert (
            client.index([{"id": "b", "metadata": {"body": None, "title": "Pixel"}, "image": picture(9)}]).indexed == 1
        )
        client.backup(tmp_path / "all.backup")
        for body, code in (
            ({"text": "x", "filter": {"title": {"$contains": "?!"}}}, "invalid_filter"),
            ({"text": " ".join(map(str, range(65))), "mode": "keyword"}, "too_many_words"),
        ):
            assert error_of(live.http.post("/search/text", json=body)) == (422, code)
    run_json("restore", tmp_path / "all.backup", data=tmp_path / "restored")
    with live_server(tmp_path / "data") as again, live_server(tmp_path / "restored", database_url=None) as restored:
        for client in (again.client, restored.client):
            assert ids(client.search_text("galaxy", mode="keyword")) == ["a"]
            assert ids(client.search_text("pixel", mode="keyword")) == ["b"]


def test_a_word_that_few_items_have_outweighs_a_chance_likeness_but_not_a_plain_one(live_server, tmp_path):
    with live_server(tmp_path / "data") as live:
        client = live.client
        [phrase] = np.array(client.embed(texts="osterlen").vectors)
        aside = np.linalg.svd(phrase[None])[2][1]

        def item(name, cosine, title="plain"):
            return {
                "id": name,
                "metadata": {"title": title},
                "vector": cosine * phrase + (1 - cosine**2) ** 0.5 * aside,
            }

        client.index([item("alike", 0.17), item("chance", 0.15), item("kiwi", 0.1, "Kiwi from Österlen")])
        client.index(item(f"other-{number}", 0) for number in range(27))
        assert ids(client.search_text("osterlen", 3)) == ["alike", "kiwi", "chance"]
        client.index(item(f"other-{number}", 0, "Also from Österlen") for number in range(3))
        assert ids(client.search_text("osterlen", 3)) == ["alike", "chance", "kiwi"]
