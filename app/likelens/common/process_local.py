"""State that a forked process must not share with its parent, such as sockets, threads and locks."""

import os
from collections.abc import Callable


class ProcessLocal[Value]:
    """One value for each process, as `threading.local` has one for each thread.

    A forked process keeps its reference to the parent's value, so that no finalizer acts on the parent's resources.
    """

    def __init__(self, create: Callable[[], Value]) -> None:
        self._create, self._values = create, {os.getpid(): create()}

    def get(self) -> Value:
        if (pid := os.getpid()) not in self._values:
            self._values.setdefault(pid, self._create())  # if threads race here, all get the first one's value
        return self._values[pid]
