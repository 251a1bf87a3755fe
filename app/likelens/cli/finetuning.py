import contextlib
import secrets
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from likelens.cli.commands import Encoding, check_exist, command
from likelens.cli.output import note_failures, table
from likelens.cli.session import Session
from likelens.common.private_files import write_private
from likelens.errors import LikelensError

app = typer.Typer()
_loss = partial(typer.Option, rich_help_panel="Loss")


@command(app)
def finetune(
    session: Session,
    blocks: Annotated[int | None, typer.Option(help="Also train the backbone's last N blocks.")] = None,
    dimension: Annotated[int | None, typer.Option(help="The output size; smaller shrinks the index.")] = None,
    queries: Annotated[str | None, typer.Option(help="Labelled queries, a folder or manifest, to test on.")] = None,
    gallery: Annotated[str | None, typer.Option(help="Labelled images outside the collection, for the report.")] = None,
    traffic: Annotated[str | None, typer.Option(help="Users' photos to learn from; they need no labels.")] = None,
    label_from_folder: Annotated[
        bool, typer.Option("--label-from-folder", help="For manifests too; folders always are.")
    ] = False,
    activate: Annotated[
        bool, typer.Option("--activate", help="Switch if the report recommends the new space.")
    ] = False,
    compare: Annotated[str | None, typer.Option(help="Losses to tabulate, with commas, or `all`.")] = None,
    report: Annotated[Path | None, typer.Option(help="Where to save the HTML report.", dir_okay=False)] = None,
    epochs: Annotated[int | None, typer.Option(help="Unset, validation decides when to stop.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Of the head, or of the blocks.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed and data give the same model.")] = None,
    loss: Annotated[str | None, _loss(help="auto if unset; or arcface, triplet, ...")] = None,
    preset: Annotated[str | None, _loss(help="A paper's settings: arcface, cosface, am-softmax, triplet.")] = None,
    scale: Annotated[float | None, _loss(help="Multiplies the cosines.")] = None,
    margin: Annotated[float | None, _loss(help="In the loss's own unit.")] = None,
    miner: Annotated[str | None, _loss(help="semi-hard, batch-hard or all.")] = None,
    squared: Annotated[bool | None, _loss("--squared", help="Squared distances.")] = None,
    easy_margin: Annotated[bool | None, _loss("--easy-margin", help="ArcFace's easy margin.")] = None,
    sub_centres: Annotated[int | None, _loss(help="Centres a label.")] = None,
    encoding: Encoding = None,
) -> None:
    """Learn what "similar" means from the collection's labels and from users' photos, as a new space."""
    arguments = dict(locals())
    session.override(encoding=encoding)
    from likelens.schemas.jobs import FinetuneRequest
    from likelens.schemas.training import LossName, TrainingOptions

    options = {name: arguments[name] for name in TrainingOptions.model_fields if arguments.get(name) is not None}
    if compare:
        names = get_args(LossName) if compare == "all" else compare.split(",")
        options["compare"] = [name.strip() for name in names]
    FinetuneRequest(**options)  # a mistake should show before any image is sent
    if report:
        session.check_target(report)
    sets = {
        name: source for name, source in (("queries", queries), ("gallery", gallery), ("traffic", traffic)) if source
    }
    check_exist(list(sets.values()))
    for name, source in sets.items():
        options[name] = _upload(session, source, label_from_folder or Path(source).is_dir())
    if report and sets:
        options["keep_scratch"] = True  # the report shows a picture only while it is stored
    result = session.finish(session.client.finetune(activate=activate, **options)).result or {}
    if report:
        write_private(report, session.client.report(result["space"]).encode())
    session.settle()
    session.show(result, lambda: _described(result, report))


def _upload(session: Session, source: str, label_from_folder: bool) -> str:
    scratch = session.enter_context(session.client.using(f"scratch-{secrets.token_hex(6)}"))

    @session.callback
    def drop() -> None:
        with contextlib.suppress(LikelensError):  # the job may have dropped it
            scratch.drop()

    scratch.create(scratch_of=session.client.collection)
    note_failures(scratch.index(source, label_from_folder=label_from_folder).failed)
    scratch.wait_until_idle(progress=False)
    return scratch.collection


def _described(result: dict[str, Any], report_file: Path | None) -> str:
    report, space = result["report"], result["space"]
    parts = [report["explanation"]]
    for each in report["tables"]:
        rows = [(row["name"], *row["values"].values()) for row in each["rows"]]
        parts.append(f"{each['title']} ({each['queries']} queries)\n" + table(("", *each["rows"][0]["values"]), rows))
    if rows := [(each["label"], each["taken_for"], each["count"]) for each in report["confusions"][:5]]:
        parts.append(table(("label", "taken for", "times"), rows))
    if result["activated"]:
        parts.append(f"Searches now use {space}. `likelens rollback` undoes that.")
    elif not report["recommended"]:
        parts.append(f"The new space is {space}, and it is not recommended. To use it anyway: likelens switch {space}")
    else:
        parts.append(f"The new space is {space}. To use it: likelens switch {space}")
    if report_file:
        parts.append(f"The full report is in {report_file}.")
    else:
        parts.append(f"For the full report: likelens report {space} report.html")
    return "\n\n".join(parts)
