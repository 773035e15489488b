"""The charts of `lrx inspect`."""

from collections.abc import Iterator

from lrx.api.inspect import InspectResult
from lrx.cli.charts.figures import Chart
from lrx.cli.charts.layers import ChartedLayer, layer_charts


def charts(result: InspectResult) -> Iterator[Chart]:
    layers = [
        ChartedLayer(x.name, x.weights, x.macs or 0, x.singular_values, x.break_even, precision=x.precision)
        for x in result.layers
    ]
    return layer_charts(layers)
