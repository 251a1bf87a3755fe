"""Thresholds that are fitted on the visible items alone. For search keys the server fits them on its own schedule."""

import logging
import threading
import time
from contextlib import suppress
from typing import NamedTuple, cast

from likelens.common.progress import Watch
from likelens.errors import Conflict, LikelensError, Unavailable
from likelens.recognition.threshold_fitting import TooFewLabelsError
from likelens.service.access.grants import Grant
from likelens.service.access.keys import KeyRing
from likelens.service.access.scoped_store import ScopedStore, get_space_visibility
from likelens.service.recognition.thresholds import FitScope, ThresholdFit, ThresholdFitter
from likelens.service.recognition.titles import TitleEmbedder
from likelens.service.space_cache import SpaceCacheRegistry
from likelens.store.protocol import Store
from likelens.store.records import Collection, Space, Stale

log = logging.getLogger(__name__)
ROUND_SECONDS = 10
RECHECK_SECONDS = 300  # labels can change while the item count stays the same
WAIT_SECONDS = 10
FitKey = tuple[int, FitScope]  # with the key of a space


class ScopedFitter(ThresholdFitter):
    def get_scope(self, space: Space) -> FitScope:
        visibility = get_space_visibility(space)
        return FitScope(visibility.blob_suffix, visibility.digest)


class _Check(NamedTuple):
    item_count: int
    checked_at: float
    error: LikelensError | None

    def is_current(self, collection: Collection, max_age: float) -> bool:
        return self.item_count == collection.count and time.monotonic() - self.checked_at < max_age


class BackgroundFitter:
    """Keeps a fit for each collection that a search key can use."""

    def __init__(
        self,
        store: Store,
        keys: KeyRing,
        titles: TitleEmbedder,
        stopping: threading.Event,
        watch: Watch,
        caches: SpaceCacheRegistry,
    ) -> None:
        self._store, self._keys, self._titles, self._stopping, self._watch = store, keys, titles, stopping, watch
        self._caches = caches
        self._checks: dict[FitKey, _Check] = {}
        self._checked, self._round_due = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run_rounds, name="housekeeping-thresholds")
        keys.on_change = self._round_due.set

    def start(self) -> None:
        self._thread.start()

    def join(self) -> None:
        """Call it once `stopping` is set."""
        self._round_due.set()
        if self._thread.is_alive():
            self._thread.join()

    def get_error(self, key: FitKey) -> LikelensError | None:
        """Why the last check could not fit, if it could not."""
        error = check.error if (check := self._checks.get(key)) else None
        return error and type(error)(error.code, error.message)

    def wait_for_check(self, key: FitKey, collection: Collection) -> None:
        with self._checked:
            if (check := self._checks.get(key)) and check.is_current(collection, ROUND_SECONDS):
                return
            self._checks.pop(key, None)
            self._round_due.set()
            self._checked.wait_for(lambda: key in self._checks, WAIT_SECONDS)

    def _run_rounds(self) -> None:
        while not self._stopping.is_set():
            self._round_due.clear()
            with suppress(LikelensError):  # an unreachable store shows in /health
                keys = {key for grant in self._keys.list_search_grants() for key in self._check_collections(grant)}
                with self._checked:
                    self._checks = {key: check for key, check in self._checks.items() if key in keys}
            if not self._stopping.is_set():
                self._round_due.wait(ROUND_SECONDS)

    def _check_collections(self, grant: Grant) -> list[FitKey]:
        store = cast(Store, ScopedStore(self._store, grant))
        fitter, keys = ScopedFitter(store, self._store.tables, self._titles, self._watch, self._caches), []
        for collection in store.tables.catalog.all():
            self._watch()
            space = collection.under(collection.image_space)
            keys.append(key := (space.key, fitter.get_scope(space)))
            if collection.scratch or (
                (check := self._checks.get(key)) and check.is_current(collection, RECHECK_SECONDS)
            ):
                continue
            error = None
            try:
                fitter.get_fit(collection, space)
            except Conflict as refusal:
                error = refusal
            except LikelensError, Stale:
                continue  # the next round tries again
            except Exception:
                log.exception("Fitting the thresholds of %s failed", collection.name)
            with self._checked:
                self._checks[key] = _Check(collection.count, time.monotonic(), error)
                self._checked.notify_all()
        return keys


class PrefittedThresholds(ScopedFitter):
    """For a search key. It uses the last fit of the `BackgroundFitter`, and never fits."""

    background: BackgroundFitter

    def get_fit(self, collection: Collection, space: Space, rate: float | None = None) -> ThresholdFit:
        if collection.scratch or space != collection.under(collection.image_space):
            raise TooFewLabelsError("no_threshold", f"A search key has no thresholds for the space {space.name}.")
        key = space.key, self.get_scope(space)
        if not self.background.get_error(key) and (fitted := self.find_stored_fit(space)):
            return fitted
        self.background.wait_for_check(key, collection)
        if error := self.background.get_error(key):
            raise error
        if fitted := self.find_stored_fit(space):
            return fitted
        raise Unavailable("thresholds_pending", "The server is still fitting the thresholds. Try again shortly.")
