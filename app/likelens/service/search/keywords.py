"""Decides which items a query's words lift, and by how much. docs/how-it-works/search.md gives the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from likelens.common.field_paths import VARIANTS
from likelens.errors import InvalidInput
from likelens.filters import AnyOf, Condition, conditions
from likelens.limits import MAX_WORDS
from likelens.store.protocol import Store
from likelens.store.records import Boost, Collection, Item
from likelens.words.splitting import is_code, name_form, sought_words
from likelens.words.tokens import ANY_FIELD, WHOLE_NAME, texts_of, words_by_scope

FIRST, SECOND, THIRD = 12.0, 8.0, 4.0  # bonuses so far apart that no cosine bridges them
TITLES = ("label", "title", "name")
BONUS, BONUS_FOR_RARITY = 0.02, 0.005  # in cosine; the second for each factor of e by which a match narrows the choice
FEW, BONUS_FOR_FEW = 3, 0.02  # a word that the model does not know gives some picture a high cosine by chance
MOST_COUNTED = 1000
MOST_WORDS_TO_RELAX = 6  # a longer phrase is a description, in which some word always matches by chance
FILLERS = frozenset(["a", "an", "and", "at", "by", "for", "in", "of", "on", "or", "the", "to", "with"])


@dataclass(frozen=True)
class Keywords:
    names: tuple[str, ...]  # each phrase as a whole, and the codes in it
    words: tuple[str, ...]

    @classmethod
    def of(cls, phrases: Sequence[str]) -> Keywords:
        text = " ".join(phrases)
        codes = [each for each in text.split()[:MAX_WORDS] if any(map(is_code, sought_words(each)))]
        return cls(tuple(dict.fromkeys(map(name_form, [*phrases, *codes[:4]]))), tuple(sought_words(text)))

    def strict(self, store: Store, collection: Collection) -> tuple[Boost, ...]:
        """For a search by words alone: exact names, then titles with all the words, and then any item with them."""
        if len(self.words) > MAX_WORDS:
            raise InvalidInput("too_many_words", f"A search by words may have at most {MAX_WORDS} different ones.")
        in_titles = [_having(self.words, field) for field in TITLES if self.words]
        tiers = [(self._named(), FIRST), (in_titles, SECOND), ([_having(self.words)] * bool(self.words), THIRD)]
        tests = [test for each, _ in tiers for test in each]
        # The counts only skip tests that match nothing, so they may include hidden items, which saves a filter pass.
        counts = dict(zip(tests, store.count_with_words(replace(collection, hides_items=False), tests, 1), strict=True))
        found = [(tuple(filter(counts.get, each)), bonus) for each, bonus in tiers]
        return tuple(Boost(AnyOf(each) if each[1:] else each[0], bonus) for each, bonus in found if each)

    def gentle(self, store: Store, collection: Collection, strength: float) -> tuple[Boost, ...]:
        """For a hybrid search: exact names come first, and other matches gain the more, the fewer they are."""
        named, words = self._named(), tuple(word for word in self.words if word not in FILLERS)
        tests = [_having(words)] if 0 < len(words) <= MAX_WORDS else []
        counts = store.count_with_words(collection, named + tests, MOST_COUNTED)
        exact = tuple(test for test, count in zip(named, counts, strict=False) if count)
        boosts = [Boost(AnyOf(exact), FIRST)] if exact else []
        matching, count = words, counts[-1] if tests else 0
        if not count and 1 < len(words) <= MOST_WORDS_TO_RELAX:
            matching, count = _most_that_match(store, collection, words)
        if count and matching == words and len(words) == 1 and is_code(words[0]):
            boosts.append(Boost(_having(words), SECOND))
        elif count:
            bonus = BONUS + BONUS_FOR_RARITY * math.log(max(1, store.tables.catalog.estimate_count(collection) / count))
            bonus += BONUS_FOR_FEW * (count <= FEW and matching == words)
            boosts.append(Boost(_having(matching), strength * bonus * len(matching) / len(words)))
        return tuple(boosts)

    def _named(self) -> list[Condition]:
        return [_having((name,), WHOLE_NAME) for name in self.names]


def matched_fields(item: Item, boosts: Sequence[Boost]) -> list[str]:
    """The fields that hold some of the words, if the item has all the words of a boost."""
    if not boosts:
        return []
    texts = [(field, words_by_scope(field, text)) for field, text in texts_of(item.id, item.label, item.metadata)]
    matching: set[str] = set()
    for test in (test for boost in boosts for test in conditions(boost.words)):
        found = [(field, word) for field, words in texts for word in test.operands if word in words.get(test.field, ())]
        if len({word for _, word in found}) == len(test.operands):
            matching.update(field for field, _ in found)
    matching -= {f"{VARIANTS}.{field}" for field in matching}  # a feed stores these values twice
    return list(dict.fromkeys(field for field, _ in texts if field in matching))


def _having(words: Sequence[str], scope: str = ANY_FIELD) -> Condition:
    return Condition(scope, "$contains", tuple(words))


def _most_that_match(store: Store, collection: Collection, words: Sequence[str]) -> tuple[tuple[str, ...], int]:
    """Leave out the words that no item has, and then the most common ones, until some items have all the rest."""
    counts = store.count_with_words(collection, [_having([word]) for word in words], MOST_COUNTED)
    known = [word for count, word in sorted(zip(counts, words, strict=True)) if count]
    for size in range(min(len(known), len(words) - 1), math.ceil(len(words) / 3) - 1, -1):
        if count := store.count_with_words(collection, [_having(known[:size])], MOST_COUNTED)[0]:
            return tuple(known[:size]), count
    return (), 0
