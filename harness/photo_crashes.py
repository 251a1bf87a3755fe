"""Syncs, switches and backups of a collection of pictures, for a server that is killed during them."""

import contextlib
import random
import threading
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from likelens import Client
from likelens.common.backup_seal import verify
from likelens.errors import Conflict

FILES = 24


class Photos:
    """Each file has a label that a user gave it, which must follow the file through renames."""

    def __init__(self, work: Path, models: tuple[str, str]) -> None:
        self.folder, self._backup, self._models = work / "photos", work / "all.backup", models
        self.folder.mkdir()
        self._random, self.done = random.Random(0), Counter[str]()
        self.switched = threading.Event()  # since the server's last start
        self._labels: dict[str, str] = {}  # by file name, the acknowledged ones
        for _ in range(FILES):
            self._draw(self.folder / self._new_name())

    def sync_until_killed(self, client: Client) -> None:
        while True:
            gone, redrawn, renamed, edited = self._random.sample(sorted(self.folder.iterdir()), 4)
            self._labels.pop(edited.name, None)
            client.update(f"photos/{edited.name}", label=(label := self._new_name()))
            self._labels[edited.name] = label
            gone.unlink()
            self._labels.pop(gone.name, None)
            for path in (redrawn, self.folder / self._new_name()):
                self._draw(path)
            renamed.rename(self.folder / (name := self._new_name()))
            if renamed.name in self._labels:
                self._labels[name] = self._labels.pop(renamed.name)
            self._sync(client)

    def switch_until_killed(self, client: Client) -> None:
        while True:
            for space in client.spaces():
                if not space.serves:
                    with contextlib.suppress(Conflict):
                        client.drop_space(space.name)
            client.wait(client.switch(model=self._models[client.info().model == self._models[0]]))
            self.done["switches"] += 1
            self.switched.set()

    def back_up_until_killed(self, client: Client) -> None:
        while True:
            client.backup(self._backup)
            self.done["backups"] += 1

    def verify(self, client: Client) -> None:
        self.switched.clear()
        if not client.create().count:
            client.create(self._models[0])
        client.wait_until_idle()
        assert not [job for job in client.jobs() if job.state == "failed"]
        self._sync(client)
        files, items = sorted(self.folder.iterdir()), {item.id: item.label for item in client.items()}
        assert items.keys() == {f"photos/{path.name}" for path in files}, "the collection and the folder disagree"
        assert all(items[f"photos/{name}"] == label for name, label in self._labels.items()), "an edit was lost"
        for path, reply in zip(files, client.search_batch(files, k=1).replies, strict=True):
            assert reply.results[0].id == f"photos/{path.name}", f"{path.name} has a stale vector"
        assert not self._backup.exists() or verify(self._backup)

    def _sync(self, client: Client) -> None:
        assert not client.index(self.folder).failed
        client.prune(self.folder, force=True)
        self.done["syncs"] += 1

    def _new_name(self) -> str:
        return f"{self._random.getrandbits(40):x}.png"

    def _draw(self, path: Path) -> None:
        blots = np.random.default_rng(self._random.getrandbits(40)).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(blots).resize((64, 64)).save(path)
