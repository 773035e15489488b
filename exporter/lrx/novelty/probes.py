"""Choosing the tensors that novelty looks at: the inputs of a few layers, which every kind of network has."""

import math

import numpy as np

from lrx.evaluate.shapes import Shapes, example_feeds, measure_shapes
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import find_layers
from lrx.graph.model import Model
from lrx.passes.novelty import Probe

_SPREAD_OUT = 6  # probes at even steps through the model, besides those at its first two layers and its last
_MOST_CHANNELS = 256  # of each probe for the channel statistics
_MOST_FEATURES = 2048


def choose_probes(model: Model) -> list[Probe]:
    """The probes for the channel statistics, and then that for the features. `model` has one output."""
    editor = GraphEditor(model)
    varying = dependents(editor, editor.graph.inputs)
    axes = {layer.input: -1 if layer.linear else 1 for layer in find_layers(model) if layer.input in varying}
    output = model.outputs[0].name
    masks = [spec.name for spec in model.inputs if "mask" in spec.name.lower() and len(spec.shape or ()) == 2]
    small, large = measure_shapes(model, [*axes, *masks, output], example_feeds(model, 2), example_feeds(model, 3))
    rows = (model.fixed_batch or 2, model.fixed_batch or 3)
    usable = [name for name in axes if len(small[name]) > 1 and (small[name][0], large[name][0]) == rows]
    small[""] = small[output]  # the name that a probe gives the output
    axes[""] = 1
    masked = {mask: small[mask] for mask in masks}
    last = max(len(usable) - 1, 0)
    places = sorted({0, min(1, last), *np.linspace(0, last, _SPREAD_OUT + 2)[1:-1].round().astype(int)})
    chosen = [((usable or [""])[place], _MOST_CHANNELS) for place in places]
    chosen.append((usable[last] if last else "", _MOST_FEATURES))  # an only layer's input is the user's own data
    return [_probe(name, small[name], axes[name], most, masked) for name, most in chosen]


def _probe(name: str, shape: tuple[int, ...], axis: int, most: int, masks: Shapes) -> Probe:
    channels = shape[axis]
    # Padding must not count, or an input's novelty would depend on the longest text in its batch.
    mask = next((mask for mask, found in masks.items() if axis == -1 and found == shape[:-1]), "")
    return Probe(name, channels, axis, math.prod(shape[1:]) > channels, math.ceil(channels / most), mask)
