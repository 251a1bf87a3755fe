"""The worker's entry point: selects the loss, searches hyperparameters, refits, validates and reports."""

import time
from collections.abc import Callable

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.common.progress import Progress, ShareDone
from likelens.errors import InvalidInput
from likelens.recognition.training_metadata import TrainingMetadata, hash_strings
from likelens.schemas.training import Report, Row, Table, TrainingOptions
from likelens.training import examples
from likelens.training.assessment import Assessment, assess_space, assess_validation
from likelens.training.baseline import add_active_vectors, train_baseline
from likelens.training.block_training import find_best_epoch
from likelens.training.checks import reload_and_check
from likelens.training.comparison import Comparison
from likelens.training.domain_adaptation import run_adaptation
from likelens.training.head_fitting import refit_head, search_head
from likelens.training.loss_selection import select_loss
from likelens.training.losses.factory import settings_of
from likelens.training.pseudo_labels import add_query_images, find_user_labelled, should_adapt
from likelens.training.ranking import rank_gallery
from likelens.training.report import render_report
from likelens.training.split import ValidationSplit, split_for_validation
from likelens.training.task import Examples, TrainingResult, TrainingTask
from likelens.training.user_queries import check_user_queries, compare_on_user_queries
from likelens.training.validation_run import ValidationResult, ValidationRunner, get_head_options

PROGRESS_TOTAL = 1000
NO_METADATA_NOTE = (
    "The weights in use have no training metadata, so their validation scores may be inflated and are not compared. "
    "Unless the new space is activated, switch to it by hand."
)
StageFactory = Callable[[float, float], ShareDone]


def finetune(task: TrainingTask, progress: Progress) -> TrainingResult:
    _check_options(task)
    if task.adaptation_data and should_adapt(task):
        return run_adaptation(task, progress)
    start_time, create_stage = time.monotonic(), _create_stage_factory(progress)
    check_user_queries(task)
    training, augmentation_note = _build_training_set(
        task, create_stage(0, 0.05) if task.options.blocks else create_stage(0, 0.45)
    )
    labels = examples.encode_labels(training)
    loss, loss_note = select_loss(task.options, labels, is_augmented=bool(augmentation_note))
    options = task.options.model_copy(update={"loss": loss})
    settings_of(options)  # reject unsupported settings before training
    split = split_for_validation(training.vectors, labels, options.seed)

    runner = ValidationRunner(task, training)
    result = runner.run(options, split, create_stage(0.05, 0.5))
    head_search, features, tower = result.head_search, result.features, {}
    if runner.block_tuner:
        runner.block_tuner.refit(features, result.blocks_curve, create_stage(0.5, 0.7))
        features = runner.block_tuner.embed_rows(np.arange(len(labels)), create_stage(0.7, 0.75))
        tower = runner.block_tuner.export_tensors()
    refit_progress = create_stage(0.75, 0.8) if options.blocks else create_stage(0.5, 0.6)
    trainer = refit_head(features, labels, head_search, task.device, refit_progress)
    calibration_scores = runner.cross_validate(
        result, options, split, create_stage(0.8 if options.blocks else 0.6, 0.82)
    )

    metadata = TrainingMetadata(
        options, hash_strings(training.contents), hash_strings(training.labels), calibration_scores
    )
    weights = trainer.module.export_head().to_weights(task.identity, tower, metadata.to_tensors())
    embed = reload_and_check(weights, task, training, features, trainer, split.rows[split.known.queries])

    items = examples.select_rows(training, split.rows)
    items = add_active_vectors(items, task) if augmentation_note else items
    validation = _compare_on_validation(
        items, split, result.outputs, "augmented views" if augmentation_note else "images"
    )
    active_metadata = task.active_model.metadata if task.active_model else None
    baseline = train_baseline(active_metadata, runner, split, create_stage(0.82, 0.92)) if active_metadata else None
    validation = [comparison.apply_baseline(baseline) if baseline else comparison for comparison in validation]
    # A head learns invariance to the augmentations, so a gain on augmented views does not predict real queries.
    is_user_labelled = np.zeros(len(items.ids), bool) if augmentation_note else find_user_labelled(task, items)
    comparisons = compare_on_user_queries(task, embed, create_stage(0.92, 1))
    if task.active_model and not baseline:
        assessment = assess_space(task, comparisons, Assessment("unmeasured", [NO_METADATA_NOTE]))
    else:
        assessment = assess_space(task, comparisons, assess_validation(validation, is_user_labelled, baseline))
    tables = [comparison.to_table() for comparison in validation + comparisons]
    if options.compare:
        vectors = training.vectors[split.rows]
        tables.append(_compare_losses(vectors, labels[split.rows], split, get_head_options(options), task.device))
    # Plot the user's queries if there are any.
    plotted_comparison = comparisons[-1] if task.queries or task.gallery else validation[0]
    report = Report(
        verdict=assessment.verdict,
        better=assessment.verdict == "better",
        recommended=assessment.verdict == "better",
        explanation=" ".join(
            filter(None, [augmentation_note, loss_note, _describe_settings(result), assessment.explanation])
        ),
        options=options.model_copy(update=settings_of(head_search.options) | {"dimension": head_search.head.dimension}),
        images=len(labels),
        labels=int(labels.max()) + 1,
        held_out_loss=head_search.held_out_loss,
        tables=tables,
        curve=head_search.curve,
        blocks_curve=result.blocks_curve,
        confusions=[confusion for confusion, _, _ in plotted_comparison.find_confusions()],
        seconds=time.monotonic() - start_time,
    )
    html = render_report(report, plotted_comparison)
    for checkpoint in runner.checkpoints:
        checkpoint.unlink(missing_ok=True)
    progress(PROGRESS_TOTAL, PROGRESS_TOTAL)
    return TrainingResult(weights, report, html)


