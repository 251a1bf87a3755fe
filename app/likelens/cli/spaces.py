from pathlib import Path
from typing import Annotated

import typer

from likelens.cli.commands import File, command, model_argument
from likelens.cli.output import table
from likelens.cli.session import Session
from likelens.common.private_files import write_private

app = typer.Typer()
SpaceName = Annotated[str, typer.Argument(metavar="SPACE")]


def _show_spaces(session: Session) -> None:
    info = session.client.info()
    rows = [
        (each.name, each.model, each.trained, each.dimension, each.count, each.precision, ", ".join(each.serves))
        for each in info.spaces
    ]
    session.show(info, lambda: table(("space", "model", "trained", "size", "items", "precision", "serves"), rows))


@command(app)
def spaces(
    session: Session,
    drop: Annotated[str | None, typer.Option(metavar="SPACE", help="Delete a space that is not in use.")] = None,
    add: Annotated[Path | None, typer.Option(metavar="FILE", help="Add a space from trained weights.")] = None,
) -> None:
    """List the collection's spaces, or drop or add one."""
    if drop:
        session.client.drop_space(drop)
    if add:
        session.finish(session.client.add_space(add.read_bytes()))
        session.settle()
    _show_spaces(session)


@command(app)
def switch(
    session: Session,
    space: Annotated[str | None, typer.Argument(help="A space of the collection.")] = None,
    model: Annotated[str | None, typer.Option(help="Another backbone; every image is embedded again.")] = None,
    text_only: Annotated[bool, typer.Option("--text-only", help="Use it for text queries alone.")] = False,
) -> None:
    """Move searches to another space, without stopping the service."""
    session.finish(session.client.switch(space, model=model_argument(model), text_only=text_only))
    session.settle()
    _show_spaces(session)


@command(app)
def rollback(session: Session) -> None:
    """Undo the last switch."""
    session.client.rollback()
    session.settle()
    _show_spaces(session)


@command(app)
def report(session: Session, space: SpaceName, file: File) -> None:
    """Save the HTML report of the fine-tune that made a space."""
    session.check_target(file)
    write_private(file, session.client.report(space).encode())
    session.show({"file": str(file)}, lambda: f"Wrote {file}.")


@command(app)
def weights(session: Session, space: SpaceName, file: File) -> None:
    """Save a trained space's weights as safetensors."""
    session.check_target(file)
    write_private(file, session.client.weights(space))
    session.show({"file": str(file)}, lambda: f"Wrote {file}.")
