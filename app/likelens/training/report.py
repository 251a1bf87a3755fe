"""Renders the report as self-contained HTML. The service inserts the images when the report is read."""

from collections import Counter
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import numpy as np

from likelens.common.arrays import Vectors
from likelens.schemas.training import CurvePoint, Report
from likelens.training.assessment import CONCLUSIONS
from likelens.training.comparison import Comparison
from likelens.training.task import Examples

MAX_PLOTTED_LABELS = 10
MAX_POINTS_PER_LABEL = 40


@dataclass(frozen=True)
class Plot:
    """`points` are scaled to [0, 1]. `x_range` and `y_range` hold the original bounds."""

    title: str
    points: list[list[float]]
    x_range: tuple[float, float]
    y_range: tuple[float, float]


def render_report(report: Report, comparison: Comparison | None) -> str:
    """`comparison` is None if there are no labelled queries."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals["conclusions"] = CONCLUSIONS
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    curves = _plot_curves("Blocks", report.blocks_curve) + _plot_curves("Head", report.curve)
    if not comparison:
        return template.render(report=report, curves=curves)
    label_names, rows = _select_plotted_queries(comparison)
    return template.render(
        report=report,
        shown=comparison.title,
        curves=curves,
        names=label_names,
        colours=[label_names.index(comparison.examples.labels[row]) for row in rows],
        maps=[
            _create_plot(space.capitalize(), _project_to_2d(comparison.spaces[space][rows]))
            for space in ("before", "after")
        ],
        confusions=[
            (confusion, _get_content_hash(comparison.examples, query), _get_content_hash(comparison.examples, result))
            for confusion, query, result in comparison.find_confusions()
        ],
    )


def _select_plotted_queries(comparison: Comparison) -> tuple[list[str | None], list[int]]:
    """Return the labels with the most errors in the untrained space, and some query rows of each."""
    labels, queries = comparison.examples.labels, comparison.split.queries.tolist()
    error_counts: Counter[str | None] = Counter()
    for query, result in zip(queries, comparison.rankings["before"].top_rows, strict=True):
        error_counts[labels[query]] += labels[query] != labels[result]
    label_names = [name for name, _ in error_counts.most_common(MAX_PLOTTED_LABELS)]
    return label_names, [
        row for name in label_names for row in [row for row in queries if labels[row] == name][:MAX_POINTS_PER_LABEL]
    ]


def _project_to_2d(vectors: Vectors) -> list[tuple[float, float]]:
    axes, singular_values, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return [(x, y) for x, y in np.pad(axes * singular_values, ((0, 0), (0, 1)))[:, :2]]


def _plot_curves(component_name: str, curve: list[CurvePoint]) -> list[Plot]:
    series = {
        "training loss": [(point.epoch, point.loss) for point in curve if point.loss is not None],
        "validation MAP@R": [(point.epoch, point.map_at_r) for point in curve],
    }
    return [_create_plot(f"{component_name}: {name}", points) for name, points in series.items() if points]


def _create_plot(title: str, points: list[tuple[float, float]]) -> Plot:
    low, high = np.min(points, 0), np.max(points, 0)
    scaled = (np.array(points) - low) / np.where(high > low, high - low, 1)
    return Plot(title, scaled.tolist(), (low[0], high[0]), (low[1], high[1]))


def _get_content_hash(examples: Examples, row: int) -> str | None:
    return None if examples.images[row] is None else examples.contents[row]
