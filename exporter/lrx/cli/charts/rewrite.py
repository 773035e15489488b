"""The charts of `lrx rewrite`."""

from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes

from lrx.api.rewrite_result import RewriteResult
from lrx.cli.charts.figures import BLUE, GREY, ORANGE, Chart, add_legend, panels
from lrx.cli.charts.layers import ChartedLayer, layer_charts
from lrx.cli.views.rewrite import outcome

_COLOURS = {"chosen": ORANGE, "passed": BLUE, "failed": GREY}


def charts(result: RewriteResult) -> Iterator[Chart]:
    layers = [
        ChartedLayer(
            name=layer.name,
            weights=layer.weights_before,
            macs=layer.macs_before or 0,
            singular_values=layer.singular_values,
            break_even=layer.break_even,
            macs_after=layer.macs_after,
            rank=layer.rank,
            precision=layer.precision,
        )
        for layer in result.layers
    ]
    if result.frontier:
        yield _frontier(result)
    yield from layer_charts(layers)


def _frontier(result: RewriteResult) -> Chart:
    tried = result.frontier
    figure, (by_speed, by_size) = panels(2)
    speeds = [(each.speedup.value, each.speedup.low, each.speedup.high) for each in tried]
    _plot_drops(by_speed, result, speeds, 1.0)
    by_speed.set(xlabel="speed-up over the original", ylabel=f"drop ({tried[0].drop.unit})")
    _plot_drops(by_size, result, [(100 * each.bytes / result.bytes_before,) * 3 for each in tried], 100.0)
    by_size.set_xlabel("size (% of the original)")
    add_legend(figure, by_speed, columns=5)
    explanation = (
        "Each point is numbered as in the table. Its bars span the drop's 95% interval and 80% of the timings. "
        "A model passes only if its drop is clearly below the limit."
    )
    return Chart("The models that the search tried", figure, explanation)


def _plot_drops(axes: Axes, result: RewriteResult, places: Sequence[tuple[float, ...]], original: float) -> None:
    """`places` holds each candidate's position along the horizontal axis, with the two ends of its bar."""
    labelled = set()
    for number, (each, (x, low, high)) in enumerate(zip(result.frontier, places, strict=True), start=1):
        kind = outcome(each)
        colour = _COLOURS[kind]
        axes.plot([low, high], [each.drop.value] * 2, [x, x], [each.drop.low, each.drop.high], color=colour, lw=0.8)
        axes.plot(x, each.drop.value, "o", color=colour, label=None if kind in labelled else kind)
        axes.annotate(str(number), (x, each.drop.value), (4, 4), textcoords="offset points", fontsize=8)
        labelled.add(kind)
    axes.plot(original, 0, "s", color="black", label="original")
    axes.axhline(result.max_drop or 0, color="grey", linestyle="--", label="limit")
