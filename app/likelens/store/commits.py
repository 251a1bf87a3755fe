"""Whether a request has tried to commit. Until it has, sending it again cannot repeat anything."""

from contextvars import ContextVar
from threading import Event

_tried: ContextVar[Event] = ContextVar("tried_to_commit")


def watch_commits() -> Event:
    """Set once this task, or a thread that works in its context, tries to commit."""
    _tried.set(tried := Event())
    return tried


def note_commit() -> None:
    """Call this before the commit, since one that reports a failure may still have been stored."""
    if tried := _tried.get(None):
        tried.set()
