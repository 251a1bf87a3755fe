"""A SeaweedFS server of our own on loopback, which speaks S3 and checks signatures."""

import json
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

WEED = shutil.which("weed")
BUCKET = "shop"
PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


@dataclass
class S3Server:
    client: Any
    environment: dict[str, str]
    """The variables that lead to it, and to nothing else."""


@contextmanager
def s3_server() -> Iterator[S3Server]:
    """It has one bucket. Writes after the first wait until it is about 15 seconds old."""
    with ExitStack() as probes:
        ports = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in PORTS}
    key, secret, endpoint = f"key{secrets.token_hex(8)}", secrets.token_hex(16), f"http://127.0.0.1:{ports['s3.port']}"
    with tempfile.TemporaryDirectory(prefix="likelens-s3-") as folder, Path(folder, "log").open("w") as log:
        identity = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        Path(folder, "users.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.config": "users.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": f"{folder}/s3.sock",
            "filer.localSocket": f"{folder}/filer.sock",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "master.peers": "none",
            "volume.max": 200,
            "volume.minFreeSpace": "100MiB",
        }
        command = [str(WEED), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
            try:
                session = boto3.Session(key, secret, region_name="us-east-1")
                client = session.client("s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1}))
                _wait_until_ready(client, process, Path(log.name))
                yield S3Server(
                    client,
                    {
                        "AWS_ENDPOINT_URL": endpoint,
                        "AWS_ACCESS_KEY_ID": key,
                        "AWS_SECRET_ACCESS_KEY": secret,
                        "AWS_EC2_METADATA_DISABLED": "true",
                        "AWS_CONFIG_FILE": f"{folder}/none",
                        "AWS_SHARED_CREDENTIALS_FILE": f"{folder}/none",
                    },
                )
            finally:
                process.kill()


def _wait_until_ready(client: Any, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            client.create_bucket(Bucket=BUCKET)
            return
        except BotoCoreError, ClientError:
            time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start: {log.read_text()[-3000:]}")
