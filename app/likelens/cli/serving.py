import contextlib
import gc
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from likelens.cli.commands import Encoding, check_exist, command
from likelens.cli.indexing import SourceName, StoredLabelFromFolder, summary
from likelens.cli.output import note, note_failures, note_left_out
from likelens.cli.session import Session
from likelens.errors import InvalidInput, LikelensError

if TYPE_CHECKING:
    from likelens.client import Client
    from likelens.schemas.items import Failure
    from likelens.schemas.jobs import Job
    from likelens.service.service import Service

app = typer.Typer()


@command(app)
def serve(
    session: Session,
    index: Annotated[str | None, typer.Option(help="A folder or manifest to index at the start.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep that folder in step, and prune what leaves it.")] = False,
    label_from_folder: StoredLabelFromFolder = None,
    source: SourceName = None,
    encoding: Encoding = None,
    host: Annotated[str | None, typer.Option(help="127.0.0.1 if unset. Any other network needs an API key.")] = None,
    port: Annotated[int | None, typer.Option(help="8000 if unset.")] = None,
    model: Annotated[str | None, typer.Option(help="The model of new collections; siglip2 if unset.")] = None,
    allowed_paths: Annotated[
        str | None, typer.Option(help="Server folders that requests may name, with commas.")
    ] = None,
    allowed_hosts: Annotated[str | None, typer.Option(help="Host names to accept without a key, with commas.")] = None,
    allowed_origins: Annotated[
        str | None, typer.Option(help="Sites whose pages may call the server, with commas.")
    ] = None,
    root_path: Annotated[str | None, typer.Option(help="The server's path behind a proxy, such as /likelens.")] = None,
    allow_private_urls: Annotated[
        bool | None, typer.Option("--allow-private-urls", help="Fetch from private networks too.")
    ] = None,
) -> None:
    """Run the server."""
    from likelens.client import Client
    from likelens.schemas.jobs import IndexJobRequest
    from likelens.server.logs import log_as_json
    from likelens.server.running import running
    from likelens.sources.opening import open_source

    session.override(
        encoding=encoding,
        host=host,
        port=port,
        model=model,
        allowed_paths=allowed_paths,
        allowed_hosts=allowed_hosts,
        allowed_origins=allowed_origins,
        root_path=root_path,
        allow_private_urls=allow_private_urls,
    )
    settings = session.settings
    check_exist([index] if index else [])
    if watch and not (index and Path(index).is_dir()):
        raise InvalidInput("invalid_request", "--watch needs --index with a folder on this machine.")
    log_as_json(settings.log_level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    first_jobs: list[Job] = []

    def start_indexing(service: Service) -> None:
        if index:
            opened = open_source(index, is_feed=True)
            location = {"folder" if opened and not opened.file_name else "manifest": index}
            options = {"label_from_folder": label_from_folder, "source": source, "encoding": settings.encoding}
            request = IndexJobRequest.model_validate(location | options)
            first_jobs.append(service.index_jobs.start(settings.collection, request, within=None))

    with (
        contextlib.suppress(KeyboardInterrupt),
        running(settings, lasting=True, before_opening=start_indexing) as server,
    ):
        gc.freeze()  # or each full collection would walk every library's objects, and stall the requests under way
        session.show({"url": server.url}, lambda: f"likelens is at {server.url} (API docs at {server.url}/docs)")
        for job in first_jobs:
            with Client(server.url, server.owner_key, settings.collection) as client:
                _follow(client, job)
                if index and watch:
                    _watch_directory(client, Path(index), source, client.job(job.id).failed)
        while True:
            time.sleep(1)


def _follow(client: Client, job: Job) -> None:
    try:
        job = client.wait(job)
    except LikelensError as error:
        note(f"Indexing stopped: {error.message}")
    else:
        note_failures(job.failed)
        note_left_out((each["name"], each["reason"]) for each in (job.result or {}).get("left_out", []))
        note(summary(job.result or {}))


def _watch_directory(client: Client, directory: Path, source_name: str | None, failed: list[Failure]) -> None:
    """Runs until the server is stopped. The whole directory is synced repeatedly, so each error is reported once."""
    from likelens.schemas.sources import SyncOptions
    from likelens.sources.local import LocalSource
    from likelens.sources.watching import syncs_due

    reported_ids, reported_error = {failure.id for failure in failed}, None
    for scope in syncs_due(directory := directory.resolve()):
        reply, error_message = None, None
        for prune in (True, False):  # new files are still added while a drive looks unmounted
            try:
                options = SyncOptions(source=source_name, prune=prune)
                reply = client._sync_changes(LocalSource(directory, scope=scope), options)
                break
            except (LikelensError, OSError) as error:  # a failing drive must not end the server
                error_message = error_message or str(error)
        if error_message and error_message != reported_error:
            command = f" That is: likelens index {directory} --prune --force" if "--force" in error_message else ""
            note(f"Watching goes on after this: {error_message}{command}")
        reported_error = error_message
        if reply:
            note_failures([failure for failure in reply.failed if failure.id not in reported_ids])
            reported_ids = reported_ids.difference(reply.ids).union(failure.id for failure in reply.failed)
            if reply.indexed or reply.updated or reply.pruned:
                note(summary(dict(reply) | {"failed": len(reply.failed)}))
