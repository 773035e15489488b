"""Models that each draw is folded into. In int8 a draw only rescales and shifts channels, so all share the weights."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from lrx.core.tensors import Array
from lrx.graph.layers import Layer, Norm, find_layers, find_norms
from lrx.graph.model import Model
from lrx.mcbn.bank import Bank
from lrx.passes.fold_norms import fold_norms
from lrx.passes.norm_inputs import METADATA_KEY, expose_statistics
from lrx.passes.qdq_activations import Range, place_quantisation, with_quantised_activations
from lrx.passes.qdq_draws import DrawnLayer, with_drawn_scales
from lrx.passes.qdq_weights import RoundedLayer, with_rounded_layers
from lrx.passes.unrolling import DrawTemplate
from lrx.precision.rounding import COMPUTE_LIMIT, channel_scales, mean_output, round_by_window, with_room_for_bias


@dataclass(frozen=True, eq=False)
class Int8Plan:
    """All that int8 passes need to know of the data. It is settled once, so every command computes the same."""

    layers: tuple[str, ...] = ()  # the outputs of those that compute in int8, before any BatchNorm is folded in
    ranges: Mapping[str, Range] = field(default_factory=dict)
    fusable: Collection[str] = ()  # see `RoundedLayer.fusable_bias`
    input_means: Mapping[str, Array] = field(default_factory=dict)  # [channels] for each of `layers`
    skip_reason: str | None = None  # why there are no layers


def folded(model: Model, outputs: Collection[str]) -> tuple[Model, dict[str, Layer]]:
    """`model` with the BatchNorms after these layers folded in, and the layers as they then are, by those `outputs`."""
    result = fold_norms(model, [layer for layer in find_layers(model) if layer.output in outputs])
    layers = {layer.output: layer for layer in find_layers(result)}
    after = {norm.input: norm.output for norm in find_norms(model)}
    return result, {output: layers[output if output in layers else after[output]] for output in outputs}


def float_template(model: Model, bank: Bank) -> DrawTemplate:
    return DrawTemplate(expose_statistics(model, bank.norms), bank.feeds())


def int8_template(model: Model, bank: Bank, plan: Int8Plan) -> DrawTemplate:
    model, by_output = folded(model, plan.layers)
    layers = list(by_output.values())
    sources = place_quantisation(model, layers).sources
    norms = {norm.output: norm for norm in bank.norms}
    draws = bank.feeds()
    rounded = []
    drawn = []
    for output, layer in by_output.items():
        input_scale = plan.ranges[sources[layer.input]].scale
        rounded.append(_rounded(layer, input_scale, plan.input_means[output], layer.output in plan.fusable))
        if norm := norms.pop(layer.output, None):
            drawn.append(_drawn(rounded[-1], norm, *(draws[key] for key in norm.keys)))
    quantised = with_rounded_layers(with_quantised_activations(model, layers, plan.ranges), rounded)
    template = with_drawn_scales(quantised, drawn)
    unfolded = list(norms.values())
    statistics = {key: draws[key] for norm in unfolded for key in norm.keys}
    exposed = expose_statistics(template.model, unfolded).with_metadata({METADATA_KEY: None})
    return DrawTemplate(exposed, template.feeds | statistics)


def _rounded(layer: Layer, input_scale: float, input_means: Array, fusable: bool) -> RoundedLayer:
    """The mean error of the rounded weights goes into the bias."""
    scale = channel_scales(layer.kernel.reshape(layer.shape[0], -1), COMPUTE_LIMIT)
    kernel = round_by_window(layer.kernel, COMPUTE_LIMIT, with_room_for_bias(scale, layer, input_scale))
    shift = mean_output(layer, layer.kernel - kernel.values * kernel.broadcast_scale, input_means)
    return RoundedLayer(layer, kernel, shift, input_scale, fusable)


def _drawn(rounded: RoundedLayer, norm: Norm, mean: Array, var: Array) -> DrawnLayer:
    """The layer holds the running statistics, which each draw's factors and biases replace."""
    _, _, running_mean, running_var = norm.parameters
    factors = np.sqrt((running_var + norm.epsilon) / (var + norm.epsilon))
    before_norm = rounded.layer.bias + rounded.shift - norm.affine(running_mean, running_var)[1]
    biases = factors * before_norm + norm.affine(mean, var)[1]
    return DrawnLayer(rounded, factors, biases)
