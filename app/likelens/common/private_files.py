"""Files that only their owner can read, and that are never seen half written."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """An empty file to fill. It takes the target's place, durably, only if the block ends well."""
    is_stream = target.exists() and not target.is_file()  # such as /dev/stdout, which must not be renamed over
    place = target.resolve()  # a link stays a link
    try:
        handle, name = tempfile.mkstemp(".partial", f"{place.name[:50]}.", None if is_stream else place.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    os.close(handle)
    partial = Path(name)
    try:
        yield partial
        if is_stream:
            with partial.open("rb") as source, target.open("wb") as stream:
                shutil.copyfileobj(source, stream)
        else:
            _flush(partial)
            partial.replace(place)
            with suppress(OSError):  # some file systems cannot flush a folder
                _flush(place.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_private(target: Path, data: bytes) -> None:
    with replacing(target) as partial:
        partial.write_bytes(data)


def make_private(path: Path) -> None:
    """Take all rights from other users, if the file or folder exists."""
    try:
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)
    except FileNotFoundError:
        pass
    except OSError as error:  # another user owns it, or its file system has no modes
        log.warning("Other users can still reach %s: %s.", path, error.strerror)


def _flush(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
