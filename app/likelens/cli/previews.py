from typing import TYPE_CHECKING, Annotated

import typer

from likelens.cli.commands import Encoding, check_exist, command
from likelens.cli.indexing import Columns, headers_in
from likelens.cli.output import inert, table
from likelens.cli.session import Session

if TYPE_CHECKING:
    from likelens.schemas.previews import ManifestPreview

app = typer.Typer()


@command(app, store="optional")
def preview(
    session: Session,
    feed: Annotated[str, typer.Argument(help="A manifest or a shop's feed, or its URL.")],
    columns: Columns = None,
    encoding: Encoding = None,
) -> None:
    """Show how `index` would read a feed's columns, and its first items. Nothing is stored."""
    check_exist([feed])
    session.override(encoding=encoding)
    shown = session.client.preview(feed, columns=headers_in(columns))
    session.show(shown, lambda: _described(shown))
    if shown.problem:
        raise typer.Exit(1)


def _described(shown: ManifestPreview) -> str:
    columns = table(("column", "read as", "type"), ((each.header, each.name, each.type) for each in shown.columns))
    if shown.problem:
        return f"{columns}\n\n{inert(shown.problem)}"
    rows = table(("id", "label", "image"), ((row.id, row.label, row.problem or row.image) for row in shown.rows))
    kind = f"A {shown.shop} feed" if shown.shop else "A manifest"
    return f"{columns}\n\n{rows}\n\n{kind} of {shown.count:,} {'images' if shown.has_images else 'rows of values'}."
