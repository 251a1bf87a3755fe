"""The command line. Commands hold no logic of their own: each calls a server through the client."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from likelens.cli import (
    collections,
    data,
    duplicates,
    finetuning,
    identifying,
    indexing,
    items,
    keys,
    previews,
    quality,
    searching,
    serving,
    spaces,
)
from likelens.version import __version__

app = typer.Typer(
    help="Search a catalogue of images by picture or phrase.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
GROUPS = (
    serving,
    indexing,
    previews,
    searching,
    identifying,
    quality,
    finetuning,
    spaces,
    duplicates,
    items,
    collections,
    keys,
    data,
)
for group in GROUPS:
    app.add_typer(group.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"likelens {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Most commands take longer to start and end than to work. These save a quarter of that.
    gc.set_threshold(5000)
    atexit.register(gc.freeze)
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # httpx's own command, and all that it imports
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # the terminal may lack a character
    app(prog_name="likelens")
