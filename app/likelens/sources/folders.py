"""Finding the images under a folder."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from likelens.common.s3 import S3Path
from likelens.common.text import composed
from likelens.errors import InvalidInput

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".hif", ".jxl"),
)
# Most of these start like a TIFF, but a TIFF decoder finds a tiny preview in them at best.
CAMERA_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2"),
    *(".sr2", ".srw"),
)
HIDDEN = "hidden, or the system's own"
CAMERA_RAW = "a camera's raw file; export it as JPEG"
TEMPORARY = "a backup or a temporary file"
NOT_AN_IMAGE = "not an image in a supported format"
SEEN_ELSEWHERE = "a link to a folder that is read under another name, or to one above"
TWIN = "its name differs from another's only in how its accents are written"
_SYSTEM_NAMES = {
    *("@eadir", "@__thumb", "@recycle", "@recently-snapshot", "#recycle", "#snapshot", "__macosx"),
    *("$recycle.bin", "recycler", "system volume information", "lost+found"),
}
# Editors' backups and unfinished downloads hold an image's bytes, and must not be taken for a rename of it.
_TEMPORARY_NAME = re.compile(
    r".*~|#.*#|.*\.\w+_original|.*\.(bak|backup|old|orig|tmp|temp|part|partial|crdownload)", re.I
)

# A byte that is not UTF-8 is written \xNN. So is a backslash that would read as the start of such an escape.
_TO_ESCAPE = re.compile(r"[\udc80-\udcff]|\\(?=x[0-9a-f]{2})")
_ESCAPED = re.compile(r"\\x([0-9a-f]{2})")


@dataclass(frozen=True)
class FoundFile:
    path: Path | S3Path
    relative: str
    """With forward slashes, and always valid Unicode in its composed form."""
    stamp: str
    problem: str | None = None
    """Why this file, link or subfolder cannot be read."""


class Scope:
    """The part of a folder that one sync covers: all at or under the `changed` paths, except the `busy` ones."""

    def __init__(self, changed: set[str], busy: set[str]) -> None:
        self.changed, self.busy = changed, busy
        self._on_the_way = {above for path in changed for above in _and_above(path)}

    def covers(self, relative: str) -> bool:
        return not self.changed.isdisjoint(paths := _and_above(relative)) and self.busy.isdisjoint(paths)

    def is_visited(self, relative: str) -> bool:
        """Whether a walk, which has come as far as its folder, must look at it."""
        return relative not in self.busy and (relative in self._on_the_way or self.covers(relative))


def _and_above(relative: str) -> list[str]:
    return ["", *accumulate(relative.split("/"), "{}/{}".format)]


def walk(
    folder: Path,
    within: Sequence[Path] | None = None,
    left_out: dict[str, str] | None = None,
    scope: Scope | None = None,
) -> Iterator[FoundFile]:
    """The images under a folder, depth first and by name. With `within`, links may lead only into those folders.

    `left_out` gets everything else, each with the reason.
    """
    try:
        entries = _list(folder)
    except OSError as error:
        raise InvalidInput(
            "unreadable_folder",
            f"Cannot read the folder {_escape(str(folder))}: {error.strerror}. "
            "Check the path, its permissions, and that its drive is mounted.",
        ) from error
    yield from _Walk(folder, within, {} if left_out is None else left_out).run(entries, scope)


def stamp_of(file: Path | os.DirEntry[str]) -> str:
    """Text that changes when the file does."""
    status = file.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


def path_in(folder: Path, relative: str) -> Path:
    return as_on_disk(folder / _unescape(relative))


def relative_name(folder: Path, path: Path) -> str:
    return composed(_escape("/".join(path.relative_to(folder).parts)))


def may_matter(folder: Path, relative: str) -> bool:
    """False for a file that a walk leaves out, so that a log in the folder does not set off sync after sync."""
    try:
        path = path_in(folder, relative)
        return not any(map(is_skipped, relative.split("/"))) and (not path.is_file() or _is_image(path))
    except OSError:
        return True


def as_on_disk(path: Path) -> Path:
    """The path as the disk spells it, where that differs only in how its accents are written."""
    if str(path).isascii() or os.path.lexists(path) or path == path.parent:
        return path
    parent = as_on_disk(path.parent)
    try:
        return parent / _spellings(parent, parent.stat().st_ctime_ns).get(composed(path.name), path.name)
    except OSError, ValueError:
        return parent / path.name


@lru_cache(maxsize=16)
def _spellings(folder: Path, changed: int) -> dict[str, str]:
    return {composed(each.name): each.name for each in folder.iterdir() if not each.name.isascii()}


def is_gone(folder: Path, relative: str) -> bool:
    """Whether a file is certainly absent. Behind a broken link or in a missing folder, it may just be unmounted."""
    path = folder
    try:
        for name in _unescape(relative).split("/"):
            if not stat.S_ISDIR(path.stat().st_mode):
                return path != folder
            path = as_on_disk(path / name)
            try:
                path.lstat()
            except FileNotFoundError:
                return True
    except OSError:
        return False
    return False


class _Walk:
    def __init__(self, folder: Path, within: Sequence[Path] | None, left_out: dict[str, str]) -> None:
        self._root, self._left_out = folder.resolve(), left_out
        self._within = None if within is None else [allowed.resolve() for allowed in within]
        self._entered = {self._root}

    def run(self, entries: list[os.DirEntry[str]], scope: Scope | None) -> Iterator[FoundFile]:
        pending = [(entry, "") for entry in reversed(entries)]
        while pending:
            entry, prefix = pending.pop()
            relative = prefix + composed(name := _escape(entry.name))
            if scope and not scope.is_visited(relative):
                continue
            try:
                if is_skipped(entry.name):
                    self._left_out[relative] = HIDDEN
                elif not relative.endswith(name) and _has_a_twin(entry):
                    self._left_out[prefix + name] = TWIN
                elif entry.is_symlink() and (problem := self._link_problem(Path(entry.path))):
                    yield FoundFile(Path(entry.path), relative, "", problem)
                elif entry.is_dir():
                    if self._enter(Path(entry.path)):
                        pending += [(child, relative + "/") for child in reversed(_list(entry.path))]
                    else:
                        self._left_out[relative] = SEEN_ELSEWHERE
                elif entry.name.lower().endswith(CAMERA_RAW_SUFFIXES):
                    self._left_out[relative] = CAMERA_RAW
                elif _TEMPORARY_NAME.fullmatch(entry.name):
                    self._left_out[relative] = TEMPORARY
                elif not (entry.is_file() and _is_image(entry)):
                    self._left_out[relative] = NOT_AN_IMAGE
                else:
                    yield FoundFile(Path(entry.path), relative, stamp_of(entry))
            except OSError as error:
                problem = f"Cannot read {relative}: {error.strerror}. Check its permissions and its drive."
                yield FoundFile(Path(entry.path), relative, "", problem)

    def _link_problem(self, link: Path) -> str | None:
        # Path.resolve would raise on a loop. The bounds are checked first, so errors reveal nothing that lies outside.
        target = Path(os.path.realpath(link))
        if self._within is not None and not any(target.is_relative_to(allowed) for allowed in self._within):
            return "The link leads outside the folders that the server may read. Allow its target, or remove it."
        if not link.exists():
            return "The link is broken. Mount or restore its target, or remove it."
        return None

    def _enter(self, folder: Path) -> bool:
        """Each folder is entered once, and under its own name where it has one."""
        real = folder.resolve()
        if folder.is_symlink():
            leads_up = self._root.is_relative_to(real) or folder.parent.resolve().is_relative_to(real)
            is_inside = real.is_relative_to(self._root)
            has_own_name = is_inside and not any(map(is_skipped, real.relative_to(self._root).parts))
            if leads_up or has_own_name:
                return False
        is_new = real not in self._entered
        self._entered.add(real)
        return is_new


def _list(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def is_skipped(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _has_a_twin(entry: os.DirEntry[str]) -> bool:
    """Whether another file has the composed form of its name. On macOS, both forms name the same file."""
    twin = Path(entry.path).with_name(composed(entry.name))
    return os.path.lexists(twin) and not os.path.samestat(twin.lstat(), entry.stat(follow_symlinks=False))


def _is_image(entry: Path | os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(IMAGE_SUFFIXES):
        return True
    from likelens.images import SIGNATURE_BYTES, sniff_format  # loads Pillow, which most commands do without

    with Path(entry).open("rb", buffering=0) as file:
        return sniff_format(file.read(SIGNATURE_BYTES)) is not None


def _escape(name: str) -> str:
    return _TO_ESCAPE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", name)


def _unescape(relative: str) -> str:
    return _ESCAPED.sub(lambda found: bytes.fromhex(found[1]).decode(errors="surrogateescape"), relative)
