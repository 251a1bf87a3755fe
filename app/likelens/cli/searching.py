import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from likelens.cli.commands import FilterOption, command, parse_json
from likelens.cli.output import inert, note, note_failures, table
from likelens.cli.session import Session
from likelens.errors import InvalidInput

if TYPE_CHECKING:
    from likelens.schemas.facets import Facets
    from likelens.schemas.search import Edges, FoundObject, SearchReply, Thresholds

app = typer.Typer()
WEIGHTED = re.compile(r"(.+)::([-+]?\d*\.?\d+)", re.DOTALL)


@command(app)
def search(
    session: Session,
    images: Annotated[list[str] | None, typer.Argument(metavar="[IMAGE]...", help="Files or URLs.")] = None,
    texts: Annotated[list[str] | None, typer.Option("--text", help="A phrase.")] = None,
    items: Annotated[list[str] | None, typer.Option("--id", help="A stored item.")] = None,
    each: Annotated[bool, typer.Option("--each", help="Search for each on its own, as one batch.")] = False,
    objects: Annotated[bool, typer.Option("--objects", help="Search for each thing in one photo.")] = False,
    k: Annotated[int, typer.Option("-k", help="How many results.")] = 10,
    offset: Annotated[int, typer.Option(help="How many to skip.")] = 0,
    where: FilterOption = None,
    crop: Annotated[str | None, typer.Option(help="left,top,right,bottom, as fractions of the image.")] = None,
    min_score: Annotated[str | None, typer.Option(help="The lowest cosine to show, or `auto`.")] = None,
    mode: Annotated[str, typer.Option(help="For a phrase: hybrid, visual or keyword.")] = "hybrid",
    group: Annotated[bool, typer.Option("--group", help="Only the best item of each label.")] = False,
    group_by: Annotated[str | None, typer.Option(metavar="FIELD", help="Only the best of each value.")] = None,
    facets: Annotated[list[str] | None, typer.Option("--facet", metavar="FIELD", help="Count its values.")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Compare with every vector.")] = False,
    rerank: Annotated[bool, typer.Option("--rerank", help="Reorder the best by how they resemble each other.")] = False,
) -> None:
    """Find the items most like images, phrases and stored items. End any of them with ::WEIGHT, as in red::-0.5."""
    by_kind = {"image": images, "text": texts, "id": items}
    given = [(kind, value) for kind, values in by_kind.items() for value in values or ()]
    if not given:
        raise InvalidInput("invalid_request", "Give an IMAGE, --text or --id.")
    terms = [_term(kind, value) for kind, value in given]
    options = {
        "offset": offset,
        "filter": parse_json(where, "--filter"),
        "crop": crop,
        "min_score": min_score,
        "mode": mode,
        "group": group_by or group,
        "facets": facets or [],
        "exact": exact,
        "rerank": rerank,
    }
    if objects:
        if each or len(given) != 1 or not images:
            raise InvalidInput("invalid_request", "--objects takes one IMAGE, and no --each, --text or --id.")
        found = session.client.search_objects(images[0], k, **options)
        parts = [f"In {_box(thing.box)}\n{_results(thing)}" for thing in found.objects]
        session.show(found, lambda: "\n\n".join(parts) or "Nothing matches.")
        return
    if each:
        _search_each(session, [value for _, value in given], terms, k, options)
        return
    client = session.client
    reply = client.search(terms[0], k, **options) if len(terms) == 1 else client.search_query(terms, k, **options)
    _note_cut([reply])
    session.show(reply, lambda: _results(reply))


@command(app, "facets")
def count_values(
    session: Session,
    fields: Annotated[list[str], typer.Argument(metavar="FIELD...", help="Such as label or brand.")],
    where: FilterOption = None,
    group: Annotated[bool, typer.Option("--group", help="Count labels, and not items.")] = False,
    group_by: Annotated[str | None, typer.Option(metavar="FIELD", help="Count its values, and not items.")] = None,
    limit: Annotated[int, typer.Option(help="The most values to show for each field.")] = 1000,
) -> None:
    """Show the most common values of fields, with their counts."""
    reply = session.client.facets(fields, parse_json(where, "--filter"), group=group_by or group, limit=limit)
    session.show(reply, lambda: _counts(reply.facets, reply.total))


@command(app)
def verify(session: Session, first: Path, second: Path) -> None:
    """Say whether two images show the same identity."""
    reply = session.client.verify(first, second)
    verdict = "The same" if reply.same else "Not the same"
    session.show(reply, lambda: f"{verdict}: the cosine is {reply.score:.3f}, and it takes {reply.threshold:.3f}.")


@command(app)
def thresholds(
    session: Session,
    false_match_rate: Annotated[float | None, typer.Option(help="Fit anew, to let this share of strangers by.")] = None,
) -> None:
    """Show or fit the thresholds of `identify`, `--min-score auto` and `verify`, with their error rates."""
    client = session.client
    reply = client.thresholds() if false_match_rate is None else client.fit_thresholds(false_match_rate)
    session.show(reply, lambda: _rates(reply))


def _term(kind: str, value: str) -> dict[str, Any]:
    weighted = WEIGHTED.fullmatch(value)
    return {kind: weighted[1], "weight": float(weighted[2])} if weighted else {kind: value}


def _search_each(session: Session, names: list[str], terms: list[Any], k: int, options: dict[str, Any]) -> None:
    batch = session.client.search_batch(terms, k, **options)
    answered = [(name, reply) for name, reply in zip(names, batch.replies, strict=True) if reply]
    _note_cut([reply for _, reply in answered])
    note_failures([failure.model_copy(update={"id": names[failure.position]}) for failure in batch.failed])
    session.show(batch, lambda: "\n\n".join(f"{inert(name)}\n{_results(reply)}" for name, reply in answered))
    if batch.failed:
        raise typer.Exit(1)


def _note_cut(replies: list[SearchReply]) -> None:
    if any(reply.truncated for reply in replies):
        note("A phrase is longer than the model reads, so its end was cut.")


def _box(edges: Edges | None) -> str | None:
    """As --crop takes it."""
    return edges and ",".join(f"{edge:.2f}" for edge in edges)


def _results(reply: SearchReply | FoundObject) -> str:
    if not reply.results:
        return "Nothing matches."
    rows = [
        dict(each) | {"matched": ",".join(each.matched or ()) or None, "box": _box(each.box)} for each in reply.results
    ]
    columns = [
        name for name in ("score", "probability", "matched", "box") if any(row[name] is not None for row in rows)
    ]
    columns += ["id", "label", "metadata"]
    text = table(columns, ([row[column] for column in columns] for row in rows))
    return f"{text}\n\n{_counts(reply.facets, reply.total)}" if reply.facets else text


def _counts(facets: Facets, total: int | None) -> str:
    rows = [(field, each.count, str(each.value)) for field, values in facets.items() for each in values]
    return table(("field", f"of {total}", "value"), rows)


def _rates(reply: Thresholds) -> str:
    rows = [
        (use, fit.threshold, fit.false_match_rate, fit.stranger_trials, fit.miss_rate, fit.match_trials)
        for use, fit in (("identify (doubt)", reply.search), ("verify (cosine)", reply.pair))
    ]
    return (
        f"Fitted for {100 * reply.false_match_rate:g}% false matches on {reply.labels} labels in {inert(reply.space)}. "
        f"The rates are on held-out labels.\n{table(('use', 'threshold', 'false matches', 'of', 'misses', 'of'), rows)}"
    )
