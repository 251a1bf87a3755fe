import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from likelens.cli.commands import FilterOption, command, parse_json
from likelens.cli.output import inert, table
from likelens.cli.session import Session
from likelens.common.private_files import write_private
from likelens.errors import InvalidInput

if TYPE_CHECKING:
    from likelens.schemas.identify import Feedback, IdentifyReply

app = typer.Typer()
Limit = Annotated[int, typer.Option(help="The most to show.")]


@command(app)
def identify(
    session: Session,
    image: Annotated[str | None, typer.Argument(help="A file or URL.")] = None,
    item: Annotated[str | None, typer.Option("--id", help="A stored item instead.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many candidates.")] = 5,
    where: FilterOption = None,
    crop: Annotated[str | None, typer.Option(help="left,top,right,bottom, as fractions of the image.")] = None,
) -> None:
    """Name the product in a photo, or say that it is none of these."""
    if bool(image) == bool(item):
        raise InvalidInput("invalid_request", "Give either an IMAGE or --id.")
    reply = session.client.identify(image or {"id": item}, k, filter=parse_json(where, "--filter"), crop=crop)
    rows = [(each.confidence, each.label, each.id) for each in reply.candidates]
    session.show(reply, lambda: f"{_answer(reply)}\n{table(('confidence', 'label', 'nearest item'), rows)}")


@command(app)
def feedback(
    session: Session,
    image: Annotated[Path | None, typer.Argument(help="The photo. Without one, feedback is listed.")] = None,
    query_id: Annotated[str | None, typer.Option(help="A query that was identified, instead of its photo.")] = None,
    label: Annotated[str | None, typer.Option(help="The product that it shows.")] = None,
    none: Annotated[bool, typer.Option("--none", help="It shows no product of ours.")] = False,
    delete: Annotated[str | None, typer.Option(metavar="ID", help="Remove this feedback.")] = None,
    limit: Limit = 100,
) -> None:
    """Say what a photo shows, for the next fine-tune to learn from."""
    client = session.client
    if image or query_id or label or none:
        if bool(image) == bool(query_id) or bool(label) == none:
            raise InvalidInput("invalid_request", "Give an IMAGE or --query-id, and --label or --none.")
        kept = client.feedback(image, label, query_id=query_id)
        session.show(kept, lambda: _listing([kept]))
        return
    if delete:
        client.delete_feedback(delete)
    page = client.feedback_page(limit=limit)
    session.show(page, lambda: f"{_listing(page.feedback)}\n{page.total} in all.")


@command(app)
def review(
    session: Session,
    limit: Limit = 20,
    save: Annotated[Path | None, typer.Option(help="Save the photos in this folder.", file_okay=False)] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Forget all kept queries first.")] = False,
) -> None:
    """List the recent queries that have no feedback, the most doubtful first."""
    from likelens.images import media_type

    client = session.client
    if forget:
        client.forget_queries()
    reply = client.review(limit)
    for doubt in reply.queries if save else ():
        assert save
        save.mkdir(mode=0o700, parents=True, exist_ok=True)
        photo = client.query_image(doubt.id)
        write_private(save / f"{Path(doubt.id).name}.{media_type(photo).removeprefix('image/')}", photo)
    rows = [
        (each.id, *next(((one.confidence, one.label) for one in each.candidates), (None, None)))
        for each in reply.queries
    ]
    session.show(
        reply, lambda: f"{table(('id', 'confidence', 'taken for'), rows)}\n{reply.kept} query vectors are kept."
    )


@command(app)
def suspects(session: Session, limit: Limit = 100, where: FilterOption = None) -> None:
    """List the items whose label is probably wrong, with the label that fits."""
    found = session.client.suspects(limit, parse_json(where, "--filter"))
    rows = [(each.margin, each.id, each.label, each.fits) for each in found]
    session.show({"suspects": found}, lambda: table(("margin", "id", "label", "fits"), rows))


def _answer(reply: IdentifyReply) -> str:
    return f"This is {inert(reply.match.label)}." if reply.match else "None of these, or too doubtful to say."


def _listing(kept: list[Feedback]) -> str:
    rows = [
        (
            each.id,
            each.label,
            "test" if each.held_out else "training",
            time.strftime("%F %R", time.localtime(each.created)),
        )
        for each in kept
    ]
    return table(("id", "label", "used for", "given"), rows)
