"""The part of the migration to format 3 that SQL cannot express. It is released with that format, and never changes."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

PAGE_SIZE = 1000
HOST_PREFIX = re.compile(r"\A[^/:]*:(?=/(?!/))")  # format 2 stored a directory as HOST:/PATH
Execute = Callable[..., list[Any]]


def migrate_sync_records(execute: Execute) -> None:
    """Create a listing for each synced directory and manifest, and key the synced values by listing id.

    Format 2 keyed them by file name, so `a/products.csv` and `b/products.csv` shared one entry.
    """
    locations = {
        (collection, name): HOST_PREFIX.sub("", location)
        for collection, name, location in execute("SELECT collection, name, location FROM sources")
    }
    column_names: dict[tuple[int, str], set[str]] = defaultdict(set)  # by collection and listing id
    for collection, source in execute("SELECT DISTINCT collection, source FROM items WHERE source IS NOT NULL"):
        column_names[collection, f"{source}/"] = set()
    select = "SELECT key, collection, source, said FROM synced WHERE key > ? AND said LIKE ? ORDER BY key LIMIT ?"
    after = 0
    while rows := execute(select, after, '%"listed"%', PAGE_SIZE):
        updates = []
        for key, collection, source, text in rows:
            said = json.loads(text)
            # The last manifest that was synced set the image, so it becomes the first one listed.
            listed = sorted(said.get("listed", ()), key=lambda name: name.rpartition("/")[0] != source)
            ids = {name.rpartition("/")[2]: name for name in reversed(listed)}
            metadata = {ids.get(name, name): values for name, values in said.get("metadata", {}).items()}
            if len(ids) < len(listed):  # one manifest's values were overwritten, so the item's may be edits
                said["unrecorded"] = True
            for name in listed:
                column_names[collection, name].update(metadata.get(name, ()))
            updates += [key, json.dumps(said | {"listed": listed, "metadata": metadata}, ensure_ascii=False)]
        values = ", ".join(["(CAST(? AS bigint), CAST(? AS text))"] * len(rows))
        update = "UPDATE synced SET said = changed.said FROM changed WHERE synced.key = changed.key"
        execute(f"WITH changed (key, said) AS (VALUES {values}) {update}", *updates)
        after = rows[-1][0]
    for (collection, listing_id), names in column_names.items():
        source, _, manifest = listing_id.rpartition("/")
        state = {
            "location": locations.get((collection, source), source),
            "file_name": manifest or None,
            "column_names": sorted(name for name in names if 0 < len(name) <= 2048),
        }
        insert = "INSERT INTO listings (collection, source, manifest, state) VALUES (?, ?, ?, ?)"
        execute(insert, collection, source, manifest, json.dumps(state))
