"""Finds the items that a manifest once listed and lists no more, and removes them."""

from collections.abc import Iterator

from likelens.common.pipelines import batched
from likelens.schemas.sources import DelistRequest, MissingItems, format_listing_id, origin_digest
from likelens.sources.sync.prune_guard import check_prunable
from likelens.store.records import Collection
from likelens.store.tables.items import PAGE, prune_items
from likelens.store.tables.listings import record_write
from likelens.store.tables.sql import Table
from likelens.store.tables.synced import read_listed_page, store_synced, synced_where


class Delisting(Table):
    def find_missing(self, collection: Collection, request: DelistRequest) -> MissingItems:
        listing_id, missing = format_listing_id(request.source, request.manifest), MissingItems()
        select = "SELECT id, original, source FROM items WHERE collection = ? AND id = ANY(?)"
        for ids in self._iterate_candidates(collection, request):
            with self._database.read() as sql:
                records = synced_where(sql, collection, "id = ANY(?)", ids)
                items = {item_id: details for item_id, *details in sql(select, collection.key, ids)}
            for record in records:
                if listing_id in (listed := record.said.get("listed", [])) and record.id in items:
                    original, directory = items[record.id]
                    holders = [name for name in listed if name != listing_id]
                    missing.ids.append(record.id)
                    missing.originals.append(original)
                    missing.origins.append(record.origin)
                    missing.is_moved.append(record.absent and not record.origin)
                    missing.holders.append([*holders, format_listing_id(directory, None)] if directory else holders)
        return missing

    def prune(self, collection: Collection, request: DelistRequest) -> int:
        missing, listed_count = self.find_missing(collection, request), len(request.ids) + len(request.origins)
        missing_count = missing.is_moved.count(False)
        if missing.ids and not request.force:
            previous_count = request.previous_count or listed_count + missing_count
            check_prunable(request.manifest, previous_count, listed_count, missing_count, request.fault)
        return sum(self._remove(collection, request, ids) for ids in batched(missing.ids, PAGE))

    def _iterate_candidates(self, collection: Collection, request: DelistRequest) -> Iterator[list[str]]:
        ids, origins, after = set(request.ids), set(map(origin_digest, request.origins)), 0
        while True:
            with self._database.read() as sql:
                rows = read_listed_page(sql, collection, format_listing_id(request.source, request.manifest), after)
            if not rows:
                return
            if candidates := [item_id for _, item_id, origin in rows if item_id not in ids and origin not in origins]:
                yield candidates
            after = rows[-1][0]

    def _remove(self, collection: Collection, request: DelistRequest, ids: list[str]) -> int:
        """An item stays while another manifest lists it, or while it is a file of a synced folder."""
        listing_id = format_listing_id(request.source, request.manifest)
        with self._changing(collection.name) as sql:
            record_write(sql, collection, [request])
            records = synced_where(sql, collection, "id = ANY(?)", ids)
            for record in records:
                record.said["listed"] = [name for name in record.said.get("listed", ()) if name != listing_id]
            store_synced(sql, collection, records)
            unlisted = [record.id for record in records if not record.said["listed"]]
            select = "SELECT id FROM items WHERE collection = ? AND id = ANY(?) AND source IS NULL"
            return prune_items(sql, collection, [item_id for (item_id,) in sql(select, collection.key, unlisted)])
