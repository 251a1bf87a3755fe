"""Small things that many tests make."""

import io
import json
import subprocess
import time
from dataclasses import dataclass

import httpx
import numpy as np
import psutil
from PIL import Image

from harness.processes import COMMAND, environment
from likelens import Client
from likelens.service.service import Service


@dataclass
class Live:
    """A real server in a thread of the test process."""

    url: str
    client: Client
    http: httpx.Client
    service: Service

    def metric(self, name):
        return float(
            next(line.split()[-1] for line in self.client.metrics().splitlines() if line.startswith(f"{name} "))
        )

    @property
    def embedded(self):
        return self.metric("likelens_images_embedded_total")


@dataclass
class Bucket:
    client: object
    name: str

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, contents):
        for key, content in contents.items():
            self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def remove(self, *keys):
        for key in keys:
            self.client.delete_object(Bucket=self.name, Key=key)

    def move(self, old, new):
        self.client.copy_object(Bucket=self.name, Key=new, CopySource={"Bucket": self.name, "Key": old})
        self.remove(old)


def picture(seed, size=(96, 64), format="PNG"):
    """A blotchy image that is unlike those of other seeds."""
    blots = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(blots).resize(size, Image.Resampling.BICUBIC).save(file, format)
    return file.getvalue()


def clustered(count, dimension=16, seed=0, clusters=20, spread=0.5):
    """Unit vectors around a few centres, and each one's centre. The centres do not depend on the seed."""
    centres = np.random.default_rng(99).normal(size=(clusters, dimension))
    random = np.random.default_rng(seed)
    which = random.integers(clusters, size=count)
    vectors = centres[which] + spread * random.normal(size=(count, dimension))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), which


def ids(reply):
    return [result.id for result in reply.results]


def error_of(response):
    """The status and code of a reply, which must have the one shape that errors have."""
    body = response.json()
    assert body.keys() == {"error"}
    assert body["error"].keys() == {"code", "message"}
    assert body["error"]["message"]
    return response.status_code, body["error"]["code"]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def torch_children():
    return [each for each in psutil.Process().children() if "likelens.common.children" in " ".join(each.cmdline())]


def run(*arguments, cwd=None, **settings):
    """The command line, in a process of its own."""
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(**settings), cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def run_json(*arguments, **options):
    done = run(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
