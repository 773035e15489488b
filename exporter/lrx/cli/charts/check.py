"""The chart of `lrx check`."""

from collections.abc import Iterator

from lrx.api.check import CheckResult
from lrx.cli.blocks import cell, header
from lrx.cli.charts.figures import BLUE, GREY, Chart, panels
from lrx.cli.views.metrics import accuracy, closeness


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
