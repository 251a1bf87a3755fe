import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from likelens.cli.commands import Encoding, check_exist, command, model_argument
from likelens.cli.output import inert, note, note_failures, note_left_out, table
from likelens.cli.session import Session
from likelens.errors import InvalidInput

if TYPE_CHECKING:
    from likelens.schemas.sources import SyncPlan

app = typer.Typer()
SOME_FAILED = 3  # the exit status; 1 is for errors, and 2 for a wrong command line
Columns = Annotated[
    list[str] | None, typer.Option("--column", metavar="NAME=HEADER", help='A table\'s column, as in url="Photo".')
]

StoredLabelFromFolder = Annotated[
    bool | None,
    typer.Option("--label-from-folder/--no-label-from-folder", help="Label each file with its folder's name."),
]
SourceName = Annotated[str | None, typer.Option(metavar="NAME", help="The source to continue, or a new one's name.")]


def headers_in(columns: list[str] | None) -> dict[str, str | None]:
    """`NAME=` gives None, which removes a stored choice."""
    parts = [column.partition("=") for column in columns or ()]
    if not all(name and separator for name, separator, _ in parts):
        raise InvalidInput("invalid_request", 'Write --column as NAME=HEADER, such as url="Image Src".')
    return {name: header or None for name, _, header in parts}


def format_plan(plan: SyncPlan) -> str:
    counts, actions = plan.counts, {"add": plan.add, "update": plan.update, "prune": plan.prune, "fail": plan.fail}
    lines = [f"{action:<6}  {inert(item_id)}" for action, ids in actions.items() for item_id in ids]
    totals = ", ".join(
        f"{counts[action]} to {action}"
        for action in (*actions, "skip")
        if counts[action] or action in ("add", "update", "prune")
    )
    name = plan.source + (f"/{plan.manifest}" if plan.manifest else "")
    return "\n".join([*lines, f"{inert(name)}: {totals}, {counts['unchanged']} unchanged. Nothing was written."])


def summary(counts: Mapping[str, int]) -> str:
    names = ("indexed", "updated", "unchanged", "skipped", "failed", "pruned")
    always = ("indexed", "unchanged", "failed")
    text = ", ".join(f"{counts[name]} {name}" for name in names if counts[name] or name in always)
    text += f", {counts['left_out_count']} left out" if counts.get("left_out_count") else ""
    hint = " The skipped were deleted here; `likelens index --undelete` brings them back." if counts["skipped"] else ""
    return f"{text}.{hint}"


@command(app, store="created")
def index(
    session: Session,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Folders, images, feeds, exports or URLs.")],
    model: Annotated[
        str | None, typer.Option(help="For a new collection: a preset, Hugging Face id or folder.")
    ] = None,
    label_from_folder: StoredLabelFromFolder = None,
    columns: Columns = None,
    feed: Annotated[bool, typer.Option("--feed", help="The URLs are feeds, whatever they end in.")] = False,
    place: Annotated[bool, typer.Option("--place", help="Keep where photos were taken, as metadata.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Delete the items whose files or rows are gone.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Sync even if a source looks incomplete.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and write nothing.")] = False,
    undelete: Annotated[bool, typer.Option("--undelete", help="Bring back the items that were deleted here.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace edits with the source's values, and images with vectors.")
    ] = False,
    source: SourceName = None,
    encoding: Encoding = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with status 3 if some items failed.")] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Read and embed on this Ray cluster: HOST:PORT or auto.")
    ] = None,
) -> None:
    """Add images, or bring a folder or feed up to date. Only what has changed there is applied."""
    from likelens.sources.entries import is_url
    from likelens.sources.opening import open_source

    check_exist(sources)
    session.override(encoding=encoding)
    if source and len(sources) > 1:
        raise InvalidInput("invalid_request", "--source names one folder; give only one.")
    if prune and not all(open_source(location, is_feed=True) for location in sources):
        raise InvalidInput("invalid_request", "--prune works on folders and manifests only.")
    headers = headers_in(columns)
    if dry_run:
        session.store_use = "optional"
    client = session.client
    if not dry_run:
        client.create(model_argument(model))
    with redirect_stdout(sys.stderr):  # Ray prints there when a worker dies, and ours may hold a JSON document
        reply = client.index(
            sources,
            label_from_folder=label_from_folder,
            source=source,
            columns=headers,
            feed=feed,
            place=place,
            undelete=undelete,
            overwrite=overwrite,
            prune=prune,
            force=force,
            dry_run=dry_run,
            ray=ray,
        )
    if dry_run:
        session.show({"plans": reply.plans}, lambda: "\n".join(map(format_plan, reply.plans)))
        return
    session.settle()
    note_failures(reply.failed)
    if is_url(sources[0]) and len(reply.outcomes) == 1 and "not_an_image" in (each.error.code for each in reply.failed):
        note("If that URL gives a feed, add --feed.")
    if not session.as_json:
        note_left_out((each.name, each.reason) for each in reply.left_out)
    document = dict(reply) | {"left_out_count": len(reply.left_out)}
    del document["plans"]
    session.show(document, lambda: summary(document | {"failed": len(reply.failed)}))
    if reply.failed and not any(reply.outcomes):
        raise typer.Exit(1)
    if reply.failed and strict:
        raise typer.Exit(SOME_FAILED)


@command(app, "sources")
def list_sources(session: Session) -> None:
    """List the folders and URLs that the collection was synced from."""
    sources = session.client.sources()
    rows = [
        (
            each.name,
            each.count,
            each.synced and time.strftime("%F %R", time.localtime(each.synced)),
            each.location,
            ", ".join(each.manifests),
        )
        for each in sources
    ]
    session.show({"sources": sources}, lambda: table(("name", "items", "last sync", "location", "manifests"), rows))
