"""A client for a data folder, with no server to start.

The server runs in a child process. In the caller's own, it would set limits on threads and open files,
compete for the interpreter, and load FAISS beside the caller's torch.
"""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from likelens.client.base import PathLike
from likelens.client.client import Client
from likelens.common.children import Child, ChildDied
from likelens.common.data_folder import DataFolder
from likelens.common.process_local import ProcessLocal
from likelens.errors import Conflict, invalid_request
from likelens.settings import Settings

ANNOUNCING_TRIES = 3  # each waits a second for the folder's lock


class _OwnServer:
    """It lasts until the last of its clients is closed, or until the program ends."""

    def __init__(self, settings: Settings) -> None:
        with ExitStack() as on_failure:
            self._child = on_failure.enter_context(Child())
            self.address: tuple[str, str] = self._child.call("likelens.server.private:start", settings)
            on_failure.pop_all()
        self.clients, self._owner_pid = 0, os.getpid()
        atexit.register(self.stop)

    def stop(self) -> None:
        """Does nothing in a forked process, which inherits the exit handler and the clients but not the server."""
        atexit.unregister(self.stop)
        if os.getpid() == self._owner_pid:
            with self._child, suppress(ChildDied):
                self._child.call("likelens.server.private:stop")


_own_servers: dict[tuple[str, str], _OwnServer] = {}  # by address
_lock = ProcessLocal(threading.Lock)


class _OpenedClient(Client):
    release: Callable[[], None] | None = None

    def close(self) -> None:
        super().close()
        release, self.release = self.release, None
        if release:
            release()


def open(folder: PathLike, collection: str = "default", **settings: Any) -> Client:
    """A client for this data folder, which is created if need be. If a server owns the folder, it goes through that.

    Otherwise one is started, with these settings, such as `model="dinov2-small"`, and runs until the client is closed.
    """
    given: dict[str, Any] = {"data": Path(folder).expanduser().resolve(), "database_url": None, **settings}
    try:
        chosen = Settings(collection=collection, **given)
    except ValidationError as error:
        raise invalid_request(error.errors()) from error
    with _lock.get():
        address = _server_for(chosen)
        client = _OpenedClient(*address, collection, encoding=chosen.encoding)
        if address in _own_servers:
            _own_servers[address].clients += 1
            client.release = lambda: _release(address)
    return client


def _server_for(settings: Settings, tries: int = ANNOUNCING_TRIES) -> tuple[str, str]:
    if not settings.database_url and (announced := DataFolder(settings.data).server()):
        return announced
    try:
        server = _OwnServer(settings)
    except Conflict as error:
        if error.code != "folder_in_use" or tries == 1:
            raise
        return _server_for(settings, tries - 1)  # another program has opened it meanwhile
    _own_servers[server.address] = server
    return server.address


def _release(address: tuple[str, str]) -> None:
    with _lock.get():
        _own_servers[address].clients -= 1
        if not _own_servers[address].clients:
            _own_servers.pop(address).stop()
