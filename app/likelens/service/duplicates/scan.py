"""One scan: vectors propose pairs, sketches thin them out, pixels prove copies, and what is left may be similar.

It works on distinct contents, each known by its position, so a placeholder that thousands of items share counts once.
"""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from likelens.common.arrays import Integers, with_room
from likelens.common.pipelines import batched
from likelens.images.matching.comparison import Specimen, Verdict, compare
from likelens.images.matching.sketches import LEAST_FIT, SIDE, fits, has_colour, sketch
from likelens.schemas.duplicates import DuplicateKind
from likelens.service.background.jobs import Run
from likelens.service.duplicates.closeness import CANDIDATES, least_similar_score
from likelens.service.duplicates.decisions import Decisions
from likelens.service.duplicates.enlargements import adds_no_detail, may_be_enlarged
from likelens.service.duplicates.findings import Group
from likelens.service.duplicates.grouping import cliques, copies_of
from likelens.service.duplicates.keeping import Member
from likelens.service.duplicates.links import Links
from likelens.service.embedding.recipes import backbone_in_use
from likelens.store.neighbours import nearest_others
from likelens.store.records import Collection
from likelens.store.tables import Tables
from likelens.store.tables.duplicates import Original

PAGE = 2000
MOST_SIMILAR = 128  # in one group
STAGES = ("read", "neighbours", "sketch", "screen", "prove", "similar")


