import tempfile
from pathlib import Path
from typing import Annotated

import typer

from likelens.cli.commands import command
from likelens.cli.session import Session
from likelens.errors import InvalidInput

app = typer.Typer()
FileOrObject = Annotated[str, typer.Argument(metavar="FILE", help="A path, or s3://BUCKET/PATH.")]


def _check_target(session: Session, file: str) -> None:
    from likelens.sources.opening import parse_path

    if not isinstance(place := parse_path(file), Path):
        place.check_writable()
    elif place.is_dir():
        raise InvalidInput("file_error", f"{file} is a folder. Add a file's name.")
    else:
        session.check_target(place)


def _show_file(session: Session, file: str, size: int) -> None:
    session.show({"file": file, "bytes": size}, lambda: f"Wrote {file} ({size / 2**20:.1f} MiB).")


@command(app)
def backup(session: Session, file: FileOrObject) -> None:
    """Save all collections to one file, while the service goes on."""
    _check_target(session, file)
    _show_file(session, file, session.client.backup(file))


@command(app)
def restore(session: Session, file: FileOrObject) -> None:
    """Put a backup into a data folder or a database that has no collections. Nothing is embedded again."""
    from likelens.sources.opening import parse_path
    from likelens.store.opening import restore_backup

    if session.settings.url:
        raise InvalidInput("invalid_request", "Restore with --data or --database-url, then start a server on it.")
    if not isinstance(place := parse_path(file), Path):
        copy = Path(session.enter_context(tempfile.TemporaryDirectory(prefix="likelens-")), "downloaded.backup")
        place.download(copy)
        place = copy
    counts = restore_backup(place, session.settings)
    text = f"Restored {sum(counts.values())} items in {len(counts)} collections."
    session.show({"collections": counts}, lambda: text)


@command(app)
def export(
    session: Session,
    file: FileOrObject,
    space: Annotated[str | None, typer.Option(help="By default, the one in use.")] = None,
) -> None:
    """Write the collection's ids, labels, metadata and vectors as .jsonl, .parquet or .npz."""
    from likelens.client.downloads import check_export_name
    from likelens.sources.opening import parse_path

    check_export_name(parse_path(file))
    _check_target(session, file)
    _show_file(session, file, session.client.export(file, space))
