"""The chart of `lrx check`."""

from collections.abc import Iterator
from typing import Any

from lrx.api.check import CheckResult
from lrx.cli.blocks import cell, header
from lrx.cli.charts.figures import BLUE, GREY, Chart, add_legend, fitted, panels
from lrx.cli.views.check import class_rows
from lrx.cli.views.metrics import accuracy, closeness

_MOST_CLASSES = 40


def charts(result: CheckResult) -> Iterator[Chart]:
    """The accuracy of both models or, without labels, the closeness of one to the other."""
    scores = accuracy(result) or closeness(result)
    models = {"model": scores}
    if result.reference and (reference := accuracy(result.reference)):
        models["reference"] = reference
    figure, plots = panels(len(scores), min(len(scores), 4), height=2.6)
    for axes, name in zip(plots, scores, strict=True):
        values = [each[name] for each in models.values()]
        bars = axes.bar(list(models), values, 0.6, color=[BLUE, GREY])
        axes.bar_label(bars, [cell(name, value) for value in values])
        axes.set(title=header(name), xlim=(-0.8, len(models) - 0.2), ymargin=0.15)
    yield Chart("Accuracy" if accuracy(result) else "Closeness to the reference", figure)
    if rows := class_rows(result):
        yield _iou_chart(rows)


def _iou_chart(rows: list[dict[str, Any]]) -> Chart:
    lowest = sorted(rows, key=lambda row: row["iou"] or 0)[:_MOST_CLASSES]
    figure, (axes,) = panels(1, height=1 + 0.25 * len(lowest))
    places = range(len(lowest))
    if compared := any(row["reference_iou"] is not None for row in lowest):
        axes.barh(places, [row["reference_iou"] or 0 for row in lowest], 0.8, color=GREY, label="reference")
    axes.barh(places, [row["iou"] or 0 for row in lowest], 0.4, color=BLUE, label="model")
    axes.set_yticks(places, [fitted(row["class"], 2, 9) for row in lowest])
    axes.set(xlabel=header("iou"), xlim=(0, 100), ylim=(len(lowest) - 0.5, -0.5))
    if compared:
        add_legend(figure, axes)
    shown = "The classes" if len(lowest) == len(rows) else f"The {len(lowest)} hardest classes"
    return Chart("IoU of each class", figure, f"{shown}, from the model's lowest IoU to its highest.")
