"""The server behind `likelens.open`. These functions run in a child process, which serves nothing else."""

import gc
from contextlib import ExitStack

from likelens.server.running import on_loopback, running
from likelens.settings import Settings

_running = ExitStack()


def start(settings: Settings) -> tuple[str, str]:
    """Returns its URL and key."""
    server = _running.enter_context(running(on_loopback(settings), lasting=True))
    gc.freeze()  # as in `likelens serve`
    return server.url, server.owner_key


def stop() -> None:
    _running.close()
