import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from likelens.errors import InvalidInput
from likelens.sources.folders import is_gone, stamp_of, walk

PNG = b"\x89PNG\r\n\x1a\n"


def make(folder, *names, content=PNG):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def found(folder, within=None):
    return [file.relative for file in walk(folder, within) if not file.problem]


def problems(folder, within=None):
    return {file.relative: file.problem for file in walk(folder, within) if file.problem}


def deny(monkeypatch, function, name):
    """File modes would not stop a test that runs as root."""
    real = getattr(os, function)

    def guarded(path, **options):
        if Path(path).name == name:
            raise PermissionError(13, "Permission denied")
        return real(path, **options)

    monkeypatch.setattr(os, function, guarded)


def test_depth_first_by_name(tmp_path):
    make(tmp_path, "z.png", "b/2.png", "b/1.png", "b/c/3.png", "a.png")
    assert found(tmp_path) == ["a.png", "b/1.png", "b/2.png", "b/c/3.png", "z.png"]
    assert all(file.path == tmp_path / file.relative for file in walk(tmp_path))


def test_hidden_and_system_names_are_skipped(tmp_path):
    root = tmp_path / ".hidden-root"
    make(root, "a.png", "._a.png", ".git/a.png", "x/@eaDir/a.png", "__MACOSX/a.png", "$Recycle.Bin/a.png")
    assert found(root) == ["a.png"]


def test_name_or_content_makes_an_image(tmp_path):
    make(tmp_path, "empty.JPG", "notes.txt", "README", content=b"")
    make(tmp_path, "download", "picture.dat")
    make(tmp_path, "raw.NEF", content=b"MM\x00*")
    os.mkfifo(tmp_path / "pipe.jpg")
    assert found(tmp_path) == ["download", "empty.JPG", "picture.dat"]


def test_links_are_followed_once_and_loops_are_harmless(tmp_path):
    make(tmp_path, "root/real/a.png", "root/.store/c.png", "outside/b.png", "sibling.png")
    root = tmp_path / "root"
    links = {
        "alias": "real",
        "real/loop": "..",
        "up": "..",
        "out": "../outside",
        "out-again": "../outside",
        "../outside/back": "../root",
        "shown": ".store",
        "file.png": "real/a.png",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert found(root) == ["file.png", "out/b.png", "real/a.png", "shown/c.png"]
    assert problems(root) == {}


def test_broken_links_are_reported(tmp_path):
    (tmp_path / "drive").symlink_to("unmounted")
    (tmp_path / "self.png").symlink_to("self.png")
    assert {name: "broken" in problem for name, problem in problems(tmp_path).items()} == {
        "drive": True,
        "self.png": True,
    }


def test_links_stay_within_the_allowed_folders(tmp_path):
    make(tmp_path, "root/a.png", "allowed/b.png", "root-private/c.png")
    root = tmp_path / "root"
    for name, target in {"ok": "../allowed", "folder": "../root-private", "file": "../root-private/c.png"}.items():
        (root / name).symlink_to(target)
    within = [root, tmp_path / "allowed"]
    assert found(root, within) == ["a.png", "ok/b.png"]
    assert {name: "outside" in text for name, text in problems(root, within).items()} == {"file": True, "folder": True}


def test_unreadable_subfolder_is_reported(tmp_path, monkeypatch):
    make(tmp_path, "locked/a.png", "open/b.png")
    deny(monkeypatch, "scandir", "locked")
    assert found(tmp_path) == ["open/b.png"]
    assert "Permission denied" in problems(tmp_path)["locked"]


def test_missing_folder_is_an_error(tmp_path):
    with pytest.raises(InvalidInput, match="mounted"):
        found(tmp_path / "missing")


def test_stamp_follows_size_and_time(tmp_path):
    make(tmp_path, "a.png")
    (file,) = walk(tmp_path)
    assert file.stamp == stamp_of(file.path)
    os.utime(file.path, (1, 1))
    touched = stamp_of(file.path)
    file.path.write_bytes(PNG * 2)
    os.utime(file.path, (1, 1))
    assert len({file.stamp, touched, stamp_of(file.path)}) == 3


def test_gone_means_certainly_absent(tmp_path, monkeypatch):
    make(tmp_path, "here.png", "locked/a.png")
    (tmp_path / "drive").symlink_to("unmounted")
    deny(monkeypatch, "stat", "locked")
    assert all(is_gone(tmp_path, name) for name in ("a.png", "old/a.png", "here.png/a.png"))
    assert not any(is_gone(tmp_path, name) for name in ("here.png", "drive", "drive/a.png", "locked/b.png"))
    assert not is_gone(tmp_path / "unmounted", "a.png")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@given(st.sets(st.lists(st.sampled_from([b"\xe9", b"\\", b"x", b"e9", b"5c", "é".encode()]), max_size=5).map(b"".join)))
@example({b"\xe9", rb"\xe9", rb"\x5cxe9", "é".encode()})
def test_any_name_is_storable_unique_and_found_again(names):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        make(folder, *(os.fsdecode(b"a" + name + b".png") for name in names))
        relatives = found(folder)
        assert len({relative.encode() for relative in relatives}) == len(names)
        assert not any(is_gone(folder, relative) for relative in relatives)


def test_import_loads_no_heavy_library():
    script = "import sys, likelens.sources.folders, likelens.sources.manifests\n"
    script += "print({'PIL', 'numpy', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
