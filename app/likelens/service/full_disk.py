"""What must work on a full disk: ending a job, and deleting, though a large deletion has no room as one change."""

from collections.abc import Callable

from likelens.errors import StorageFull
from likelens.store.protocol import Store

FIRST_STEP = 128


def despite_full_disk(store: Store, small_write: Callable[[], object]) -> None:
    try:
        small_write()
    except StorageFull:
        with store.using_reserve():
            small_write()


def in_small_steps(store: Store, delete_some: Callable[[int], bool]) -> None:
    """`delete_some` deletes up to that many things, and says whether any are left."""
    step, goes_on = FIRST_STEP, True
    while goes_on:
        try:
            with store.using_reserve():
                goes_on = delete_some(step)
        except StorageFull:
            if not (step := step // 2):
                raise
