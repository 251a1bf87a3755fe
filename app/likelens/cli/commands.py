"""What makes a function a command: the options and arguments that commands share, and how their errors are shown."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from likelens.cli.output import note
from likelens.cli.session import Session, StoreUse
from likelens.errors import InvalidInput, LikelensError, invalid_request

_common = functools.partial(typer.Option, rich_help_panel="Common options")
COMMON_OPTIONS = {
    "collection": Annotated[str | None, _common(help="The collection; `default` if unset.")],
    "data": Annotated[Path | None, _common(help="The data folder.")],
    "database_url": Annotated[
        str | None, _common(help="PostgreSQL, instead of a folder. Better set as LIKELENS_DATABASE_URL.")
    ],
    "url": Annotated[str | None, _common(help="A running server, instead of a folder.")],
    "api_key": Annotated[str | None, _common(help="Better set as LIKELENS_API_KEY.")],
    "as_json": Annotated[bool, _common("--json", help="Print one JSON document.")],
}
File = Annotated[Path, typer.Argument(dir_okay=False)]
FilterOption = Annotated[str | None, typer.Option("--filter", help='JSON, such as {"price": {"$lt": 50}}.')]
Encoding = Annotated[str | None, typer.Option(help="Of manifests that are not UTF-8, such as cp1252 or utf-16.")]
LabelFromFolder = Annotated[bool, typer.Option("--label-from-folder", help="Label each file with its folder's name.")]


def command(
    app: typer.Typer, name: str | None = None, store: StoreUse = "needed"
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function whose first parameter is a Session, and give it the common options."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            session = Session(store=store, **{name: arguments.pop(name) for name in COMMON_OPTIONS})
            try:
                with session:
                    function(session, **arguments)
            except (LikelensError, OSError, ValueError) as error:
                _fail(session, error)

        common = [
            inspect.Parameter(
                option, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=False if option == "as_json" else None
            )
            for option, kind in COMMON_OPTIONS.items()
        ]
        parameters = [*list(inspect.signature(function).parameters.values())[1:], *common]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name)(run)
        return function

    return register


def _fail(session: Session, error: Exception) -> None:
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        error = invalid_request(error.errors())
    elif isinstance(error, OSError):
        error = InvalidInput("file_error", f"{error.filename or 'A file'}: {error.strerror}.")
    if not isinstance(error, LikelensError):
        raise error
    if session.as_json:
        print(json.dumps({"error": {"code": error.code, "message": error.message}}))
    note(f"Error: {error.message}")
    raise typer.Exit(1)


def model_argument(name: str | None) -> str | None:
    """Make a model folder's path absolute, because the server may have another working directory."""
    return str(Path(name).resolve()) if name and "/" in name and Path(name).is_dir() else name


def parse_json(text: str | None, option: str) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InvalidInput("invalid_json", f"{option} is not valid JSON: {error}") from error


def check_exist(sources: list[str]) -> None:
    for source in sources:
        if "://" not in source and not Path(source).exists():
            raise InvalidInput("source_not_found", f"There is no file or folder {source}.")
