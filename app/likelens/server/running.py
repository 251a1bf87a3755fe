"""A server in a thread of this process, for `likelens serve` and for commands that find no server running."""

import contextlib
import os
import resource
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import uvicorn
from pydantic import SecretStr

from likelens.common.data_folder import DataFolder
from likelens.errors import Unavailable
from likelens.server.access import check_exposure
from likelens.server.app import create_app
from likelens.service.service import Service
from likelens.settings import Settings

GRACE_SECONDS = 30


@dataclass(frozen=True)
class RunningServer:
    url: str
    owner_key: str
    service: Service


@contextlib.contextmanager
def running(
    settings: Settings, lasting: bool, before_opening: Callable[[Service], None] | None = None
) -> Iterator[RunningServer]:
    """On exit, open requests are finished. A `lasting` server also resumes jobs and announces itself to commands."""
    check_exposure(settings)
    _allow_open_files()
    with contextlib.closing(Service(settings)) as service, _listen(settings.host, settings.port) as listener:
        key = secrets.token_urlsafe()
        config = uvicorn.Config(
            create_app(service, key),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="http")
        url = _url(*listener.getsockname()[:2])
        if lasting:
            service.resume()
            if not settings.database_url:
                DataFolder(settings.data).announce(url, key)
        if before_opening:
            before_opening(service)
        thread.start()
        try:
            while thread.is_alive() and not server.started:
                time.sleep(0.005)
            yield RunningServer(url, key, service)
        finally:
            server.should_exit = True
            thread.join()


def on_loopback(settings: Settings) -> Settings:
    """For a server that only its starter and the data folder's owner can reach."""
    private = {"host": "127.0.0.1", "port": 0, "api_key": SecretStr(secrets.token_urlsafe()), "read_only_key": None}
    return settings.model_copy(update=private)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise Unavailable(
            "cannot_listen", f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _allow_open_files() -> None:
    """Each large upload waits in a temporary file, and the usual soft limit is as low as 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 10_240:
        resource.setrlimit(resource.RLIMIT_NOFILE, (10_240 if hard == resource.RLIM_INFINITY else hard, hard))
