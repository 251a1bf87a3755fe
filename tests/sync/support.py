import os
from contextlib import contextmanager

import pytest

from likelens.errors import LikelensError
from tests.support import picture


def write_file(path, content):
    """Sets an old modification time, so that a sync does not wait for an exporter to finish."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    age_ns = path.stat().st_mtime_ns - 3600 * 10**9
    os.utime(path, ns=(age_ns, age_ns))
    return path


def write_images(directory, seeds):
    for name, seed in seeds.items():
        write_file(directory / name, picture(seed, (16, 16)))
    return directory


def format_feed(host, numbers, columns=("label", "price"), id_header="id", image_offset=0):
    cells = {"label": "mug-{0}", "price": "1{0}0.99", "stock": "{0}", "colour": "red"}
    row_format = ",".join(["{0}", f"{host.url}/{{1}}.png", *map(cells.get, columns)])
    rows = (row_format.format(number, number + image_offset) for number in numbers)
    return "\n".join([",".join([id_header, "url", *columns]), *rows, ""])


def get_values(client):
    return {item.id: (item.label, item.metadata) for item in client.items()}


@contextmanager
def expect_refusal(client, *codes):
    """The sync must fail with one of `codes`, and leave the items and the sources as they were."""
    before = list(client.items()), client.sources()
    with pytest.raises(LikelensError) as caught:
        yield caught
    assert caught.value.code in codes, caught.value
    assert (list(client.items()), client.sources()) == before
