from typing import TYPE_CHECKING, Annotated

import typer

from likelens.cli.commands import Encoding, LabelFromFolder, check_exist, command
from likelens.cli.output import note_failures, table
from likelens.cli.session import Session

if TYPE_CHECKING:
    from likelens.schemas.evaluation import RecallReply, Retrieval

app = typer.Typer()


@command(app, "eval")
def evaluate(
    session: Session,
    queries: Annotated[str | None, typer.Argument(help="A folder or manifest of labelled queries.")] = None,
    label_from_folder: LabelFromFolder = False,
    label_field: Annotated[str, typer.Option(help="A metadata key, such as category, to score instead.")] = "label",
    space: Annotated[str | None, typer.Option(help="Score another space than the one in use.")] = None,
    encoding: Encoding = None,
) -> None:
    """Measure index recall and retrieval quality. With QUERIES, the quality on those."""
    session.override(encoding=encoding)
    check_exist([queries] if queries else [])
    reply = session.client.evaluate(queries, label_field=label_field, space=space, label_from_folder=label_from_folder)
    note_failures(reply.failed)
    session.show(reply, lambda: _described(reply))
    if reply.failed and not (reply.retrieval and reply.retrieval.queries):
        raise typer.Exit(1)


def _interval(bounds: tuple[float, float] | None) -> str | None:
    return bounds and "{:.3f} to {:.3f}".format(*bounds)


def _described(reply: RecallReply) -> str:
    parts = []
    if index := reply.index:
        rows = [
            (kind, value, _interval(index.intervals.get(kind)), index.samples.get(kind, 0))
            for kind, value in index.recall
        ]
        parts.append(f"Index recall: how much of the exact top {index.k} the {index.type} index finds")
        parts.append(table(("queries", "recall", "95% interval", "sample"), rows))
    if scores := reply.retrieval:
        parts += _quality("Retrieval quality (estimate)" if scores.estimate else "Retrieval quality", scores)
    else:
        parts.append("Retrieval quality cannot be measured: no item has a label.")
    if reply.feedback:
        parts += _quality("Retrieval quality on held-out feedback", reply.feedback)
    return "\n\n".join(parts)


def _quality(title: str, scores: Retrieval) -> list[str]:
    values = scores.model_dump()
    measures = [(name, values[name], _interval(bounds)) for name, bounds in scores.intervals.items()]
    heading = f"{title}: {scores.queries} queries, {scores.skipped} skipped"
    figures = [table(("measure", "value", "95% interval"), measures)] if scores.queries else []
    return [heading, *figures, scores.advice]