def _create_stage_factory(progress: Progress) -> StageFactory:
    reported = -1

    def advance(fraction: float) -> None:
        nonlocal reported
        if int(fraction * PROGRESS_TOTAL) > reported:
            reported = int(fraction * PROGRESS_TOTAL)
            progress(reported, PROGRESS_TOTAL)

    advance(0)
    return lambda start, end: lambda fraction: advance(start + fraction * (end - start))


def _check_options(task: TrainingTask) -> None:
    backbone_dimension = task.collection.vectors.shape[-1]
    if task.collection.ids and (task.options.dimension or 0) > backbone_dimension:
        raise InvalidInput(
            "bad_option",
            f"`dimension` is {task.options.dimension}, but the backbone's dimension is {backbone_dimension}.",
        )
    if task.options.blocks and task.model is None:
        raise InvalidInput(
            "bad_option", f"`blocks` is {task.options.blocks}, but the collection has no model to train."
        )


def _build_training_set(task: TrainingTask, progress: ShareDone) -> tuple[Examples, str]:
    """Return the labelled items or, if too few labels have pairs, augmented views and a note for the report."""
    collection, seed = add_query_images(task), task.options.seed
    if task.model and examples.needs_augmentation(collection):
        originals = examples.select_rows(collection, examples.sample_augmentation_rows(collection, seed))
        if len(set(examples.encode_labels(originals))) > 1:
            from likelens.training.backbone import create_embedder  # transformers takes seconds to import

            note = (
                f"Too few labels have two images or more, so training used augmented views of {len(originals.ids):,} "
                "images. Scores on such views do not predict real photos, whose results can get worse."
            )
            embed = create_embedder(task.model, task.device)
            return examples.add_augmented_views(originals, embed, seed, progress), note
    if (label_count := len(examples.list_paired_label_sizes(collection))) < 2:
        raise InvalidInput(
            "too_few_labels",
            f"Fine-tuning requires two labels with at least two items each, but the collection has {label_count}. "
            "Add labelled items, or images of two different products.",
        )
    return examples.select_rows(collection, examples.find_labelled_rows(collection)), ""


def _compare_on_validation(
    items: Examples, split: ValidationSplit, new_vectors: Vectors, query_kind: str
) -> list[Comparison]:
    title = f"Validation: held-out {query_kind} of known labels"
    known = Comparison.from_vectors("known labels", title, items, split.known, new_vectors)
    if split.unseen is None:
        return [known]
    title = f"Validation: {query_kind} of held-out labels, among themselves"
    return [known, Comparison.from_vectors("held-out labels", title, items, split.unseen, new_vectors)]


def _compare_losses(
    vectors: Vectors, labels: Integers, split: ValidationSplit, options: TrainingOptions, device: str
) -> Table:
    shared_options = options.model_dump(include={"dimension", "epochs", "learning_rate", "seed"})
    rows = []
    for loss in dict.fromkeys(options.compare):
        settings = options if loss == options.loss else TrainingOptions(loss=loss, **shared_options)
        outputs = search_head(vectors, labels, split, settings, device).head(vectors)
        values: dict[str, float | None] = {}
        for part, evaluation_split in zip(("known", "held-out"), split.evaluation_splits, strict=False):
            metrics = rank_gallery(outputs, labels, evaluation_split).compute_metrics()
            values |= {f"{part} {name}": metrics[name] for name in ("recall@1", "map@r")}
        rows.append(Row(name=loss, values=values))
    queries = sum(len(evaluation_split.queries) for evaluation_split in split.evaluation_splits)
    return Table(name="compare", title="A head with each loss, on the validation split", queries=queries, rows=rows)


def _describe_settings(result: ValidationResult) -> str:
    head_search = result.head_search
    settings = [f"{name} {value:g}" for name in ("scale", "margin") if (value := getattr(head_search.options, name))]
    settings += [f"whitening with shrinkage {head_search.shrinkage:g}", f"{head_search.epochs:.3g} epochs for the head"]
    if result.blocks_curve:
        settings.append(f"{find_best_epoch(result.blocks_curve)} for the blocks")
    return f"The settings are {', '.join(settings)}; the published model was then refitted on all the images."