class Scan:
    def __init__(self, tables: Tables, collection: Collection, run: Run) -> None:
        self._tables, self._collection, self._run = tables, collection, run
        self._table, self._space = tables.duplicates, backbone_in_use(collection)
        self._decisions = Decisions(tables, collection)
        self._originals: list[Original] = []
        self._vectors = np.empty((0, self._space.dimension or 0), np.float16)
        self._verdicts: dict[tuple[int, int], Verdict] = {}
        self._marked: set[str] = set()
        self._grey: set[int] = set()
        self._enlarged_from: dict[int, int] = {}
        self._specimen = lru_cache(64)(self._load)
        self.seconds: dict[str, float] = {}

    def groups(self, similar_within: float) -> list[Group]:
        with self._stage("read"):
            repeated = self._read()
        if not self._originals:
            return []
        with self._stage("neighbours"):
            scores, neighbours = nearest_others(self._vectors, CANDIDATES, self._progress)
        leads = self._leads(neighbours)
        with self._stage("prove"):
            copies = list(self._copies(leads))
        found: dict[DuplicateKind, list[list[int]]] = {"identical": [], "copy": copies, "similar": []}
        for position in repeated:
            found["identical" if self._originals[position].has_image else "similar"].append([position])
        if similar_within:
            with self._stage("similar"):
                least = least_similar_score(self._tables, self._collection, self._space, similar_within)
                spare = {position for group in copies for position in group[1:]}
                found["similar"] += self._similar(np.where(scores >= least, neighbours, -1), least, spare)
        else:
            del found["similar"]
        return [(kind, [*map(self._member, group)]) for kind, groups in found.items() for group in groups]

    def _read(self) -> list[int]:
        """Returns the contents that several items have."""
        counts, after = Counter[str](), 0
        vectors = np.empty(self._collection.count * self._vectors.shape[1], np.float16)
        while True:
            after, originals, page = self._table.page(self._collection, self._space, after, PAGE)
            if not originals or not self._space.dimension:
                return [position for position, count in enumerate(counts.values()) if count > 1]
            fresh = []
            for row, original in enumerate(originals):
                counts[original.content] += 1
                if counts[original.content] == 1:
                    fresh.append(row)
            self._originals += [originals[row] for row in fresh]
            start, end = self._vectors.size, len(self._originals) * self._space.dimension
            vectors = with_room(vectors, end)
            vectors[start:end] = page[fresh].ravel()
            self._vectors = vectors[:end].reshape(-1, self._space.dimension)
            self._progress(len(self._originals) / max(1, self._collection.count))

    def _leads(self, neighbours: Integers) -> Links:
        """The neighbours whose sketches fit."""
        pictured = np.array([original.has_image for original in self._originals])
        with self._stage("sketch"):
            sketches = np.zeros((len(pictured), SIDE, SIDE), np.uint8)
            for position in self._counted(np.flatnonzero(pictured).tolist()):
                if specimen := self._load(position):
                    sketches[position] = sketch(specimen.copy)
        with self._stage("screen"):
            candidates = Links.to_neighbours(np.where(pictured[:, None] & pictured[neighbours], neighbours, -1))
            pairs = []
            for position in self._counted(candidates.linked()):
                for others in batched(candidates.of(position), 4 * CANDIDATES):
                    best = fits(sketches[position], sketches[others]).max(axis=1)
                    pairs += [(position, others[each]) for each in np.flatnonzero(best >= LEAST_FIT)]
            return Links(np.array(pairs, np.int64), len(pictured))

    def _copies(self, leads: Links) -> Iterator[list[int]]:
        """The best picture claims its copies first, so that one group's keeper is never deleted by another."""
        linked = leads.linked()
        for position in linked:
            if (specimen := self._load(position)) and not has_colour(specimen.copy):
                self._grey.add(position)
            self._run.watch()
        waiting, placed, put_back = deque(self._best_first(linked)), set[int](), set[int]()
        while waiting:
            keeper = waiting.popleft()
            self._progress(1 - len(waiting) / len(linked))
            if keeper in placed:
                continue
            copies = copies_of(keeper, lambda known: set(leads.of(known)) - placed, self._compare)
            is_flawed = self._member(keeper).marked or keeper in self._enlarged_from
            if copies and is_flawed and keeper not in put_back:
                put_back.add(keeper)  # it turned out to be watermarked or enlarged, so a better copy goes first
                waiting.append(keeper)
                continue
            placed.update([keeper, *copies])
            for group in cliques(keeper, self._best_first(copies), self._compare, self._stands_in):
                yield [keeper, *self._best_first(group[1:])]

    def _similar(self, near: Integers, least: float, spare: set[int]) -> Iterator[list[int]]:
        """A picture that has copies takes part through its keeper."""
        scenes = {pair for pair, verdict in self._verdicts.items() if verdict.same_scene}
        links, placed = Links.to_neighbours(near, also=list(scenes)), set(spare)
        for keeper in self._counted(self._best_first(links.linked())):
            if keeper in placed:
                continue
            placed.add(keeper)
            free = [keeper, *(other for other in links.of(keeper) if other not in placed)][:MOST_SIMILAR]
            if len(free) == 1:
                continue
            vectors = self._vectors[free].astype(np.float32)
            scores = vectors @ vectors.T
            close, chosen = (scores >= least).tolist(), [0]
            for row in (1 + np.argsort(-scores[0, 1:])).tolist():
                if all(
                    (close[row][other] or _pair(free[row], free[other]) in scenes)
                    and not self._separate(free[row], free[other])
                    for other in chosen
                ):
                    chosen.append(row)
            if len(chosen) > 1:
                placed.update(group := [free[row] for row in chosen])
                yield self._best_first(group)

    def _compare(self, first: int, second: int) -> Verdict:
        pair = _pair(first, second)
        if pair not in self._verdicts:
            self._run.watch()
            one, other = self._specimen(first), self._specimen(second)
            verdict = compare(one, other) if one and other and not self._separate(first, second) else Verdict()
            self._verdicts[pair] = verdict
            self._marked.update(filter(None, [verdict.marked]))
            if verdict.interchangeable:
                self._note_enlargement(*sorted(pair, key=lambda position: self._originals[position].pixels))
        return self._verdicts[pair]

    def _note_enlargement(self, small: int, large: int) -> None:
        if may_be_enlarged(self._originals[large], self._originals[small]):
            one, other, pixels = self._specimen(large), self._specimen(small), self._originals[small].pixels
            if one and other and one.copy != other.copy and adds_no_detail(one.grey, other.grey):
                self._enlarged_from[large] = max(pixels, self._enlarged_from.get(large, 0))

    def _stands_in(self, keeper: int, copy: int) -> bool:
        one, other = self._originals[keeper], self._originals[copy]
        is_exception = self._decisions.of(other.content) or other.taken not in (None, one.taken)
        return not is_exception and self._compare(keeper, copy).interchangeable

    def _separate(self, first: int, second: int) -> bool:
        return self._decisions.separate(self._originals[first].content, self._originals[second].content)

    def _load(self, position: int) -> Specimen | None:
        """None if it was deleted meanwhile."""
        content = self._originals[position].content
        stored = self._table.image(content)
        return Specimen(content, *stored) if stored else None

    def _member(self, position: int) -> Member:
        original = self._originals[position]
        marked, enlarged_from = original.content in self._marked, self._enlarged_from.get(position, 0)
        return Member(original, marked, position in self._grey, enlarged_from)

    def _best_first(self, positions: Iterable[int]) -> list[int]:
        return sorted(sorted(positions), key=lambda position: self._member(position).merits, reverse=True)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] = round(time.perf_counter() - started, 3)

    def _progress(self, share_of_stage: float) -> None:
        count = self._collection.count
        self._run.progress(int(count * (len(self.seconds) + min(1, share_of_stage)) / len(STAGES)), count)

    def _counted(self, positions: list[int]) -> Iterator[int]:
        for done, position in enumerate(positions):
            self._progress(done / len(positions))
            yield position


def _pair(first: int, second: int) -> tuple[int, int]:
    return (first, second) if first < second else (second, first)
