"""One run of a command: its settings, its way to a server, and how it shows replies."""

import codecs
import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from likelens.errors import InvalidInput, LikelensError

if TYPE_CHECKING:
    from likelens.client import Client
    from likelens.schemas.jobs import Job
    from likelens.service.background.jobs import JobRunner
    from likelens.settings import Settings

StoreUse = Literal["needed", "created", "optional"]


class Session(contextlib.ExitStack):
    def __init__(self, as_json: bool, store: StoreUse = "needed", **given: Any) -> None:
        super().__init__()
        self.store_use = store
        self.as_json = as_json
        self._own_jobs: JobRunner | None = None
        self.given: dict[str, Any] = {}
        self.override(**given)

    def override(self, **settings: Any) -> None:
        """Options that were given win over the environment."""
        self.given |= {name: value for name, value in settings.items() if value is not None}

    @functools.cached_property
    def settings(self) -> Settings:
        from likelens.settings import Settings

        names_a_store = "data" in self.given or "database_url" in self.given
        if names_a_store and "url" in self.given:
            raise InvalidInput("invalid_request", "Give either --url, or --data or --database-url.")
        return Settings(**({"url": None, "database_url": None} if names_a_store else {}) | self.given)

    @functools.cached_property
    def client(self) -> Client:
        """A client of the named server, else of the one that owns the folder, else of a private one in this process."""
        from likelens.client import Client
        from likelens.common.data_folder import DataFolder

        settings = self.settings
        if settings.url:
            key = settings.api_key or settings.read_only_key
            address = settings.url, key.get_secret_value() if key else None
        else:
            announced = None if settings.database_url else DataFolder(settings.data).server()
            address = announced or self._start_own_server()
        retries = 0 if self._own_jobs else 5
        return self.enter_context(Client(*address, settings.collection, retries=retries, encoding=settings.encoding))

    def _start_own_server(self) -> tuple[str, str]:
        import tempfile

        from likelens.server.running import on_loopback, running
        from likelens.store.opening import require_store

        settings = on_loopback(self.settings)
        try:
            if self.store_use != "created":
                require_store(settings)
        except LikelensError as error:
            if self.store_use == "needed" or error.code != "store_not_found":
                raise
            scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))
            settings = settings.model_copy(update={"data": scratch, "database_url": None})
        server = self.enter_context(running(settings, lasting=False))
        self._own_jobs = server.service.jobs
        return server.url, server.owner_key

    def check_target(self, file: Path) -> None:
        """Check a file that the command will write, before any work is spent on it."""
        from likelens.common.data_folder import DataFolder

        if DataFolder(self.settings.data).is_part(file):
            raise InvalidInput("invalid_request", f"{file} is part of the live database. Choose another file.")
        if not file.parent.is_dir():
            raise InvalidInput("file_error", f"There is no folder {file.parent}. Create it, or choose another file.")

    def finish(self, job: Job) -> Job:
        """Wait for a job. Ctrl-C cancels it."""
        try:
            return self.client.wait(job)
        except KeyboardInterrupt:
            self.client.cancel(job.id)
            raise

    def settle(self) -> None:
        """Wait for the background jobs of a private server, which would otherwise end with this process."""
        own = self._own_jobs
        while own and (jobs := [job for job in self.client.jobs() if own.is_here(job.id) and job.active]):
            self.client.wait(jobs[-1])

    def show(self, document: Any, describe: Callable[[], str]) -> None:
        from pydantic_core import to_json

        if not self.as_json:
            print(describe(), flush=True)
            return
        is_utf8 = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
        print(to_json(document, by_alias=True, ensure_ascii=not is_utf8).decode(), flush=True)
