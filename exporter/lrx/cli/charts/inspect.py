"""The charts of `lrx inspect`."""

from collections.abc import Iterator

from lrx.api.inspect import InspectResult
from lrx.cli.charts.figures import Chart
from lrx.cli.charts.layers import ChartedLayer, layer_charts


def charts(result: InspectResult) -> Iterator[Chart]:
    layers = [
        ChartedLayer(layer.name, layer.weights, layer.macs or 0, layer.singular_values, layer.break_even)
        for layer in result.layers
    ]
    return layer_charts(layers)
