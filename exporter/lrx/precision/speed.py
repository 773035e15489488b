"""Which layers run faster in int8 on this device.

Layers that hand uint8 tensors to each other pay for converting only at the two ends of their chain, so a chain is
timed, and chosen, as a whole.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lrx.core.tensors import Feeds
from lrx.evaluate.shapes import example_feeds, measure_shapes
from lrx.evaluate.timing import time_in_turns
from lrx.graph.editor import GraphEditor
from lrx.graph.extraction import Segments
from lrx.graph.layers import Layer, find_layers
from lrx.graph.model import Model
from lrx.passes.qdq_activations import Placement, Range, place_quantisation, with_quantised_activations
from lrx.passes.qdq_weights import RoundedLayer, with_rounded_layers
from lrx.precision.eligibility import bias_is_fusable
from lrx.precision.rounding import COMPUTE_LIMIT, round_to_nearest
from lrx.runtime.context import Context
from lrx.runtime.session import Session

_CHAIN_GAIN = 1.1  # a chain's time in float over that in int8, below which the error is not worth it
_MODEL_GAIN = 1.15  # a smaller gain can turn into a loss with another batch size or number of threads
_ANY_RANGE = Range(0.05, 0)


def faster_in_int8(model: Model, layers: Sequence[Layer], context: Context) -> list[Layer]:
    """Those of `layers` whose chains are, provided that the whole model then is too."""
    if not layers:
        return []
    feeds = example_feeds(model, context.batch_size)
    placement = place_quantisation(model, layers)
    (shapes,) = measure_shapes(model, placement.sources, feeds)
    segments = Segments(model)
    chains = _chains(layers, placement)
    gains: dict[object, float] = {}  # chains of one shape share a verdict
    chosen = set()
    for chain, inputs, outputs in context.progress.track(chains, "Timing int8") if len(chains) > 1 else ():
        key = tuple((layer.op, layer.shape, str(layer.attrs), shapes[layer.input]) for layer in chain)
        if key not in gains:
            given = {name: np.ones(shapes[name], np.float32) for name in inputs}
            part = segments.part(outputs, given)
            gains[key] = int8_gain(part, chain, feeds | given, context)
        chosen |= {layer.output for layer in chain} if gains[key] >= _CHAIN_GAIN else set()
    faster = [layer for layer in layers if layer.output in chosen or len(chains) == 1]
    return faster if faster and int8_gain(model, faster, feeds, context) >= _MODEL_GAIN else []


def int8_gain(model: Model, layers: Sequence[Layer], feeds: Feeds, context: Context) -> float:
    """How many times faster `model` runs with these layers in int8."""
    runs = [Session(each, context.device).staged(feeds) for each in (model, for_timing(model, layers, feeds))]
    in_float, in_int8 = time_in_turns(runs, seconds=0.05, runs=5).min(axis=1)  # other load only ever adds time
    return float(in_float / in_int8)


def for_timing(model: Model, layers: Sequence[Layer], feeds: Feeds) -> Model:
    """`model` with the int8 kernels that these layers would get. Its ranges are made up, so its answers are wrong."""
    outputs = {layer.output for layer in layers}
    layers = [layer for layer in find_layers(model) if layer.output in outputs]
    editor = GraphEditor(model)  # a convolution is fused only if something reads its quantised output
    editor.graph.outputs = [editor.op("Identity", output) for output in editor.graph.outputs]
    quantised = with_quantised_activations(editor.finish(), layers, defaultdict(lambda: _ANY_RANGE))
    fusable = bias_is_fusable(model, layers, feeds)
    rounded = [
        RoundedLayer(
            layer,
            round_to_nearest(layer.kernel, COMPUTE_LIMIT),
            np.zeros(layer.shape[0]),
            _ANY_RANGE.scale,
            layer.output in fusable,
        )
        for layer in layers
    ]
    return with_rounded_layers(quantised, rounded)


def _chains(layers: Sequence[Layer], placement: Placement) -> list[tuple[list[Layer], list[str], list[str]]]:
    """The groups of layers that are linked in integer arithmetic, each with its input and output tensors."""
    from scipy.cluster.hierarchy import DisjointSet

    links = [(start, end) for start, end in placement.links if start != end]
    linked = DisjointSet(name for link in links for name in link)
    for start, end in links:
        linked.merge(start, end)
    starts = {start for start, _ in links}
    ends = {end for _, end in links}
    chains = defaultdict(list)
    for layer in layers:
        chains[linked[layer.output]].append(layer)
    return [
        (chain, sorted(linked.subset(root) - ends), sorted(linked.subset(root) - starts))
        for root, chain in chains.items()
    ]
