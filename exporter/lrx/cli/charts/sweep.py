"""The chart of `lrx sweep`."""

from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes

from lrx.api.sweep import SweepResult
from lrx.cli.blocks import header
from lrx.cli.charts.figures import BLUE, Chart, add_legend, panels
from lrx.cli.views.metrics import accuracy, closeness

_LABEL_GAP = 0.09  # of the axis, between two ranks that are both labelled


def charts(result: SweepResult) -> Iterator[Chart]:
    """The main score of accuracy, and the distance from the original model, against size."""
    distances = closeness(result.dense)
    distance = next((name for name in ("kl", "relative_error") if name in distances), None)
    scores = accuracy(result.dense) or distances
    score = "miou" if "miou" in scores else next(iter(scores))
    names = [name for name in dict.fromkeys([score, distance]) if name]
    rows = sorted(result.rows, key=lambda row: row.weights)
    sizes = [100 * row.weights / result.dense.weights for row in rows]
    figure, plots = panels(len(names))
    for axes, name in zip(plots, names, strict=True):
        axes.plot(sizes, [getattr(row, name) for row in rows], "o-", color=BLUE, label="compressed")
        axes.axhline(getattr(result.dense, name), color="grey", linestyle="--", label="original")
        axes.axvline(100, color="grey", linestyle=":", label="break-even")
        axes.set(xlabel="weights of these layers (% of the original)", ylabel=header(name))
        _mark_ranks(axes, sizes, [str(row.rank) for row in rows])
    add_legend(figure, plots[0])
    yield Chart("Quality against size", figure)


def _mark_ranks(axes: Axes, sizes: Sequence[float], ranks: Sequence[str]) -> None:
    """Put the ranks along the top, leaving out those that would overlap."""
    left, right = axes.get_xlim()
    ticks: dict[float, str] = {}
    for size, rank in zip(sizes, ranks, strict=True):
        if not ticks or size - max(ticks) >= _LABEL_GAP * (right - left):
            ticks[size] = rank
    top = axes.secondary_xaxis("top")
    top.set_ticks(list(ticks), list(ticks.values()))
    top.set_xlabel("rank")
