"""Runs functions in a child process, so that torch never enters the server."""

import gc
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from likelens.common.cores import available_cores
from likelens.common.progress import Progress, Watch
from likelens.errors import LikelensError, Unavailable

THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class ChildDied(Unavailable):
    pass


class Child(AbstractContextManager["Child"]):
    """One Python process that takes calls until it is closed. It ends with its parent."""

    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.serve()", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,  # libraries print there, and ours may hold a JSON document
            )

    def call(
        self,
        function: str,
        *arguments: Any,
        watch: Watch | None = None,
        progress: Progress | None = None,
        answer: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Run `package.module:function`. `watch` is called often, and may raise to give up.

        `progress` becomes the function's last argument, and `answer` replies to its calls of `ask_parent`.
        """
        try:
            self._pipe.send((function, arguments, progress is not None))
            while True:
                if watch:
                    watch()
                if not self._pipe.poll(0.2):
                    continue
                kind, value = self._pipe.recv()
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                if kind == "question" and answer:
                    self._pipe.send(answer(value))
                elif progress:
                    progress(*value)
        except (EOFError, ConnectionError) as error:
            raise ChildDied(
                "worker_died", f"The worker process ended with status {self._process.wait()}; memory may have run out."
            ) from error

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._pipe.close()

    def __exit__(self, *_: object) -> None:
        self.close()


def _environment() -> dict[str, str]:
    defaults = {"OMP_WAIT_POLICY": "PASSIVE"}  # spinning threads crawl beside a busy server
    if available_cores() < (os.cpu_count() or 1):  # torch counts the machine's cores, whatever its share of them
        defaults |= dict.fromkeys(THREAD_COUNTS, str(available_cores()))
    return defaults | os.environ


@cache
def _parent() -> tuple[Connection, threading.Lock]:
    return Connection(int(sys.argv[1])), threading.Lock()


def ask_parent(question: Any) -> Any:
    pipe, turn = _parent()
    with turn:
        pipe.send(("question", question))
        return pipe.recv()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def serve() -> None:
    gc.set_threshold(20_000)  # torch and its kin make millions of objects as they load, and hardly any garbage
    pipe, _ = _parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_end_with_parent, daemon=True).start()
    while True:
        try:
            function, arguments, reports = pipe.recv()
        except EOFError, ConnectionError:
            return
        if reports:
            arguments = (*arguments, lambda done, total: pipe.send(("progress", (done, total))))
        try:
            pipe.send(("result", pkgutil.resolve_name(function)(*arguments)))
        except LikelensError as error:
            pipe.send(("error", error))
        except Exception as error:
            traceback.print_exc()
            pipe.send(("error", Unavailable("worker_failed", f"{type(error).__name__}: {error}")))
