"""How much error reaches the model's output when one layer's activations are rounded to uint8."""

from collections.abc import Mapping, Sequence

from lrx.calibration.perturbation import Downstream
from lrx.core.tensors import Feeds
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.qdq_activations import Range, place_quantisation
from lrx.runtime.context import Context


def rounding_errors(
    model: Model, layers: Sequence[Layer], ranges: Mapping[str, Range], batches: Sequence[Feeds], context: Context
) -> dict[str, float]:
    """By layer name, the squared error as a share of the output's variance. The weights are int8 either way."""
    placement = place_quantisation(model, layers)
    downstream = Downstream(model, layers, batches, context.device)
    cache = downstream.cache
    errors = {}
    for index, layer in enumerate(context.progress.track(layers, "Trying int8 in each layer")):
        states = list(cache.advance(index, len(batches), [layer.input, layer.output]))
        run_layer = cache.runner([layer.output], {layer.input: states[0][layer.input]})
        input_range = ranges[placement.sources[layer.input]]
        outputs = [run_layer({layer.input: input_range.rounded(each[layer.input])})[layer.output] for each in states]
        if not layer.linear:  # a rectifier that follows would drop what this clips below zero
            outputs = [ranges[placement.ends[layer.output]].rounded(output) for output in outputs]
        errors[layer.name] = downstream.output_error(index, states)(outputs)
    return errors
