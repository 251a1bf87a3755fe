"""The items of a group, as users see them."""

import re
from pathlib import PurePosixPath

from likelens.common.pipelines import batched
from likelens.schemas.duplicates import GroupMember
from likelens.store.records import Collection, Item
from likelens.store.tables import Tables
from likelens.store.tables.duplicates import Original
from likelens.store.tables.items import PAGE

_MARKED_AS_COPY = re.compile(r"\(\d{1,3}\)$|^copy of |[ _-]copy( \d+)?$")
_SEPARATOR = re.compile(r"[\W_]")


def members_by_id(tables: Tables, collection: Collection, ids: list[str]) -> dict[str, GroupMember]:
    members: dict[str, GroupMember] = {}
    for some in batched(ids, PAGE):  # so that only a few items' metadata is held at once
        items = tables.items.by_id(collection, some).values()
        files = tables.duplicates.originals(list({item.content for item in items}))
        members |= {item.id: _member(item, files.get(item.content)) for item in items}
    return members


def _member(item: Item, file: Original | None) -> GroupMember:
    names = (item.metadata.get("path"), item.metadata.get("filename"), item.id)  # an upload's id is only a hash
    facts = {name: getattr(file, name) for name in ("width", "height", "file_bytes", "format")} if file else {}
    return GroupMember(
        id=item.id, name=next(each for each in names if isinstance(each, str)), label=item.label, **facts
    )


def plain_names_first(twins: list[GroupMember]) -> list[GroupMember]:
    """Last come those whose names say that they were copied: `a (1).jpg`, or `a 2.jpg` beside `a.jpg`."""
    stems = {each.id: PurePosixPath(each.name).stem.lower() for each in twins}
    known = set(stems.values())

    def is_copied(member: GroupMember) -> bool:
        stem = stems[member.id]
        extends_another = any(stem[: found.start()] in known for found in _SEPARATOR.finditer(stem))
        return extends_another or bool(_MARKED_AS_COPY.search(stem))

    return sorted(twins, key=is_copied)
