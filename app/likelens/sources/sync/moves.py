"""Finds the files that were renamed within a source, so that their edits and vectors can follow them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from likelens.schemas.sources import Move, SyncedFile
from likelens.sources.entries import Entry
from likelens.sources.protocol import Source

MOVES_PER_REQUEST = 1000
MATCH_ORDER = (("mtime", "name"), ("mtime",), ("id",), ("name",), ())  # what two files share besides their bytes


def get_size(stamp: str | None) -> str:
    return (stamp or "").partition(":")[0]


def get_size_and_mtime(stamp: str | None) -> str:
    return ":".join((stamp or "").split(":")[:2])


def find_moves(source: Source, departed: dict[str, SyncedFile], arrivals: Iterable[Entry]) -> list[Move]:
    """Pair files of equal content, the surest pairs first. A rename keeps the modification time; a copy seldom does.

    `departed` has, by relative path, the stored files that are no longer at that path unchanged.
    """
    by_size: dict[str, list[SyncedFile]] = defaultdict(list)
    for file in departed.values():
        by_size[get_size(file.stamp)].append(file)
    unmatched: dict[str, Move] = {}
    for entry in arrivals:
        new_id, stamp = entry.fields["id"], entry.fields["stamp"]
        if any(file.id != new_id for file in by_size.get(get_size(stamp), ())) and (content := entry.compute_hash()):
            unmatched[new_id] = Move(old=new_id, new=new_id, content=content, stamp=stamp)
    gone_ids = {file.id for relative, file in departed.items() if unmatched and source.is_gone(relative)}
    available, moves = {file.id: file for file in departed.values()}, []
    for traits in MATCH_ORDER if unmatched else ():
        candidates = defaultdict(list)
        for file in reversed(available.values()):
            if "mtime" in traits or "id" in traits or file.id in gone_ids:
                candidates[_build_match_key(traits, file.id, file.content, file.stamp)].append(file.id)
        for move in list(unmatched.values()):
            if old_ids := candidates[_build_match_key(traits, move.new, move.content, move.stamp)]:
                move.old = available.pop(old_ids.pop()).id
                moves.append(unmatched.pop(move.new))
    return [move for move in moves if move.old != move.new]


def _build_match_key(traits: tuple[str, ...], item_id: str, content: str, stamp: str | None) -> tuple[str, ...]:
    values = {"mtime": get_size_and_mtime(stamp), "id": item_id, "name": item_id.rpartition("/")[2]}
    return content, *(values[trait] for trait in traits)


def batch_moves(moves: list[Move]) -> Iterator[list[Move]]:
    """A file that takes another's name must move in the same request as that other."""
    by_old, by_new = {move.old: move for move in moves}, {move.new: move for move in moves}
    batch: list[Move] = []
    while by_old:
        chain = [by_old.popitem()[1]]
        for move in chain:
            previous = by_new.get(move.old)
            chain += [by_old.pop(old) for old in (move.new, previous and previous.old) if old and old in by_old]
        batch += chain
        if len(batch) >= MOVES_PER_REQUEST or not by_old:
            yield batch
            batch = []
