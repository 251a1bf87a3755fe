import json
from typing import TYPE_CHECKING, Annotated

import typer

from likelens.cli.commands import command, model_argument, parse_json
from likelens.cli.output import inert, table
from likelens.cli.session import Session

if TYPE_CHECKING:
    from likelens.schemas.collections import CollectionInfo

app = typer.Typer()


def _listing(infos: list[CollectionInfo]) -> str:
    rows = [(each.name, each.count, each.model, each.precision, each.index, each.index_in_use) for each in infos]
    lines = [table(("name", "items", "model", "precision", "index", "in use"), rows)]
    for info in infos:
        if info.private_fields:
            lines.append(inert(f"Private fields of {info.name}: {', '.join(info.private_fields)}"))
        if info.public_filter:
            lines.append(inert(f"Public filter of {info.name}: {json.dumps(info.public_filter, ensure_ascii=False)}"))
    return "\n".join(lines)


@command(app)
def collections(session: Session) -> None:
    """List the collections."""
    infos = session.client.collections()
    session.show({"collections": infos}, lambda: _listing(infos))


@command(app, store="created")
def create(
    session: Session,
    model: Annotated[
        str | None, typer.Option(help="A preset, Hugging Face id, folder, or `none` for own vectors.")
    ] = None,
    index: Annotated[str | None, typer.Option(help="auto, flat, ivf, hnsw or ivfpq.")] = None,
    keep_queries: Annotated[
        bool | None, typer.Option(help="Store the vectors of image queries, to learn from.")
    ] = None,
    regions: Annotated[bool | None, typer.Option(help="Search stored pictures by their parts too.")] = None,
    private_field: Annotated[
        list[str] | None, typer.Option(help="Hide this field from keys that cannot write. Repeat it.")
    ] = None,
    public_field: Annotated[list[str] | None, typer.Option(help="Remove this field from the private ones.")] = None,
    public_filter: Annotated[
        str | None, typer.Option(help="JSON. Keys that cannot write see only the items that pass; {} for all.")
    ] = None,
) -> None:
    """Create the collection, or change its settings."""
    client, where = session.client, parse_json(public_filter, "--public-filter")
    info = client.create(model_argument(model), index, keep_queries=keep_queries, regions=regions, public_filter=where)
    if private_field or public_field:
        removed = {name.casefold() for name in public_field or ()}
        kept = [name for name in info.private_fields if name.casefold() not in removed]
        client.create(private_fields=list(dict.fromkeys([*kept, *(private_field or ())])))
    session.settle()
    info = client.info()
    session.show(info, lambda: _listing([info]))


@command(app)
def drop(session: Session, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False) -> None:
    """Delete the collection and all that is in it. Source files stay."""
    info = session.client.info()
    if not yes:
        typer.confirm(f"Delete the collection {info.name} and its {info.count} items?", abort=True, err=True)
    deleted = session.client.drop()
    session.show({"deleted": deleted}, lambda: f"Deleted {info.name} and its {deleted} items.")


@command(app)
def jobs(
    session: Session, cancel: Annotated[str | None, typer.Option(metavar="ID", help="Cancel this job.")] = None
) -> None:
    """List the jobs of all collections."""
    listed = [session.client.cancel(cancel)] if cancel else session.client.jobs()
    rows = [
        (job.id, job.kind, job.collection, job.state, f"{job.done}/{job.total}", job.error and job.error.message)
        for job in listed
    ]
    session.show({"jobs": listed}, lambda: table(("id", "kind", "collection", "state", "done", "error"), rows))
