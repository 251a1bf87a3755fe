"""The last scan. It is kept by content, and shown as the items and decisions are now."""

import time
from collections.abc import Iterator

from pydantic import BaseModel

from likelens.errors import NotFound
from likelens.schemas.duplicates import DuplicateGroup, DuplicateKind, DuplicatePage, GroupMember
from likelens.service.duplicates.decisions import Decisions
from likelens.service.duplicates.keeping import Member, reason_to_keep
from likelens.service.duplicates.members import members_by_id, plain_names_first
from likelens.service.embedding.recipes import backbone_in_use
from likelens.store.records import Collection
from likelens.store.tables import Tables

BLOB = "duplicates"
PROOF = 3  # goes up whenever the proof stops accepting a kind of pair
UNPROVEN = "An earlier release took these for copies, but they may be different products or documents. Scan again."
Group = tuple[DuplicateKind, list[Member]]


class Findings(BaseModel, defer_build=True):
    scanned: float
    groups: list[Group]
    proof: int = 1

    def shown_as(self, kind: DuplicateKind) -> DuplicateKind:
        return "similar" if kind == "copy" and self.proof < PROOF else kind


def save(tables: Tables, collection: Collection, groups: list[Group]) -> None:
    findings = Findings.model_construct(scanned=time.time(), groups=groups, proof=PROOF)
    now = tables.catalog.get(collection.name)
    if now.key != collection.key:
        raise NotFound("collection_not_found", f"The collection {collection.name!r} was deleted during the scan.")
    tables.blobs.put(backbone_in_use(now).key, BLOB, findings.model_dump_json().encode())


def page(tables: Tables, collection: Collection, kind: DuplicateKind | None, offset: int, limit: int) -> DuplicatePage:
    # A scan is stored with the space that it used, and holds after a switch too.
    stored = filter(None, (tables.blobs.find(space.key, BLOB) for space in collection.spaces))
    last = max(map(Findings.model_validate_json, stored), key=lambda findings: findings.scanned, default=None)
    if last is None:
        return DuplicatePage(groups=[], total=0, scanned=None)
    wanted = [group for group in last.groups if kind in (None, last.shown_as(group[0]))]
    decisions = Decisions(tables, collection)
    standing = list(_standing(tables, collection, wanted, decisions))
    listed = standing[offset : offset + limit]
    known = members_by_id(tables, collection, [each for _, twins in listed for ids in twins for each in ids])
    groups = []
    for (found_as, files), twins in listed:
        members: list[GroupMember] = []
        for file, ids in zip(files, twins, strict=True):
            same = plain_names_first([known[item_id] for item_id in ids if item_id in known])
            # Identical files that the user has kept apart must not meet again in another group.
            members += same[:1] if decisions.separate(file.original.content, file.original.content) else same
        if members:  # or else they were deleted just now
            reason = reason_to_keep(files, by_name=members[0].id != twins[0][0])
            shown_as = last.shown_as(found_as)
            groups.append(_shown(shown_as, members, reason if shown_as == found_as else UNPROVEN))
    return DuplicatePage(groups=groups, total=len(standing), scanned=last.scanned)


def _shown(kind: DuplicateKind, members: list[GroupMember], reason: str) -> DuplicateGroup:
    ids, labels = [each.id for each in members], list(dict.fromkeys(each.label for each in members))
    return DuplicateGroup(kind=kind, ids=ids, keep=ids[0], reason=reason, labels=labels, members=members)


def _standing(
    tables: Tables, collection: Collection, groups: list[Group], decisions: Decisions
) -> Iterator[tuple[Group, list[list[str]]]]:
    """Each group with the ids that have each of its files."""
    ids = tables.duplicates.ids(collection, [member.original.content for _, members in groups for member in members])
    for kind, members in groups:
        kept, taken = [], set[str]()
        for member in members:
            content = member.original.content
            if content in ids and not decisions.of(content) & taken:
                kept.append(member)
                taken |= decisions.of(content)
        if len(members) == 1:
            content = members[0].original.content
            stands = len(ids.get(content, ())) > 1 and not decisions.separate(content, content)
        else:
            stands = len(kept) > 1
        if stands:
            yield (kind, kept), [ids[member.original.content] for member in kept]
