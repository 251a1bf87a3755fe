from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from likelens.cli.commands import Encoding, check_exist, command
from likelens.cli.output import inert, note_failures, table
from likelens.cli.session import Session
from likelens.errors import InvalidInput

if TYPE_CHECKING:
    from likelens.schemas.duplicates import CheckReply, DuplicateGroup

app = typer.Typer()
Kind = Literal["identical", "copy", "similar"]


@command(app)
def duplicates(
    session: Session,
    targets: Annotated[
        list[str] | None, typer.Argument(help="With --check, files or folders. With --dismiss or --undismiss, ids.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Look for duplicates of new images, unindexed.")] = False,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Remember that these are not duplicates.")] = False,
    undismiss: Annotated[bool, typer.Option("--undismiss", help="Take that back.")] = False,
    dismissed: Annotated[bool, typer.Option("--dismissed", help="List what was dismissed.")] = False,
    last: Annotated[bool, typer.Option("--last", help="Show the last scan instead of making one.")] = False,
    kind: Annotated[Kind | None, typer.Option(help="Show only this kind.")] = None,
    similar_within: Annotated[
        float | None, typer.Option(help="How loose `similar` is, from 0 (off) to 1; 0.1 if unset.")
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Find identical files, edited copies and similar shots, and suggest which to keep. Nothing is deleted."""
    if check + dismiss + undismiss + dismissed + last > 1 or bool(targets) != (check or dismiss or undismiss):
        raise InvalidInput(
            "invalid_request",
            "Give nothing, --last or --dismissed, or else --check with files, or --dismiss or --undismiss with ids.",
        )
    closeness = {} if similar_within is None else {"similar_within": similar_within}
    if targets and check:
        check_exist(targets)
        session.override(encoding=encoding)
        reply = session.client.check_duplicates(targets, progress=None, **closeness)
        for result in reply.results:
            result.matches = [match for match in result.matches if kind in (None, match.kind)]
        note_failures(reply.failed)
        session.show(reply, lambda: _described_check(reply))
        if reply.failed and not reply.results:
            raise typer.Exit(1)
    elif targets:
        count = session.client.dismiss_duplicates(targets, undo=undismiss)
        text = "They may be shown as duplicates again." if undismiss else f"These {count} are not duplicates."
        session.show({"dismissed": count}, lambda: text)
    elif dismissed:
        dismissals = session.client.dismissals()
        lists = ("\n".join(["Not duplicates:", *(f"  {inert(each)}" for each in one.ids)]) for one in dismissals)
        session.show({"dismissals": dismissals}, lambda: "\n\n".join(lists) or "Nothing is dismissed.")
    else:
        if not last:
            session.finish(session.client.find_duplicates(**closeness))
        elif session.client.duplicate_page(limit=0).scanned is None:
            raise InvalidInput("never_scanned", "This collection has not been scanned. Run `likelens duplicates`.")
        groups = session.client.duplicates(kind)
        session.show({"groups": groups}, lambda: _described_groups(groups))


def _described_groups(groups: list[DuplicateGroup]) -> str:
    if not groups:
        return "No duplicates."
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(group.kind for group in groups).items())
    return "\n\n".join([*map(_described_group, groups), f"Groups: {counts}. Nothing was deleted."])


def _described_group(group: DuplicateGroup) -> str:
    lines = [f"{group.kind}: keep the first. {group.reason}"]
    if len(group.labels) > 1:
        names = ", ".join("no label" if label is None else inert(label) for label in group.labels)
        lines.append(f"Their labels differ, so they may not be one thing: {names}.")
    return "\n".join([*lines, *(f"  {inert(each)}" for each in group.ids)])


def _described_check(reply: CheckReply) -> str:
    rows = [(result.id, match.kind, match.id, match.score) for result in reply.results for match in result.matches]
    summary = f"{sum(bool(result.matches) for result in reply.results)} of {len(reply.results)} images have a match."
    return f"{table(('image', 'kind', 'item', 'score'), rows)}\n\n{summary}" if rows else summary
