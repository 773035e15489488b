"""The charts of `lrx rewrite`."""

from collections.abc import Iterator

from lrx.api.rewrite_result import RewriteResult
from lrx.cli.charts.figures import Chart
from lrx.cli.charts.layers import ChartedLayer, layer_charts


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
        )
        for layer in result.layers
    ]
    return layer_charts(layers)
