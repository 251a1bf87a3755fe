"""The callbacks by which long work reports. Each may raise, to stop that work."""

from collections.abc import Callable

Watch = Callable[[], None]
"""Called often."""

Progress = Callable[[int, int], None]
"""Told how many are done, and of how many."""

ShareDone = Callable[[float], None]
"""Told what share of the work is done."""
