"""How much error reaches the model's output when one layer's activations are rounded to uint8."""

import math
from collections.abc import Mapping, Sequence

from lrx.calibration.perturbation import Downstream
from lrx.core.tensors import Feeds
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.qdq_activations import Range, place_quantisation
from lrx.runtime.context import Context

_FIRST_SHARE = 1 / 4  # of the batches


def rounding_errors(
    model: Model,
    layers: Sequence[Layer],
    ranges: Mapping[str, Range],
    batches: Sequence[Feeds],
    context: Context,
    negligible: float = 0.0,
) -> dict[str, float]:
    """By layer name, the squared error as a share of the output's variance. The weights are int8 either way.

    Each trial runs the rest of the model, so one whose error is `negligible` on the first few batches ends there.
    """
    placement = place_quantisation(model, layers)
    downstream = Downstream(model, layers, batches, context.device)
    cache = downstream.cache
    first = math.ceil(_FIRST_SHARE * len(batches)) if negligible else len(batches)

    def error(index: int, layer: Layer, states: Sequence[Feeds]) -> float:
        run_layer = cache.runner([layer.output], {layer.input: states[0][layer.input]})
        input_range = ranges[placement.sources[layer.input]]
        outputs = [run_layer({layer.input: input_range.rounded(each[layer.input])})[layer.output] for each in states]
        if not layer.linear:  # a rectifier that follows would drop what this clips below zero
            outputs = [ranges[placement.ends[layer.output]].rounded(output) for output in outputs]
        return downstream.output_error(index, states)(outputs)

    errors = {}
    for index, layer in enumerate(context.progress.track(layers, "Trying int8 in each layer")):
        states = list(cache.advance(index, len(batches), [layer.input, layer.output]))
        errors[layer.name] = error(index, layer, states[:first])
        if first < len(states) and not errors[layer.name] <= negligible:
            errors[layer.name] = error(index, layer, states)
    return errors
