import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from likelens.cli.commands import FilterOption, command, parse_json
from likelens.cli.output import note, table
from likelens.cli.session import Session
from likelens.errors import InvalidInput

if TYPE_CHECKING:
    from likelens.schemas.keys import KeyInfo

app = typer.Typer()


def _format_keys(keys: list[KeyInfo]) -> str:
    rows = [
        (
            *(key.id, key.name, key.role, ", ".join(key.collections or ["all"])),
            key.filter and json.dumps(key.filter, ensure_ascii=False),
            "all" if key.fields is None else ", ".join(key.fields) or "none",
            key.rate_limit,
            key.expires_at and datetime.fromtimestamp(key.expires_at, UTC).isoformat(timespec="seconds"),
        )
        for key in keys
    ]
    return table(("id", "name", "role", "collections", "filter", "fields", "rate limit", "expires"), rows)


@command(app, name="keys")
def manage_keys(
    session: Session,
    create: Annotated[str | None, typer.Option(metavar="ROLE", help="Create a key: search, read or write.")] = None,
    revoke: Annotated[str | None, typer.Option(metavar="ID", help="Revoke this key.")] = None,
    name: Annotated[str | None, typer.Option(help="A note on where the key is used.")] = None,
    collections: Annotated[str | None, typer.Option(help="The only collections that it may use, with commas.")] = None,
    where: FilterOption = None,
    field: Annotated[list[str] | None, typer.Option(help="A metadata field that it may see. Repeat it.")] = None,
    rate_limit: Annotated[int | None, typer.Option(help="Requests a minute.")] = None,
    expires_at: Annotated[str | None, typer.Option(help="A date or a time in ISO 8601; UTC without a zone.")] = None,
) -> None:
    """List the API keys, create one, or revoke one."""
    options: dict[str, Any] = {"name": name, "filter": parse_json(where, "--filter"), "fields": field or None}
    options |= {"collections": collections, "rate_limit": rate_limit, "expires_at": expires_at}
    if (create and revoke) or (not create and any(value is not None for value in options.values())):
        raise InvalidInput("invalid_request", "Give --create ROLE with the new key's options, or only --revoke ID.")
    if create:
        # The common option --collection limits the key too, rather than being ignored.
        lists = [text for text in (collections, session.given.get("collection")) if text is not None]
        options["collections"] = [each.strip() for text in lists for each in text.split(",")] or None
        created = session.client.create_key(create, **options)  # type: ignore[arg-type]  # the server checks the role
        note(f"Created the {created.role} key with the id {created.id}. Copy it now: it cannot be shown again.")
        session.show(created, lambda: created.key)
    elif revoke:
        session.client.revoke_key(revoke)
        session.show({"deleted": 1}, lambda: f"Revoked the key {revoke}.")
    else:
        keys = session.client.list_keys()
        session.show({"keys": keys}, lambda: _format_keys(keys))
