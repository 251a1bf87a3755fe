"""Reading and writing rows, in SQL that is not tied to one database."""

from collections.abc import Callable

from likelens.store.tables.blobs import Blobs
from likelens.store.tables.catalog import Catalog
from likelens.store.tables.delisting import Delisting
from likelens.store.tables.duplicates import Duplicates
from likelens.store.tables.examples import Examples
from likelens.store.tables.items import Items
from likelens.store.tables.jobs import Jobs
from likelens.store.tables.keys import Keys
from likelens.store.tables.pruned_items import PrunedItems
from likelens.store.tables.sources import Sources
from likelens.store.tables.sql import Database
from likelens.store.tables.vectors import VectorTable


class Tables:
    def __init__(self, database: Database) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self.catalog = Catalog(database, self.changed)
        self.items = Items(database, self.changed)
        self.vectors = VectorTable(database, self.changed)
        self.sources = Sources(database, self.changed)
        self.delisting = Delisting(database, self.changed)
        self.pruned_items = PrunedItems(database)
        self.examples = Examples(database)
        self.jobs = Jobs(database)
        self.keys = Keys(database)
        self.blobs = Blobs(database)
        self.duplicates = Duplicates(database)

    def changed(self, collection: str) -> None:
        """Called after each commit that changed the collection's vectors or spaces, with no lock held."""
        for listener in self.listeners:
            listener(collection)
