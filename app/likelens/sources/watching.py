"""Says when a folder needs a sync, and of which files."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from watchfiles import watch

from likelens.sources.folders import Scope, may_matter, relative_name

log = logging.getLogger(__name__)
TICK_MS = 250
QUIET_SECONDS = 1.5  # a file that was written to within this time is taken to be still on its way
PATIENCE_SECONDS = 5  # the longest that finished files wait for others
RESCAN_SECONDS, RESCAN_SHARE = 60, 0.02  # the least time between two whole syncs, and their most share of all time
WHOLE = ""


class Changes:
    """Gathers changed paths until they have been quiet. Both ends of a move then go into the same sync."""

    def __init__(self) -> None:
        self._last: dict[str, float] = {}
        self._since = math.inf

    def add(self, relative: str, now: float) -> None:
        self._last[relative], self._since = now, min(self._since, now)

    def take(self, now: float, whole: bool = False) -> Scope | None:
        busy = {path for path, last in self._last.items() if now - last < QUIET_SECONDS}
        ready = self._last.keys() - busy
        if not whole and (not ready or (busy and now - self._since < PATIENCE_SECONDS)):
            return None
        self._last, self._since = {path: self._last[path] for path in busy}, now if busy else math.inf
        return Scope({WHOLE} if whole else ready, busy)


def syncs_due(folder: Path) -> Iterator[Scope]:
    """Never ends. The whole folder is due at the start, when its drive returns, and now and then.

    That catches what the system does not report, such as another machine's writes to a network drive.
    """
    folder, changes = folder.resolve(), Changes()
    while True:
        identity, rescan_at = _identity(folder), 0.0
        with closing(_reported(folder)) as ticks:
            for paths in ticks:
                now = time.monotonic()
                is_lost = now >= rescan_at > 0 if paths is None else WHOLE in paths
                if is_lost or _identity(folder) != identity:
                    break  # the system's watch has failed, or is of a folder that has gone
                for path in paths or ():
                    changes.add(path, now)
                scope = changes.take(now, is_whole := now >= rescan_at)
                if scope and (is_whole or any(may_matter(folder, path) for path in scope.changed)):
                    yield scope
                if is_whole:
                    rescan_at = time.monotonic() + max(RESCAN_SECONDS, (time.monotonic() - now) / RESCAN_SHARE)


def _reported(folder: Path) -> Generator[set[str] | None]:
    """The paths that have changed, several times a second. None once the system cannot tell."""
    try:
        for events in watch(
            folder,
            watch_filter=None,
            debounce=TICK_MS,
            rust_timeout=TICK_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield {relative_name(folder, Path(path)) for _, path in events}
    except (OSError, RuntimeError) as error:
        if _identity(folder):
            log.warning("Cannot watch %s, so changes show only after a minute or more: %s", folder, error)
    while True:
        time.sleep(TICK_MS / 1000)
        yield None


def _identity(folder: Path) -> tuple[int, int] | None:
    try:
        status = folder.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
