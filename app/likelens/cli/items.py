from typing import Annotated, Any

import typer

from likelens.cli.commands import FilterOption, command, parse_json
from likelens.cli.output import inert, note, table
from likelens.cli.session import Session
from likelens.errors import InvalidInput

app = typer.Typer()
ItemId = Annotated[str, typer.Argument(metavar="ID")]


def _listing(items: list[Any]) -> str:
    return table(("id", "label", "metadata"), [(item.id, item.label, item.metadata) for item in items])


@command(app)
def items(
    session: Session,
    where: FilterOption = None,
    limit: Annotated[int, typer.Option(help="Items on the page.")] = 100,
    after: Annotated[str | None, typer.Option(help="Where the last page ended.")] = None,
) -> None:
    """List items, a page at a time."""
    page = session.client.page(after, limit, parse_json(where, "--filter"))
    session.show(page, lambda: _listing(page.items))
    if page.next and not session.as_json:
        note(f"There are more: --after {page.next}")


@command(app)
def get(
    session: Session,
    item_id: ItemId,
    vector: Annotated[bool, typer.Option("--vector", help="With --json, add the vector.")] = False,
    image: Annotated[typer.FileBinaryWrite | None, typer.Option(help="Save the working copy here.", lazy=True)] = None,
    size: Annotated[int | None, typer.Option(help="Save a thumbnail of this longest side instead.")] = None,
) -> None:
    """Show one item."""
    item = session.client.get(item_id, vector=vector)
    if image is not None:
        image.write(session.client.image(item_id, size))
    session.show(item, lambda: _listing([item]) + (f"\nFrom {inert(item.original)}" if item.original else ""))


@command(app)
def update(
    session: Session,
    item_id: ItemId,
    label: Annotated[str | None, typer.Option(help="The new label; empty removes it.")] = None,
    metadata: Annotated[str | None, typer.Option(help="JSON to merge; null removes a key.")] = None,
) -> None:
    """Change an item's label or metadata, without embedding it again."""
    changes = {} if label is None else {"label": label or None}
    if metadata is not None:
        changes["metadata"] = parse_json(metadata, "--metadata")
    item = session.client.update(item_id, **changes)
    session.show(item, lambda: _listing([item]))


@command(app)
def delete(
    session: Session,
    ids: Annotated[list[str] | None, typer.Argument()] = None,
    where: FilterOption = None,
    keep: Annotated[str | None, typer.Option(metavar="ID", help="Delete them only while this copy is stored.")] = None,
) -> None:
    """Delete items, with their working copies and vectors. Source files stay."""
    if bool(ids) == bool(where):
        raise InvalidInput("invalid_request", "Give either ids or --filter.")
    deleted = session.client.delete(ids or (), filter=parse_json(where, "--filter"), keep=keep)
    session.settle()
    session.show({"deleted": deleted}, lambda: f"{deleted} deleted.")
